"""Running mean and standard deviation, identical on all learners."""

import torch
from torch import Tensor, nn

from hca_rllib.optimization.all_reduce import sum_over_learners

_CLIP = 5.0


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
        count, mean, variance = batch_moments(samples.reshape(-1, *self.mean.shape))
        self.count.mul_(self.memory).add_(count)
        share, gap = count / self.count, mean - self.mean
        self.variance.copy_((1 - share) * (self.variance + share * gap**2) + share * variance)
        self.mean.add_(share * gap)
        self.centre.copy_(self.mean)
        self.scale.copy_(usable_scale(self.variance, self.mean))

    def forward(self, samples: Tensor) -> Tensor:
        """Standard scores, clipped."""
        return ((samples - self.centre) / self.scale).clamp(-_CLIP, _CLIP)


class ObservationNormalizer(Moments):
    """Leaves alone every input that has only ever been 0 or 1.

    A rare flag that is centred and scaled drives its weights at every step, and saturates the
    network at its own. Learning elsewhere then overwrites the policy in the flagged state.
    """

    is_flag: Tensor

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.register_buffer("is_flag", torch.ones(size, dtype=torch.bool))

    @torch.no_grad()
    def update(self, samples: Tensor) -> None:
        super().update(samples)
        others = ((samples != 0) & (samples != 1)).flatten(0, -2).sum(0)
        self.is_flag &= sum_over_learners(others) == 0
        self.centre.masked_fill_(self.is_flag, 0)
        self.scale.masked_fill_(self.is_flag, 1)
