"""What the classifier sees of a step."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hca_rllib.credit.gated.outcomes import MARKERS
from hca_rllib.credit.trajectories import Trajectories
from hca_rllib.networks.moments import Moments

_WIDEST = 128  # more features are projected at random, which keeps the distances between steps
_CLIP = 5.0


class Steps(NamedTuple):
    """All [N, T, ...]."""

    inputs: Tensor
    deviation: Tensor  # the largest standard score of a feature
    outlier: Tensor  # the feature that has it


class Inputs(nn.Module):
    """Standard scores of the features, and of whether the episode has just begun."""

    projection: Tensor | None

    def __init__(self, feature_size: int) -> None:
        super().__init__()
        self.features = Moments(feature_size, memory=0.999)
        self.starts = Moments(memory=0.999)
        self.size = min(feature_size, _WIDEST) + 1
        is_wide = feature_size > _WIDEST
        projection = torch.randn(feature_size, _WIDEST) / feature_size**0.5 if is_wide else None
        self.register_buffer("projection", projection)

    def update(self, batch: Trajectories) -> None:
        self.features.update(batch.features)
        self.starts.update(batch.episode_steps == 0)

    def forward(self, batch: Trajectories) -> Steps:
        standard = self._standard(batch.features)
        deviation, outlier = standard.abs().max(-1)
        start = self.starts((batch.episode_steps == 0).to(standard))
        inputs = standard.clamp_(-_CLIP, _CLIP)
        if self.projection is not None:
            inputs = inputs @ self.projection
        return Steps(torch.cat([inputs, start[..., None]], -1), deviation.maximum(start), outlier)

    def markers(self, batch: Trajectories, steps: Steps, unusual: float) -> Tensor:
        """[N, T], 1 + a slot for the most unusual feature before or after each reward, or 0."""
        deviation, outlier = self._standard(batch.next_features).abs().max(-1)
        slots = MARKERS // 2
        is_after = deviation > steps.deviation
        marker = torch.where(is_after, slots + outlier % slots, steps.outlier % slots)
        return (1 + marker) * (deviation.maximum(steps.deviation) > unusual)

    def _standard(self, features: Tensor) -> Tensor:
        """Unclipped, because the rarest feature has to stand out from the merely rare."""
        return (features - self.features.centre) / self.features.scale
