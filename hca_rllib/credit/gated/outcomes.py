"""The outcomes that an action may have caused: parts of its return, told apart in several ways.

The first columns hold the rewards at lags 0 to 7, and the one that ends the episode. The rewards in
between are split three times over: by lag, by size, and by the feature that marks them.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from hca_rllib.credit.trajectories import Trajectories

NEAR_LAGS = 8
LAG_PERIOD = 64  # lags a period apart share a column, so any lag has one
DOUBLINGS = 4  # sizes are powers of two around the typical reward, for each sign
MARKERS = 32

_WIDTHS = NEAR_LAGS, 1, LAG_PERIOD, 2 * (2 * DOUBLINGS + 1), MARKERS, 1, 1
NEAR, FINAL, BY_LAG, BY_SIZE, BY_MARKER, WHOLE, GAE = (
    slice(*pair) for pair in pairwise(accumulate(_WIDTHS, initial=0))
)
OUTCOME_COUNT = GAE.stop
KINDS = {
    "final": FINAL,
    "by_lag": BY_LAG,
    "by_size": BY_SIZE,
    "by_sight": BY_MARKER,
    "whole": WHOLE,
}


def columns(*kinds: slice) -> Tensor:
    """[K] bool."""
    mask = torch.zeros(OUTCOME_COUNT, dtype=torch.bool)
    for kind in kinds:
        mask[kind] = True
    return mask


@dataclass(frozen=True)
class LabelledRewards:
    """A batch's rewards [N, T], in units of the typical one, ready to be sorted into outcomes."""

    batch: Trajectories
    rewards: Tensor
    markers: Tensor  # 1 + the marker of each reward, or 0 if it has none
    gamma: float

    def outcomes(self, rows: Tensor, times: Tensor) -> Tensor:
        """[S, K], what the batch pays to S decisions. A negative time lies in an earlier batch."""
        sums = self.rewards.new_zeros(len(rows), OUTCOME_COUNT)
        for column, amount in self._payments(rows, times):
            sums.scatter_add_(1, column, amount)
        sums[:, WHOLE.start] = sums[:, : BY_LAG.stop].sum(1)
        return sums

    def shares(self, rows: Tensor, times: Tensor, chosen: Tensor) -> Tensor:
        """[S, T], what each reward adds to the `chosen` [K] outcomes of each decision."""
        timed, *others = self._payments(rows, times)
        shares = timed[1] * chosen[WHOLE]
        for column, amount in (timed, *others):
            shares += amount * chosen[column]
        return shares

    def _payments(self, rows: Tensor, times: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each way to split the rewards: their columns and discounted amounts, both [S, T]."""
        batch, rewards = self.batch, self.rewards
        lags = batch.times - times[:, None]
        last_times = batch.last_times[rows, times.clamp_min(0)]
        weights = ((lags >= 0) & (batch.times <= last_times[:, None])).to(rewards.dtype)
        lags.clamp_min_(0)
        if self.gamma < 1:
            weights *= self.gamma ** lags.to(rewards.dtype)
        is_final, is_far = batch.ended[rows] & (lags > 0), lags >= NEAR_LAGS
        timing = torch.where(is_far, BY_LAG.start + (lags - NEAR_LAGS) % LAG_PERIOD, lags)
        between = weights * (is_far & ~is_final)

        doublings = rewards.abs().log2().round().clamp(-DOUBLINGS, DOUBLINGS).long()
        sizes = BY_SIZE.start + 2 * (doublings + DOUBLINGS) + (rewards > 0)
        # Actions change what is seen far more than what is paid, so only unusual pay counts.
        pays = (rewards != 0) & ~batch.ended
        usual = (rewards * pays).sum() / pays.sum().clamp_min(1)
        surplus = (rewards - usual) * (pays & (self.markers > 0))
        marked = BY_MARKER.start + (self.markers - 1).clamp_min(0)
        return [
            (timing.masked_fill_(is_final, FINAL.start), weights * rewards[rows]),
            (sizes[rows], between * rewards[rows]),
            (marked[rows], between * surplus[rows]),
        ]
