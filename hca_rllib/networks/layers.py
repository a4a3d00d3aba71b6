"""Building blocks that several networks share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def orthogonal[Layer: (nn.Linear, nn.Conv2d)](layer: Layer, gain: float = 2**0.5) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class MLP(nn.Module):
    """Tanh layers and a linear output. A `gain` of 0 starts the output at zero."""

    def __init__(self, inputs: int, hiddens: Sequence[int], outputs: int, gain: float) -> None:
        super().__init__()
        widths = [inputs, *hiddens]
        self.hidden = nn.ModuleList(orthogonal(nn.Linear(*pair)) for pair in pairwise(widths))
        self.output = orthogonal(nn.Linear(widths[-1], outputs), gain)
        # Calling a module costs as much as these small products, so use the layers' weights.
        self.layers: list[Any] = [*self.hidden, self.output]

    def forward(self, inputs: Tensor) -> Tensor:
        *hidden, output = self.layers
        for layer in hidden:
            inputs = functional.linear(inputs, layer.weight, layer.bias).tanh()
        return functional.linear(inputs, output.weight, output.bias)


class Projection(nn.Module):
    """Adds inputs beyond `width` into the first `width`, with random signs."""

    signs: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.size = min(size, width)
        self.register_buffer("signs", torch.randn(size).sign())

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.shape[-1] == self.size:
            return inputs
        padded = functional.pad(inputs * self.signs, (0, -inputs.shape[-1] % self.size))
        return padded.unflatten(-1, (-1, self.size)).sum(-2)
