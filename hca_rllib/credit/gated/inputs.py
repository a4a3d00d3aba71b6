"""What the classifier sees of a step."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hca_rllib.credit.gated.outcomes import MARKERS
from hca_rllib.credit.trajectories import Trajectories, at_times
from hca_rllib.networks.moments import Moments

_WIDEST = 128  # more features are projected at random, which keeps the distances between steps
_CLIP = 5.0


class Steps(NamedTuple):
    """All [N, T, ...]."""

    inputs: Tensor
    deviation: Tensor  # the largest standard score of a feature
    outlier: Tensor  # the feature that has it


class Inputs(nn.Module):
    """Standard scores of the features, and of whether the episode has just begun.

    For an agent with memory they are joined by what stood out at the last unusual step.
    """

    projection: Tensor | None

    def __init__(self, feature_size: int, unusual: float, remembers: bool) -> None:
        super().__init__()
        self.unusual, self.remembers = unusual, remembers
        self.features = Moments(feature_size, memory=0.999)
        self.starts = Moments(memory=0.999)
        width = feature_size * (1 + remembers)
        self.size = min(width, _WIDEST) + 1
        projection = torch.randn(width, _WIDEST) / _WIDEST**0.5 if width > _WIDEST else None
        self.register_buffer("projection", projection)

    def update(self, batch: Trajectories) -> None:
        self.features.update(_before(batch))
        self.starts.update(batch.episode_steps == 0)

    def forward(self, batch: Trajectories) -> Steps:
        inputs = self._standard(_before(batch))
        deviation, outlier = inputs.abs().max(-1)
        start = self.starts((batch.episode_steps == 0).to(inputs))
        inputs.clamp_(-_CLIP, _CLIP)
        if self.remembers:
            inputs = torch.cat([inputs, self._recalled(batch, inputs, deviation)], -1)
        if self.projection is not None:
            inputs = inputs @ self.projection
        return Steps(torch.cat([inputs, start[..., None]], -1), deviation.maximum(start), outlier)

    def markers(self, batch: Trajectories, steps: Steps) -> Tensor:
        """[N, T], 1 + a slot for the most unusual feature before or after each reward, or 0."""
        after = batch.next_features if batch.observations is None else batch.observations[:, 1:]
        deviation, outlier = self._standard(after).abs().max(-1)
        slots = MARKERS // 2
        is_after = deviation > steps.deviation
        marker = torch.where(is_after, slots + outlier % slots, steps.outlier % slots)
        return (1 + marker) * (deviation.maximum(steps.deviation) > self.unusual)

    def _standard(self, features: Tensor) -> Tensor:
        """Unclipped, because the rarest feature has to stand out from the merely rare."""
        return (features - self.features.centre) / self.features.scale

    def _recalled(self, batch: Trajectories, inputs: Tensor, deviation: Tensor) -> Tensor:
        last = torch.where(deviation > self.unusual, batch.times, -1).cummax(1).values.roll(1, 1)
        last[:, 0] = -1
        is_known = (last >= 0) & (batch.times - last <= batch.episode_steps)
        recalled = at_times(inputs, last)
        return recalled * (is_known[..., None] & (recalled.abs() > self.unusual))


def _before(batch: Trajectories) -> Tensor:
    return batch.features if batch.observations is None else batch.observations[:, :-1]
