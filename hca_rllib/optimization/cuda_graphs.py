"""Keeps a GPU busy: our networks are small, so launching kernels takes longer than running them."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

Tensors = dict[str, Tensor]


@cache
def _stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    """One for each purpose: a graph keeps using the cuBLAS workspace of the stream it came from."""
    return torch.cuda.Stream(device, priority=-1)


@contextmanager
def side_stream(device: torch.device, ready: torch.cuda.Event, purpose: str) -> Iterator[None]:
    """Runs the block's kernels once `ready` is reached, ahead of whatever was queued since."""
    stream = _stream(device, purpose)
    stream.wait_event(ready)
    with torch.cuda.stream(stream):
        yield
    torch.cuda.current_stream(device).wait_stream(stream)


class CudaGraphed:
    """Calls `function`, or on a GPU replays its kernels as one CUDA graph.

    `function` reads only its inputs and `module`, changes neither, and never waits for the GPU.
    Each call overwrites the outputs of the last.
    """

    def __init__(self, function: Callable[[Tensors], Tensors], module: nn.Module) -> None:
        self._function = function
        self._weight = next(module.parameters())
        self._captured_for: object = None

    def __call__(self, inputs: Tensors) -> Tensors:
        """The inputs may lie on any device."""
        if not self._weight.is_cuda:
            return self._function(inputs)
        layout = self._weight.data_ptr(), {key: part.shape for key, part in inputs.items()}
        if layout != self._captured_for:
            self._capture(inputs)
            self._captured_for = layout
        for key, part in inputs.items():
            self._inputs[key].copy_(part)
        self._graph.replay()
        return self._outputs

    def _capture(self, inputs: Tensors) -> None:
        device, needs_grad = self._weight.device, torch.is_grad_enabled()
        # Capturing makes buffers that later captures write to, which inference mode would forbid.
        with torch.inference_mode(False), torch.set_grad_enabled(needs_grad):
            self._inputs = {key: part.to(device, copy=True) for key, part in inputs.items()}
            with side_stream(device, torch.cuda.current_stream(device).record_event(), "capture"):
                self._function(self._inputs)  # libraries set themselves up on first use
            self._graph = torch.cuda.CUDAGraph()
            with _no_collection(), torch.cuda.graph(self._graph, stream=_stream(device, "capture")):
                self._outputs = self._function(self._inputs)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing some older graph in the middle of a capture would abort it."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
