"""Which later rewards depend on the actions of each step, from recorded episodes.

One reward can give an action away even where the whole return is too noisy to say anything. This
test suits a few decisive steps; where every step earns a little, `effects` pools them.
"""

from itertools import compress
from statistics import NormalDist

import torch
from torch import Tensor
from torch.nn.functional import pad

from hca_rllib.credit.recording import Recording, group_edges

_LAG_GROUPS = 256
_MOST_ROWS = 50_000
_DIRECTIONS = 8
_DOUBLINGS = 4
_MARKERS = 16
_UNUSUAL = 3.0  # standard deviations
_FALSE_ALARMS = 0.01  # the chance of any, over all steps and outcomes


def measure_reward_lags(recording: Recording) -> list[int | None]:
    """For each step group, how much later the rewards that its actions change typically come.

    That is the median over the lags that pass a test, weighted by the size of their effect. A
    reward at a random time may pass at no single lag. Then the mean lag of the rarest kind of
    reward that passes stands in. None means that nothing passed.
    """
    edges = torch.tensor(group_edges(int(recording.lengths.max()), _LAG_GROUPS))
    lags = (edges[:-1] + edges[1:] - 1) / 2
    kinds = sorted(_kinds_of_reward(recording), key=len)
    threshold = alarm_threshold(len(recording.step_groups) * (len(lags) + len(kinds)))
    paid_before = _running(recording.rewards)
    typical: list[int | None] = []
    for _, all_rows in recording.step_groups:
        rows = all_rows[:_MOST_ROWS]
        ends = recording.last_rows[rows] + 1
        timed = _by_lag(paid_before, rows, ends, edges)
        outcomes = torch.cat([timed, *(kind.later(rows, ends)[:, None] for kind in kinds)], 1)
        sizes, z_scores = _test(recording, rows, outcomes)
        effects, of_kinds = (sizes * (z_scores > threshold)).split([len(lags), len(kinds)])
        effects = effects.cumsum(0)
        if effects[-1]:
            typical.append(round(lags[(effects < effects[-1] / 2).sum()].item()))
        else:
            passed = compress(kinds, of_kinds.tolist())
            typical.append(next((kind.mean_lag(rows, ends) for kind in passed), None))
    return typical


def alarm_threshold(tests: int) -> float:
    """The z-score that so many tests of nothing are unlikely to reach."""
    return NormalDist().inv_cdf(1 - _FALSE_ALARMS / tests)


class _Kind:
    """The rewards at some of a recording's steps."""

    def __init__(self, rewards: Tensor, chosen: Tensor) -> None:
        self._rows = chosen.nonzero()[:, 0]
        self._paid_before = _running(rewards[self._rows])

    def __len__(self) -> int:
        return len(self._rows)

    def later(self, rows: Tensor, ends: Tensor) -> Tensor:
        """For each row, their sum from it to its episode's end."""
        return self._between(self._paid_before, rows, ends)

    def mean_lag(self, rows: Tensor, ends: Tensor) -> int:
        counts = self._between(torch.arange(len(self) + 1), rows, ends)
        lags = self._between(_running(self._rows), rows, ends) - counts * rows
        return round((lags.sum() / counts.sum()).item())

    def _between(self, running: Tensor, rows: Tensor, ends: Tensor) -> Tensor:
        first, stop = torch.searchsorted(self._rows, torch.stack([rows, ends]))
        return running[stop] - running[first]


def _kinds_of_reward(recording: Recording) -> list[_Kind]:
    """Those that end an episode, those of each size, and those paid on seeing something rare."""
    rewards, features = recording.rewards, recording.features
    paid = rewards != 0
    doublings = (rewards.abs() / rewards[paid].abs().mean()).log2().round()
    doublings = doublings.clamp(-_DOUBLINGS, _DOUBLINGS)
    # Actions change what is seen far more than what is paid, so only a surplus counts there.
    surplus = rewards.double() - rewards.double().mean()
    markers = torch.zeros(min(features.shape[1], _MARKERS), len(rewards), dtype=torch.bool)
    for index, feature in enumerate(features.T):
        markers[index % _MARKERS] |= (feature - feature.mean()).abs() > _UNUSUAL * feature.std()
    return [
        _Kind(rewards, recording.ended),
        *(_Kind(rewards, paid & (doublings == size)) for size in doublings[paid].unique()),
        *(_Kind(surplus, seen) for seen in markers if seen.any()),
    ]


def _by_lag(paid_before: Tensor, rows: Tensor, ends: Tensor, edges: Tensor) -> Tensor:
    """[rows, lags], the rewards that follow each row within its episode."""
    return paid_before[torch.minimum(rows[:, None] + edges, ends[:, None])].diff()


def _running(values: Tensor) -> Tensor:
    return pad(values.double().cumsum(0), (1, 0))


def _test(recording: Recording, rows: Tensor, outcomes: Tensor) -> tuple[Tensor, Tensor]:
    """The root mean square effect of the action on each column, and its z-score.

    Even episodes fit each outcome to the action's score times the features, all of which have
    mean zero under the policy. Odd episodes test that fit.
    """
    features = recording.features[rows].double()
    centred = features - features.mean(0)
    situations = pad(_whiten(centred / centred.norm(dim=0).clamp_min(1e-300)), (1, 0), value=1.0)
    score = recording.family.score(recording.policy[rows], recording.actions[rows]).double()

    residuals = outcomes - situations @ (situations.T @ outcomes / len(rows))
    residuals *= residuals.norm(dim=0) > 1e-6 * outcomes.norm(dim=0)  # the rest is rounding
    episodes = recording.episodes[rows]
    even = episodes % 2 == 0
    tested = residuals[~even]
    agreement, usual_variance = torch.zeros_like(tested), torch.zeros_like(residuals[0])
    for direction in _whiten(score).T[-_DIRECTIONS:, :, None]:
        slopes = (direction * situations)[even].T @ residuals[even] / even.sum().clamp_min(1)
        stakes = situations[~even] @ slopes * tested
        agreement += direction[~even] * stakes
        usual_variance += stakes.square().sum(0)
    numbers, places = episodes[~even].unique(return_inverse=True)
    by_episode = agreement.new_zeros(len(numbers), len(tested.T)).index_add_(0, places, agreement)
    total = by_episode.sum(0)
    sizes = (total / (~even).sum().clamp_min(1)).clamp_min(0).sqrt()
    # Where a rare action happens not to occur, the sample's own variance is far too small.
    variance = torch.maximum(by_episode.square().sum(0), usual_variance)
    return sizes, total / variance.sqrt().clamp_min(1e-300)


def _whiten(columns: Tensor) -> Tensor:
    """Uncorrelated columns with a mean square of 1, the strongest last."""
    powers, axes = torch.linalg.eigh(columns.T @ columns / len(columns))
    kept = powers > 1e-6 * powers[-1]
    return columns @ (axes[:, kept] * powers[kept].rsqrt())
