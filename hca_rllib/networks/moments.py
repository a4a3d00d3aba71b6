"""Running mean and standard deviation, identical on all learners."""

import torch
from torch import Tensor, nn

from hca_rllib.networks.spec import CLIP
from hca_rllib.optimization.all_reduce import sum_over_learners

_TAIL = 0.15  # the share of a batch, at each end, that lies outside its typical range
_OUTLIER_REACH = 20.0
_STALE_RATIO, _STALE_BATCHES = 30.0, 10
_RANGE_SAMPLES = 256


def batch_moments(samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Count, mean and variance over the first axis and all learners, in float64."""
    samples = samples.double()
    count = sum_over_learners(samples.new_full((), len(samples)))
    mean = sum_over_learners(samples.sum(0)) / count
    return count, mean, sum_over_learners((samples - mean).square().sum(0)) / count


def usable_scale(variance: Tensor, mean: Tensor) -> Tensor:
    """A standard deviation to divide by. The floor is relative, so units never matter."""
    scale = torch.maximum(variance.sqrt(), 1e-5 * mean.abs()).float()
    return torch.where(scale > 0, scale, 1.0)


def typical_range(samples: Tensor) -> tuple[Tensor, Tensor]:
    """For each column of [B, F], a low and a high value that a few outliers cannot move."""
    # An odd stride does not fall into step with the usual lengths of rows and images.
    ordered = samples[:: len(samples) // _RANGE_SAMPLES | 1].sort(0).values
    tail = int(_TAIL * len(ordered))
    return ordered[tail], ordered[-1 - tail]


class Moments(nn.Module):
    """`memory` is the weight that older samples keep at each update."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self, *shape: int, memory: float = 1.0) -> None:
        super().__init__()
        self.memory = memory
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("centre", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    @torch.no_grad()
    def update(self, samples: Tensor) -> None:
        self._add(*batch_moments(samples.reshape(-1, *self.mean.shape)))

    def without_outliers(self, samples: Tensor, deviations: float) -> Tensor:
        """Pulls in what lies so many `deviations` from both the past and the bulk of its batch."""
        low, high = typical_range(samples.reshape(-1, *self.mean.shape))
        reach = deviations * ((high - low) / 2 + self.variance.sqrt().to(low.dtype))
        reach = torch.where(reach > 0, reach, torch.inf)  # a constant has no scale to judge by
        centre = torch.where(self.count > 0, self.mean.to(low.dtype), low)
        return samples.clamp(low.minimum(centre) - reach, high.maximum(centre) + reach)

    def _add(self, count: Tensor, mean: Tensor, variance: Tensor) -> None:
        self.count.mul_(self.memory).add_(count)
        share, gap = count / self.count, mean - self.mean
        self.variance.copy_((1 - share) * (self.variance + share * gap**2) + share * variance)
        self.mean.add_(share * gap)
        self.centre.copy_(self.mean)
        self.scale.copy_(usable_scale(self.variance, self.mean))

    def forward(self, samples: Tensor) -> Tensor:
        """Standard scores, clipped."""
        return ((samples - self.centre) / self.scale).clamp(-CLIP, CLIP)


class ObservationNormalizer(Moments):
    """Moments that survive outliers and drift, and leave alone inputs that are only ever 0 or 1.

    A rare flag that is centred and scaled drives its weights at every step, and saturates the
    network at its own. Learning elsewhere then overwrites the policy in the flagged state.
    """

    is_flag: Tensor
    stale_batches: Tensor

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.register_buffer("is_flag", torch.ones(size, dtype=torch.bool))
        self.register_buffer("stale_batches", torch.zeros(size), persistent=False)

    @torch.no_grad()
    def update(self, samples: Tensor) -> None:
        samples = samples.reshape(-1, len(self.mean))
        inside = self.without_outliers(samples, _OUTLIER_REACH)
        count, mean, variance = batch_moments(inside)
        self._restart_where_stale(mean, variance)
        self._add(count, mean, variance)
        # One outlier does not end a flag, since the network's input would change for good.
        others = sum_over_learners(((samples != 0) & (samples != 1) & (samples == inside)).sum(0))
        others += (self.mean < 0) | (self.mean > 1)
        self.is_flag &= others == 0
        self.centre.masked_fill_(self.is_flag, 0)
        self.scale.masked_fill_(self.is_flag, 1)

    def _restart_where_stale(self, mean: Tensor, variance: Tensor) -> None:
        """After a jump in level or units, the past's spread would hide the signal for good."""
        is_stale = (variance > 0) & (variance * _STALE_RATIO**2 < self.variance)
        self.stale_batches.add_(1).mul_(is_stale)
        restarts = self.stale_batches >= _STALE_BATCHES
        self.mean.copy_(torch.where(restarts, mean, self.mean))
        self.variance.copy_(torch.where(restarts, variance, self.variance))
