"""The kinds of value that settings take, and the checks on them."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from hca_rllib.errors import UserError

# A constant, or RLlib's [[env steps, value], ...] with straight lines in between.
Schedule = float | list[list[float]]


def value_at(schedule: Schedule, env_steps: int) -> float:
    if isinstance(schedule, int | float):
        return schedule
    for (start, first), (stop, last) in pairwise(schedule):
        if env_steps < stop:
            return first + (last - first) * (env_steps - start) / (stop - start)
    return schedule[-1][1]


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def is_count(value: Any) -> bool:
    return is_number(value) and isinstance(value, int) and value >= 1


def is_schedule(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return is_number(value) and value >= 0
    return (
        len(value) > 0
        and all(isinstance(point, list | tuple) and len(point) == 2 for point in value)
        and all(is_number(number) and number >= 0 for point in value for number in point)
        and value[0][0] == 0
        and all(earlier[0] < later[0] for earlier, later in pairwise(value))
    )


def require(settings: object, names: str, holds: Callable[[Any], bool], wanted: str) -> None:
    for name in names.split():
        if not holds(value := getattr(settings, name)):
            raise UserError(f"{name} must be {wanted}, not {value!r}.")


COUNT = "a whole number of 1 or more"
