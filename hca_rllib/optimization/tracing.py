"""Speeds up small networks on a CPU, where modules and autograd cost more than the arithmetic."""

import operator
from collections.abc import Callable
from functools import partial
from inspect import isbuiltin, ismethoddescriptor
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from hca_rllib.optimization.cuda_graphs import Tensors

type Function = Callable[[Tensors], Tensors]


class Traced:
    """Replays the kernels of `function` as straight-line code, with no modules and no autograd.

    `function` may take gradients. It changes nothing, and which kernels it runs depends only on
    its inputs' names and shapes. `torch.compile` would need a C++ compiler, and far longer.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        self._replays: dict[object, Function] = {}

    def __call__(self, inputs: Tensors) -> Tensors:
        layout = tuple((key, part.shape) for key, part in inputs.items())
        if layout not in self._replays:
            with _Tape(inputs) as tape:
                outputs = self._function(inputs)
            self._replays[layout] = tape.compile(outputs)
        with torch.inference_mode():
            outputs = self._replays[layout](inputs)
        # Tensors from inference mode cannot be changed in place outside it.
        return {key: output.clone() for key, output in outputs.items()}


class _Tape(TorchDispatchMode):
    """Records every kernel, those of a backward pass too. Each must give one tensor or a list."""

    def __init__(self, inputs: Tensors) -> None:
        super().__init__()
        self._graph = fx.Graph()
        self._weights: list[Tensor] = []
        self._weights_node, given = map(self._graph.placeholder, ("weights", "inputs"))
        self._nodes = {tensor: self._item(given, key) for key, tensor in inputs.items()}
        self._bases: dict[Tensor, Tensor] = {}
        self._views: dict[object, fx.Node] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping would import it, which takes two seconds

    def __torch_dispatch__(self, kernel: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = kernel(*args, **kwargs or {})
        node = self._graph.call_function(kernel, *map_aggregate((args, kwargs or {}), self._read))
        if isinstance(result, Tensor):
            self._nodes[result] = (
                self._first_view(args[0], result, node) if kernel.is_view else node
            )
        elif isinstance(result, list | tuple):
            self._nodes |= {part: self._item(node, index) for index, part in enumerate(result)}
        else:
            raise TypeError(f"{kernel} reads a tensor's value, which a replay would not repeat.")
        return result

    def compile(self, outputs: Tensors) -> Function:
        self._graph.output({key: self._read(output) for key, output in outputs.items()})
        self._graph.eliminate_dead_code()
        for node in self._graph.nodes:
            if hasattr(node.target, "overloadpacket"):
                _call_directly(node)
        return partial(fx.GraphModule({}, self._graph).forward, self._weights)

    def _read(self, value: Any) -> Any:
        """A tensor that is no input and no kernel's result is a weight."""
        if not isinstance(value, Tensor):
            return value
        if value not in self._nodes:
            self._nodes[value] = self._item(self._weights_node, len(self._weights))
            self._weights.append(value)
        return self._nodes[value]

    def _item(self, node: fx.Node, key: int | str) -> fx.Node:
        return self._graph.call_function(operator.getitem, (node, key))

    def _first_view(self, source: Tensor, view: Tensor, node: fx.Node) -> fx.Node:
        """Autograd often makes a view that exists already, as when it transposes twice."""
        base = self._bases[view] = self._bases.get(source, source)
        for tensor, own in (base, self._nodes[base]), (view, node):
            window = id(base), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
            node = self._views.setdefault(window, own)
        return node


def _call_directly(node: Any) -> None:
    """A kernel's own function or method reads its arguments sooner than `torch.ops` does."""
    name = node.target.overloadpacket.__name__
    if name == "tanh":
        node.target = _tanh
    elif isbuiltin(getattr(torch, name, None)):
        node.target = getattr(torch, name)
    elif ismethoddescriptor(getattr(Tensor, name, None)):
        node.op, node.target = "call_method", name


def _tanh(inputs: Tensor) -> Tensor:
    """Torch's own takes twice as long as its sigmoid."""
    return torch.add(inputs.new_full((), -1), (inputs + inputs).sigmoid_(), alpha=2)
