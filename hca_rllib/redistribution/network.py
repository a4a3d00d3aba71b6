"""A small network that corrects the linear reward model."""

import torch
from torch import Tensor, nn

from hca_rllib.redistribution.pictures import EventEncoder, PictureReader
from hca_rllib.redistribution.steps import Steps

_UNITS = 64


class Correction(nn.Module):
    """Gives two numbers for each step, both 0 at first: for `now` and for `earned`."""

    centre: Tensor
    scale: Tensor

    def __init__(self, feature_size: int, action_size: int, pictures: PictureReader) -> None:
        super().__init__()
        size = 2 * feature_size + action_size + 1
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.events = EventEncoder(pictures.grid, pictures.channels) if pictures.channels else None
        events = self.events.size if self.events else 0
        self.hidden = nn.Sequential(
            nn.Linear(size + events, _UNITS), nn.SiLU(), nn.Linear(_UNITS, _UNITS), nn.SiLU()
        )
        self.output = nn.Linear(_UNITS + events, 2)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        # How much of the linear model's `earned` the network takes back, to do better itself.
        self.distrust = nn.Parameter(torch.zeros(()))

    @torch.no_grad()
    def update_scale(self, steps: Steps, share: float) -> None:
        """Moves the inputs' units by `share` of the way to those of `steps`."""
        inputs = _inputs(steps)
        if share < 1:
            inputs = inputs.clamp(self.centre - 30 * self.scale, self.centre + 30 * self.scale)
        self.centre.lerp_(inputs.mean(0), share)
        variance = self.scale.square().lerp((inputs - self.centre).square().mean(0), share)
        self.scale.copy_(torch.where(variance > 0, variance.sqrt(), 1))

    def forward(self, steps: Steps) -> Tensor:
        """[N, T, 2]."""
        inputs = ((_inputs(steps) - self.centre) / self.scale).clamp(-5, 5)
        events = (
            [self.events(steps.pictures.flatten(0, 1), steps.changed.flatten(0, 1))]
            if self.events
            else []
        )
        hidden = self.hidden(torch.cat([inputs, *events], -1))
        return self.output(torch.cat([hidden, *events], -1)).unflatten(0, steps.rewards.shape)


def _inputs(steps: Steps) -> Tensor:
    change, terminated = steps.next_features - steps.features, steps.terminated[..., None]
    return torch.cat([steps.features, change, steps.actions, terminated], -1).flatten(0, 1)
