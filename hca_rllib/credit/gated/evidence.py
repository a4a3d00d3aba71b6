"""A running test, for every context and outcome, that the outcome tells which action was taken."""

import torch
from torch import Tensor, nn

from hca_rllib.credit.gated.contexts import PLACES
from hca_rllib.optimization.all_reduce import sum_over_learners

# What older steps keep of their weight, for each batch in which their context occurs.
_MEMORY = 0.98
# Means move with the policy and the critic, so the last one counts as only this many steps.
PRIOR_STEPS = 1.0
TINY = 1e-12


class Evidence(nn.Module):
    """The score test of the hindsight classifier softmax(log π + θ Y) at θ = 0.

    With e the action's score and Y an outcome less its mean, `effect` sums e Y. If Y tells nothing
    about the action, that sum wanders around zero with variance `noise`.
    """

    count: Tensor  # [G, H] for G situations and H halves
    mean: Tensor  # [G, H, K] for K outcomes
    variance: Tensor  # [G, H, K]
    effect: Tensor  # [G, H, D, K] for D directions of the score
    noise: Tensor  # [G, H, D, K]

    def __init__(self, situations: int, halves: int, directions: int, outcomes: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(situations, halves))
        for name in ("mean", "variance"):
            self.register_buffer(name, torch.zeros(situations, halves, outcomes))
        for name in ("effect", "noise"):
            self.register_buffer(name, torch.zeros(situations, halves, directions, outcomes))

    def update(
        self, situations: Tensor, halves: Tensor, score: Tensor, variance: Tensor, outcomes: Tensor
    ) -> Tensor:
        """Adds steps, which are the rows of every argument. Gives the situations that occurred."""
        sizes = situations.flatten().bincount(minlength=len(self.count))
        met = sum_over_learners(sizes.clone()).nonzero()[:, 0]
        members = situations.flatten().argsort(stable=True) // situations.shape[1]
        _, *groups = members.split(sizes[met].tolist())
        # A rare action's score is skewed. Its square alone, or its variance alone, would take a few
        # lucky steps for an effect; this blend keeps the test's tails near a normal's.
        spread = (score.square() + 2 * variance) / 3
        ones = torch.ones_like(score[:, :1])
        left = torch.cat([score, ones, spread], 1)[:, :, None] * halves[:, None]
        right = torch.cat([ones, outcomes, outcomes.square()], 1)
        sums = left.new_empty(len(met), left[0].numel(), right.shape[1])
        for rows, total in zip(groups, sums[1:], strict=True):
            torch.mm(left[rows].flatten(1).T, right[rows], out=total)
        # Every step has one place, so the places add up to situation 0.
        sums[0] = sums[1 : int((met <= PLACES).sum())].sum(0)
        crossed = sum_over_learners(sums).unflatten(1, left.shape[1:])
        self._add(met, crossed.transpose(1, 2))
        return met

    def _add(self, met: Tensor, sums: Tensor) -> None:
        """`sums` [G', H, 2D + 1, 1 + 2K] crosses (e, 1, spread) with (1, Y, Y²)."""
        directions, outcomes = self.effect.shape[2:]
        scored, plain, spread = (
            part.split([1, outcomes, outcomes], 3)
            for part in sums.split([directions, 1, directions], 2)
        )
        count, total, squares = (part[:, :, 0] for part in plain)
        keep = torch.where(count > 0, _MEMORY, 1)

        earlier = keep * self.count[met, :, None]
        prior = earlier.clamp_max(PRIOR_STEPS)
        self.mean[met] = mean = (prior * self.mean[met] + total) / (prior + count).clamp_min(TINY)
        deviations = earlier * self.variance[met] + _squared_deviations(count, total, squares, mean)
        self.variance[met] = deviations / (earlier + count).clamp_min(1)
        self.count[met] = (earlier + count)[..., 0]

        keep, mean = keep[..., None], mean[:, :, None]
        effect = torch.addcmul(scored[1], mean, scored[0], value=-1)
        self.effect[met] = effect.addcmul_(keep, self.effect[met])
        noise = _squared_deviations(spread[0], spread[1], spread[2], mean)
        self.noise[met] = noise.addcmul_(keep**2, self.noise[met])


def _squared_deviations(weight: Tensor, total: Tensor, squares: Tensor, mean: Tensor) -> Tensor:
    """Σ w (Y - mean)². The excess keeps rounding in a constant outcome from passing as evidence."""
    shortfall = torch.add(mean * weight, total, alpha=-2).mul_(mean)
    return shortfall.add_(squares, alpha=1 + 1e-5).clamp_min_(0)


def z_scores(effect: Tensor, noise: Tensor) -> Tensor:
    return effect * (noise + TINY).rsqrt()
