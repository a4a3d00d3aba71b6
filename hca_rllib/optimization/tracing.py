"""Speeds up small networks on a CPU, where Python and autograd cost more than the arithmetic."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from hca_rllib.optimization.cuda_graphs import Tensors


def _tanh(inputs: Tensor) -> Tensor:
    """Torch's own takes three times as long as its sigmoid."""
    return torch.add(inputs.new_full((), -1), (inputs + inputs).sigmoid_(), alpha=2)


_QUICKER = {torch.ops.aten.tanh.default: _tanh, torch.ops.aten.detach.default: lambda same: same}


class _Tape(TorchDispatchMode):
    """Records every kernel, those of a backward pass too. Each must give one tensor or a list."""

    def __init__(self, inputs: Tensors) -> None:
        super().__init__()
        self.sources = list(inputs.values())  # and then the weights, as they are first read
        self._known = set(map(id, self.sources))
        self._calls: list[tuple[Any, Any, Any]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping would import it, which takes two seconds

    def __torch_dispatch__(self, kernel: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        arguments = args, kwargs or {}
        for tensor in _tensors_in(arguments):
            if id(tensor) not in self._known:
                self._known.add(id(tensor))
                self.sources.append(tensor)
        result = kernel(*args, **arguments[1])
        if not _tensors_in(result):
            raise TypeError(f"{kernel} reads a tensor's value, which a replay would not repeat.")
        self._known.update(map(id, _tensors_in(result)))
        self._calls.append((_QUICKER.get(kernel, kernel), arguments, result))
        return result

    def replay(self, outputs: Tensors, *sources: Tensor) -> tuple[Tensor, ...]:
        values = dict(zip(map(id, self.sources), sources, strict=True))
        for kernel, arguments, recorded in self._calls:
            args, kwargs = map_aggregate(arguments, lambda each: values.get(id(each), each))
            results = _tensors_in(kernel(*args, **kwargs))
            values.update(zip(map(id, _tensors_in(recorded)), results, strict=True))
        return tuple(values[id(output)] for output in outputs.values())


def _tensors_in(nested: Any) -> list[Tensor]:
    leaves: list[Any] = []
    map_aggregate(nested, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


class Traced:
    """Replays the kernels of `function` in TorchScript's interpreter, without the GIL.

    `function` may take gradients. It changes nothing, and which kernels it runs depends only on
    its inputs' names and shapes. `torch.compile` would need a C++ compiler, and far longer.
    """

    def __init__(self, function: Callable[[Tensors], Tensors]) -> None:
        self._function = function
        self._traces: dict[object, tuple[Any, list[Tensor], list[str]]] = {}

    def __call__(self, inputs: Tensors) -> Tensors:
        layout = tuple((key, part.shape) for key, part in inputs.items())
        if layout not in self._traces:
            self._traces[layout] = self._trace(inputs)
        graph, weights, names = self._traces[layout]
        with torch.no_grad(), torch.jit.optimized_execution(False):
            return dict(zip(names, graph(*inputs.values(), *weights), strict=True))

    def _trace(self, inputs: Tensors) -> tuple[Any, list[Tensor], list[str]]:
        with _Tape(inputs) as tape:
            outputs = self._function(inputs)

        def replay(*sources: Tensor) -> tuple[Tensor, ...]:
            return tape.replay(outputs, *sources)

        with torch.no_grad(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            graph = torch.jit.trace(replay, tuple(tape.sources), check_trace=False)
        return graph, tape.sources[len(inputs) :], list(outputs)
