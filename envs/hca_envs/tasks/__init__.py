"""Every task by id. A task is a function of its knobs; its first docstring line describes it."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from hca_envs.knobs import checked
from hca_envs.task import Task
from hca_envs.tasks import ads, choices, continuous, cued, generated, goal_grid, key_to_door

TASKS: dict[str, Callable[..., Task]] = {
    "hca/Shortcut-v0": choices.shortcut,
    "hca/DelayedEffect-v0": cued.delayed_effect,
    "hca/AmbiguousBandit-v0": choices.ambiguous_bandit,
    "hca/KeyToDoor-v0": key_to_door.key_to_door,
    "hca/NearOrFar-v0": choices.near_or_far,
    "hca/Investment-v0": choices.investment,
    "hca/GoalGrid-v0": goal_grid.goal_grid,
    "hca/RandomDelay-v0": cued.random_delay,
    "hca/MidPayout-v0": cued.mid_payout,
    "hca/MarkedPayout-v0": cued.marked_payout,
    "hca/Combination-v0": cued.combination,
    "hca/DelayedCost-v0": cued.delayed_cost,
    "hca/ContinuousDelayedEffect-v0": continuous.continuous_delayed_effect,
    "hca/Generated-v0": generated.generated,
    "hca/Ads-v0": ads.ads,
}


def describe(task_id: str) -> str:
    """One line on what the task asks."""
    return (inspect.getdoc(TASKS[task_id]) or "").partition("\n")[0]


def make_task(task_id: str, **knobs: Any) -> Task:
    """The task's dynamics. Envs with the same knobs share them."""
    if task_id not in TASKS:
        raise ValueError(f"There is no task {task_id!r}. The tasks are {', '.join(TASKS)}.")
    known = inspect.signature(TASKS[task_id]).parameters
    for name, value in knobs.items():
        if name not in known:
            raise ValueError(f"{task_id} has no knob {name!r}. Its knobs are {', '.join(known)}.")
        knobs[name] = checked(f"{task_id}: {name}", value, known[name].annotation)
    return _build(task_id, **knobs)


@lru_cache(maxsize=8)
def _build(task_id: str, **knobs: Any) -> Task:
    return TASKS[task_id](**knobs)
