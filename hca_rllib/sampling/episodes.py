"""What finished episodes scored, and the bookkeeping that follows them across fragments."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from hca_rllib.errors import UserError
from hca_rllib.sampling.groups import LONG_EPISODE
from hca_rllib.sampling.rollout import Rollout

SUCCESS_KEY = "is_success"
_FAULT_WINDOW, _MOST_FAULTS = 100, 25

Info = Mapping[str, float | bool]


@dataclass
class Episodes:
    """The episodes that ended in a fragment, and the ages of those that did not.

    `returns`, `lengths`, `infos` and `rows` have an entry for each finished episode.
    """

    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    infos: list[Info] = field(default_factory=list)  # the last value of each number in `info`
    rows: list[int] = field(default_factory=list)
    ages: list[int] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # why each lost episode was lost
    reward_sum: float = 0.0
    steps: int = 0
    cut: int = 0  # of the episodes, those that the player stopped at its step limit

    @property
    def successes(self) -> list[bool]:
        """Many envs mention success only when it happens, so silence is failure."""
        return [bool(info.get(SUCCESS_KEY)) for info in self.infos]

    @property
    def has_success(self) -> bool:
        return any(SUCCESS_KEY in info for info in self.infos)

    def add(self, row: int, total: float, length: int, info: Info) -> None:
        self.returns.append(total)
        self.lengths.append(length)
        self.infos.append(info)
        self.rows.append(row)


def mean_info(infos: Sequence[Info]) -> dict[str, float]:
    """A number's mean where it was given, and a flag's share of all episodes."""
    means = {}
    for name in sorted({name for info in infos for name in info} - {SUCCESS_KEY}):
        values = [info[name] for info in infos if name in info]
        is_flag = all(isinstance(value, bool) for value in values)
        means[name] = sum(values) / len(infos) if is_flag else fmean(values)
    return means


class EpisodeTracker:
    """Follows each row's running episode, and ends the run if faults are frequent."""

    def __init__(self, name: str, rows: int) -> None:
        self._name = name
        self.returns, self.ages = np.zeros(rows), np.zeros(rows, np.int64)
        self._recent_faults: deque[bool] = deque(maxlen=_FAULT_WINDOW)

    def follow(self, rollout: Rollout) -> tuple[Episodes, np.ndarray]:
        """Also gives the steps that each row's first episode had run before this rollout."""
        rewards, first_steps = rollout.rewards, self.ages.copy()
        episodes = Episodes(reward_sum=float(rewards.sum()), steps=rewards.size)
        starts = np.zeros(len(rewards), np.int64)
        last_fault = None
        for ending in sorted(rollout.endings, key=lambda ending: (ending.time, ending.row)):
            row, stop = ending.row, ending.time + 1
            length = int(self.ages[row] + stop - starts[row])
            if ending.fault:
                episodes.faults.append(ending.fault)
            elif not ending.is_partial:
                total = self.returns[row] + rewards[row, starts[row] : stop].sum()
                episodes.add(row, float(total), length, ending.info)
            # One fault of a whole vector env or worker counts once.
            if ending.fault is None or (ending.fault, stop) != last_fault:
                self._recent_faults.append(bool(ending.fault) and length < LONG_EPISODE)
            last_fault = (ending.fault, stop) if ending.fault else last_fault
            if not stop:
                first_steps[row] = 0
            self.returns[row], self.ages[row], starts[row] = 0, 0, stop
        self.returns += (rewards * (np.arange(rewards.shape[1]) >= starts[:, None])).sum(1)
        self.ages += rewards.shape[1] - starts
        episodes.ages = self.ages.tolist()
        if episodes.faults and (count := sum(self._recent_faults)) >= _MOST_FAULTS:
            raise UserError(
                f"{self._name} failed in {count} of its last {len(self._recent_faults)} episodes. "
                f"{episodes.faults[-1]}"
            )
        return episodes, first_steps
