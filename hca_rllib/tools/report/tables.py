"""The report's numbers as CSV files."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations

import numpy as np

from hca_rllib.analysis.plots import on_one_grid
from hca_rllib.analysis.plots.report import MOST_METHODS, curves_of
from hca_rllib.analysis.statistics import mean_band
from hca_rllib.tools.report.compare import Overall, Task

Rows = Iterator[Sequence[object]]
_UNKNOWN = (None, None, None)


def csv_files(tasks: Sequence[Task], overall: Overall) -> dict[str, bytes]:
    tables = {
        "runs": _runs(tasks),
        "methods": _methods(tasks),
        "curves": _curves(tasks),
        "overall": _overall(overall),
    }
    return {name: _csv(rows) for name, rows in tables.items()}


def _runs(tasks: Sequence[Task]) -> Rows:
    yield (
        *("task", "method", "seed", "status"),
        *("env_steps", "score", "steps_to_threshold"),
        *("folder", "error"),
    )
    for task in tasks:
        for seed in task.seeds:
            yield (
                *(task.name, seed.method, seed.run.config.get("seed"), seed.status),
                *(seed.trained_steps, seed.score, task.steps_to_threshold(seed)),
                *(seed.location, seed.error),
            )


def _methods(tasks: Sequence[Task]) -> Rows:
    yield (
        *("task", "method", "seeds", "finished", "final", "final_low", "final_high"),
        *("threshold", "reached", "median_steps_to_threshold"),
        *("beats_leader", "beats_leader_low", "beats_leader_high"),
    )
    for task in tasks:
        for method in task.methods:
            reach = task.reach(method)
            yield (
                *(task.name, method.name, len(method.seeds), len(method.finished)),
                *(method.final or _UNKNOWN),
                *((task.threshold, len(reach.reached), reach.median) if reach else _UNKNOWN),
                *(task.beats_leader(method) or _UNKNOWN),
            )


def _curves(tasks: Sequence[Task]) -> Rows:
    yield "task", "method", "axis", "x", "mean", "low", "high", "seeds"
    for task in tasks:
        for method in task.methods:
            for axis in ("steps", "seconds"):
                if curves := curves_of(method, axis):
                    grid, seeds = on_one_grid(curves)
                    columns = grid, *mean_band(seeds), np.isfinite(seeds).sum(0)
                    for point in zip(*(column.tolist() for column in columns), strict=True):
                        yield task.name, method.name, axis, *point


def _overall(overall: Overall) -> Rows:
    yield "measure", "method", "other_method", "value", "low", "high"
    for name, mean in overall.means.items():
        yield "interquartile_mean", name, None, *mean
    for first, second in permutations(list(overall.means)[:MOST_METHODS], 2):
        yield "probability_of_beating", first, second, *overall.beats(first, second)


def _csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode("utf-8-sig", "replace")  # Excel needs the mark to read accents.


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe leads it."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return None if isinstance(value, float) and math.isnan(value) else value
