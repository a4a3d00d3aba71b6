"""Removes the steps that a next-step vector env spends on resetting, so none is trained on.

Rows then hold unequal numbers of real steps. What a row has beyond a fragment's length waits for
the next fragment, along with the policy that acted, so that each row stays one unbroken stream.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hca_rllib.sampling.groups import Ending
from hca_rllib.sampling.rollout import Rollout

_SHORTEST_BACKLOG_LIMIT = 256


class ResetStepFilter:
    """`play(steps, state)` gives the next raw rollout. Old steps matter only while `learning`."""

    def __init__(
        self, play: Callable[[int, np.ndarray], Rollout], state: np.ndarray, learning: bool
    ) -> None:
        self._play, self._state, self._learning = play, state, learning
        self._columns: dict[str, np.ndarray] = {}
        self._is_real = np.zeros((len(state), 0), bool)
        self._partial: set[int] = set()  # rows whose running episode lacks its beginning

    def take(self, steps: int) -> Rollout:
        # One more real step than asked for supplies each row's next observation.
        while (missing := steps + 1 - self._is_real.sum(1).min()) > 0:
            self._extend(self._play(int(missing), self._state))
        picks = np.argsort(~self._is_real, axis=1, kind="stable")[:, : steps + 1]
        rows = np.arange(len(picks))[:, None]
        taken = {name: column[rows, picks] for name, column in self._columns.items()}
        self._is_real[rows, picks[:, :-1]] = False
        ends = taken["endings"][:, :-1]
        endings = [replace(ends[at], time=int(at[1])) for at in zip(*ends.nonzero(), strict=True)]
        for ending in endings:
            ending.is_partial = ending.row in self._partial
            self._partial.discard(ending.row)
        rollout = Rollout(
            {name[4:]: column for name, column in taken.items() if name.startswith("obs/")},
            taken["states"],
            taken["policy"][:, :-1].copy(),
            taken["actions"][:, :-1].copy(),
            taken["rewards"][:, :-1].copy(),
            endings,
        )
        if self._learning:
            self._drop_backlog(rollout, max(steps, _SHORTEST_BACKLOG_LIMIT))
        used = int(self._is_real.any(0).argmax()) if self._is_real.any() else self._is_real.shape[1]
        self._is_real = self._is_real[:, used:]
        self._columns = {name: column[:, used:] for name, column in self._columns.items()}
        return rollout

    def _extend(self, raw: Rollout) -> None:
        endings, is_real = np.full(raw.rewards.shape, None), np.ones(raw.rewards.shape, bool)
        for ending in raw.endings:
            endings[ending.row, ending.time] = ending
            is_real[ending.row, ending.time] = not ending.is_reset_step
        columns = {f"obs/{key}": part[:, :-1] for key, part in raw.obs.items()}
        columns |= {"states": raw.states[:, :-1], "policy": raw.policy, "actions": raw.actions}
        columns |= {"rewards": raw.rewards, "endings": endings}
        self._columns = {
            name: np.concatenate([self._columns.get(name, column[:, :0]), column], 1)
            for name, column in columns.items()
        }
        self._is_real = np.concatenate([self._is_real, is_real], 1)
        self._state = raw.states[:, -1]

    def _drop_backlog(self, rollout: Rollout, limit: int) -> None:
        """A row that runs far ahead skips whole episodes, or else its steps would grow stale."""
        for row in (self._is_real.sum(1) > limit).nonzero()[0]:
            ends = (self._is_real[row] & self._columns["endings"][row].astype(bool)).nonzero()[0]
            if len(ends) > 1:
                self._is_real[row, ends[0] + 1 : ends[-1] + 1] = False
            if self._is_real[row].sum() > 8 * limit:
                self._skip_ahead(rollout, int(row))

    def _skip_ahead(self, rollout: Rollout, row: int) -> None:
        """Cuts an episode so long that it cannot be skipped whole. Its return is not reported."""
        last = rollout.rewards.shape[1] - 1
        if not any((ending.row, ending.time) == (row, last) for ending in rollout.endings):
            final = {key: part[row, -1] for key, part in rollout.obs.items()}
            rollout.endings.append(Ending(row, False, True, final, is_partial=True, time=last))
        self._is_real[row] = False
        self._partial.add(row)
