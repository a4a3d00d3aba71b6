"""Asynchronous successive halving that judges a setting by its mean over seeds.

Tune's own ASHA judges each trial alone, which keeps lucky seeds and stops unlucky ones.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal

import numpy as np

from hca_rllib.experiment_files.sweeps import Trial

Decision = Literal["wait", "continue", "stop"]


class Halving:
    """`state` is JSON: saved beside the runs, it lets a resumed sweep keep its verdicts."""

    def __init__(
        self, trials: Sequence[Trial], reduction_factor: float, state: dict[str, Any] | None = None
    ) -> None:
        self.state = state or {}
        self._quantile = 1 - 1 / reduction_factor
        self._trials: dict[str, Trial] = {}
        self._tasks: dict[str, str] = {}
        self._withdrawn: set[str] = set()
        self._seeds: dict[str, set[str]] = {}
        self.add(trials)

    def add(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            self._trials[trial.name], self._tasks[trial.setting] = trial, trial.task
            self._seeds.setdefault(trial.setting, set()).add(trial.name)

    def record(self, name: str, rung: int, score: float | None) -> None:
        """`score` is None when no episode has ended yet."""
        self._rung(rung)["scores"].setdefault(name, score)

    def withdraw(self, name: str) -> None:
        """The other seeds of its setting no longer wait for this trial."""
        self._withdrawn.add(name)

    def verdict(self, name: str, rung: int) -> Decision:
        setting = self._trials[name].setting
        scores, means, verdicts = (self._rung(rung)[key] for key in ("scores", "means", "verdicts"))
        if setting in verdicts:
            return verdicts[setting]
        if self._seeds[setting] - self._withdrawn - scores.keys():
            return "wait"
        verdicts[setting] = "continue"
        own = [scores[seed] for seed in self._seeds[setting] & scores.keys()]
        if None not in own:
            task = self._tasks[setting]
            rivals = [mean for other, mean in means.items() if self._tasks.get(other) == task]
            means[setting] = fmean(own)
            if rivals and means[setting] < np.quantile(rivals, self._quantile):
                verdicts[setting] = "stop"
        return verdicts[setting]

    def _rung(self, rung: int) -> dict[str, Any]:
        return self.state.setdefault(str(rung), {"scores": {}, "means": {}, "verdicts": {}})
