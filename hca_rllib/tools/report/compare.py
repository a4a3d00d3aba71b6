"""The report's numbers: each method on each task, and methods across tasks."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median

import numpy as np

from hca_rllib.analysis.statistics import (
    Interval,
    interquartile_mean,
    mean_interval,
    probability_of_beating,
    steps_to_reach,
)
from hca_rllib.errors import UserError
from hca_rllib.experiment_files.naming import label
from hca_rllib.tools.report.gather import Seed, differing, grouped

DEFAULT_PROGRESS = 0.9


@dataclass
class Method:
    """The seeds of one method on one task."""

    name: str
    seeds: list[Seed]

    @cached_property
    def finished(self) -> list[Seed]:
        return [seed for seed in self.seeds if seed.counts]

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array([seed.score for seed in self.finished])

    @cached_property
    def final(self) -> Interval | None:
        return mean_interval(self.scores) if self.finished else None

    @cached_property
    def unfinished_score(self) -> float | None:
        scores = [seed.score for seed in self.seeds if not seed.counts]
        known = [score for score in scores if score is not None]
        return fmean(known) if known else None

    @property
    def is_complete(self) -> bool:
        return len(self.finished) == len(self.seeds)

    @property
    def statuses(self) -> str:
        return count_statuses(self.seeds)


@dataclass
class Reach:
    """Steps to a threshold over finished seeds. A seed that never got there counts as infinity."""

    steps: list[float]

    @property
    def median(self) -> float:
        return median(self.steps)

    @property
    def reached(self) -> list[float]:
        return [steps for steps in self.steps if steps < math.inf]


class Task:
    def __init__(self, name: str, seeds: list[Seed], threshold: float | None) -> None:
        self.name, self.seeds = name, seeds
        methods = [Method(*pair) for pair in grouped(seeds, lambda seed: seed.method).items()]
        self.methods = sorted(methods, key=_rank)
        self.scored = {method.name: method for method in self.methods if method.finished}
        self.leader = next(iter(self.scored.values()), None)
        self.start = fmean([seed.values[0] for seed in seeds if len(seed.values)] or [math.nan])
        self.threshold = threshold
        best = self.leader.scores.mean() if self.leader else math.nan
        if threshold is None and best > self.start:
            self.threshold = self.start + DEFAULT_PROGRESS * (best - self.start)
        self._varied = differing([method.seeds[0].settings for method in methods])

    def steps_to_threshold(self, seed: Seed) -> float | None:
        if self.threshold is None or not len(seed.values):
            return None
        return steps_to_reach(seed.steps, seed.values, self.threshold)

    def reach(self, method: Method) -> Reach | None:
        steps = [self.steps_to_threshold(seed) for seed in method.finished]
        known = [one for one in steps if one is not None]
        return Reach(known) if known else None

    def beats_leader(self, method: Method) -> Interval | None:
        if not self.leader or method is self.leader or not method.finished:
            return None
        return probability_of_beating([(method.scores, self.leader.scores)])

    def unnamed_settings(self, method: Method) -> str:
        """What else sets this method apart from the others here."""
        settings = method.seeds[0].settings
        pairs = [label({key: settings.get(key)}) for key in self._varied if key != "credit"]
        return ", ".join(pair for pair in pairs if f",{pair}," not in f"{method.name},")

    def normalized(self, name: str) -> np.ndarray:
        """0 is the starting level or the lowest final score, and 1 is the highest final score."""
        low, high = self._score_range
        return (self.scored[name].scores - low) / (high - low or 1)

    @cached_property
    def _score_range(self) -> tuple[float, float]:
        every = np.concatenate([method.scores for method in self.scored.values()])
        return min(self.start, every.min()), every.max()


class Overall:
    """Compares only the methods that have a final score on every task that has any."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = [task for task in tasks if task.scored]
        names = dict.fromkeys(method.name for task in tasks for method in task.methods)
        everywhere = [
            name for name in names if self.tasks and all(name in t.scored for t in self.tasks)
        ]
        self.left_out = [name for name in names if name not in everywhere]
        means = {
            name: interquartile_mean([task.normalized(name) for task in self.tasks])
            for name in everywhere
        }
        self.means = dict(sorted(means.items(), key=lambda pair: -pair[1].value))

    def beats(self, first: str, second: str) -> Interval:
        pairs = [(task.scored[first].scores, task.scored[second].scores) for task in self.tasks]
        return probability_of_beating(pairs)

    def seeds(self, name: str) -> list[Seed]:
        return [seed for task in self.tasks for seed in task.scored[name].seeds]


def compare_tasks(seeds: Sequence[Seed], thresholds: Sequence[str] = ()) -> list[Task]:
    """A threshold is `VALUE` for all tasks, or `TASK=VALUE` for an env id or one task's name."""
    by_task = grouped(seeds, lambda seed: seed.task)
    known = {"", *by_task, *(seed.env["env"] for seed in seeds)}
    given = {}
    for text in thresholds:
        name, _, number = text.rpartition("=")
        try:
            given[name] = float(number)
        except ValueError:
            given[name] = math.nan
        if not math.isfinite(given[name]):
            raise UserError(f"--threshold must be a number or TASK=NUMBER, not {text!r}.")
        if name not in known:
            raise UserError(
                f"--threshold names no task here: {name!r}. Tasks: {'; '.join(by_task)}"
            )
    return [
        Task(name, group, given.get(name, given.get(group[0].env["env"], given.get(""))))
        for name, group in by_task.items()
    ]


def count_statuses(seeds: Sequence[Seed]) -> str:
    counts = Counter(
        "finished with no score" if seed.status == "finished" and not seed.counts else seed.status
        for seed in seeds
    )
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def _rank(method: Method) -> tuple[bool, bool, float]:
    """A method that lost seeds cannot lead a complete one on the strength of its survivors."""
    score = method.final.value if method.final else method.unfinished_score
    return not method.is_complete, not method.finished, math.inf if score is None else -score
