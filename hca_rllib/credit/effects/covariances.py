"""Covariances of the actions with the rewards at each lag, summed by group of episodes."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from hca_rllib.credit.effects.regressors import Regressors, whitening
from hca_rllib.credit.recording import Recording

LONGEST_LAG = 10_000
_BIN_GROWTH = 32  # a bin of lags is this many times narrower than its first lag
_ROWS_AT_ONCE = 8192


class Sums(NamedTuple):
    products: Tensor  # [groups, terms, bins], of whitened terms and rewards, over all rows
    variances: Tensor  # [bins], of a total of `products` if the actions did nothing


@dataclass(frozen=True)
class Covariances:
    """An episode's last reward stands apart, since it often pays all that is still owed."""

    immediate: Sums  # one bin
    later: Sums  # by lag, without the last reward
    final: Sums  # the last reward, by its lag


def lag_edges(recording: Recording) -> Tensor:
    """Bin b holds the lags from edges[b] to edges[b + 1] − 1."""
    longest = min(int(recording.lengths.max()) - 1, len(recording.rewards) // 10, LONGEST_LAG)
    edges = [1, 2]
    while edges[-1] <= longest:
        edges.append(min(edges[-1] + max(edges[-1] // _BIN_GROWTH, 1), longest + 1))
    return torch.tensor(edges)


def lag_bins(lags: Tensor, edges: Tensor) -> Tensor:
    return (torch.bucketize(lags, edges, right=True) - 1).clamp(0, len(edges) - 2)


def sum_covariances(
    recording: Recording, regressors: Regressors, sample: Tensor, edges: Tensor
) -> Covariances:
    outcomes, groups = _Outcomes(recording, edges), recording.groups
    terms, baselines = regressors(sample)
    to_white = whitening(baselines.double())
    white = baselines.double() @ to_white

    def baseline_slopes(values: Tensor) -> Tensor:
        return (to_white @ (white.T @ values.double()) / len(sample)).float()

    # The immediate effects of later actions are only noise to the test of an earlier one.
    rewards = outcomes(sample)[:, 0]
    rewards -= baselines @ baseline_slopes(rewards)
    slopes = regressors.whitening @ (regressors.whitening.T @ (terms.T @ rewards)) / len(sample)
    everything = torch.arange(len(recording.rewards)).split(_ROWS_AT_ONCE)
    outcomes.leave_out(torch.cat([regressors(rows)[0] @ slopes for rows in everything]))

    # What the observation predicts is taken out too. That lowers the noise, and an error in an
    # estimated policy then biases the result only as far as this prediction is also wrong.
    slopes, bins = baseline_slopes(outcomes(sample)), len(edges) - 1
    products = torch.zeros(len(groups), len(regressors.whitening), 1 + 2 * bins)
    variances = torch.zeros(1 + 2 * bins)
    for group, members in enumerate(groups):
        for rows in members.split(_ROWS_AT_ONCE):
            (terms, baselines), raw = regressors(rows), outcomes(rows)
            residuals, left = raw - baselines @ slopes, recording.steps_left[rows, None]
            final = torch.zeros(len(rows), bins)
            final.scatter_(1, lag_bins(left, edges), residuals[:, -1:] * (left > 0))
            residuals = torch.cat([residuals[:, :-1], final], 1)
            products[group] += terms.T @ residuals
            variances += residuals.square().sum(0)
    # Rounding must not pass for an effect where the rewards are fully predictable.
    widths = torch.cat([torch.ones(1), edges.diff(), torch.ones(bins)])
    variances += 1e-6 * len(recording.rewards) * widths**2
    products = regressors.whitening.T @ products * outcomes.unit
    parts = (part.split([1, bins, bins], -1) for part in (products, variances * outcomes.unit**2))
    return Covariances(*map(Sums, *parts, strict=True))


class _Outcomes:
    """For each row: its own reward, the rewards in each bin of lags, and its episode's last."""

    def __init__(self, recording: Recording, edges: Tensor) -> None:
        self._recording, self._edges = recording, edges
        rewards = recording.rewards.double()
        self.unit = float(rewards.std()) or float(rewards[0].abs()) or 1.0
        self._rewards = rewards / self.unit
        self.leave_out(torch.zeros(len(rewards)))

    def leave_out(self, noise: Tensor) -> None:
        """Takes `noise` out of the rewards wherever they count as late."""
        inner = ~self._recording.ended
        self._late = self._rewards - noise
        self._paid_before = pad((self._late * inner).cumsum(0), (1, 0))
        # The usual total up to each step. Without it, the approach of the end would be noise.
        running = self._recording.steps[inner].bincount(minlength=1).double()
        usual = running / len(self._recording.lengths) * self._late[inner].mean().nan_to_num()
        self._usual_before = pad(usual.cumsum(0), (1, 0))

    def __call__(self, rows: Tensor) -> Tensor:
        last, steps = self._recording.last_rows[rows, None], self._recording.steps[rows, None]
        paid = self._paid_before[torch.minimum(rows[:, None] + self._edges, last)]
        paid -= self._usual_before[(steps + self._edges).clamp_max(len(self._usual_before) - 1)]
        own = self._rewards[rows, None] - self._rewards.mean()
        return torch.cat([own, paid.diff(), self._late[last]], 1).float()
