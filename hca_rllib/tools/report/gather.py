"""Reads run folders, and sorts them into tasks and methods by their settings."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.naming import label
from hca_rllib.experiment_files.schema import resolve_config
from hca_rllib.experiment_files.sweeps import TASK_KEYS
from hca_rllib.experiment_files.yaml_input import flattened
from hca_rllib.experiments.lossless import as_text
from hca_rllib.experiments.run_folder import SWEEP_FILE, Run, find_runs
from hca_rllib.experiments.storage import is_uri
from hca_rllib.settings.run import OBSERVING

_NO_PART_OF_A_METHOD = {*TASK_KEYS, *OBSERVING, "seed"}
# A task's name gives these whenever they are set, since they change what a score means.
_ALWAYS_NAMED = ("reward_delay", "reward_scale", "wrappers")


@dataclass
class Seed:
    """One run as it stood when it was read. The arrays hold the rows that have the metric."""

    run: Run
    location: str
    status: str
    error: str | None
    trained_steps: int
    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray
    env: dict[str, Any]  # the settings that make the task, with dotted keys
    settings: dict[str, Any]  # and those that make the method
    task: str = ""
    method: str = ""

    @property
    def score(self) -> float | None:
        """The mean over the last tenth of the steps so far."""
        if not len(self.values):
            return None
        return float(self.values[self.steps >= 0.9 * self.steps[-1]].mean())

    @property
    def counts(self) -> bool:
        """Whether its score is a final one."""
        return self.status == "finished" and len(self.values) > 0


def gather(locations: Sequence[str], metric: str) -> tuple[list[Seed], str]:
    """Also gives the metric, which is the reward per step where no episode has ever ended."""
    seeds, logged = {}, set[str]()
    for location in locations:
        for run in find_runs(location):
            if run.path not in seeds:
                seeds[run.path] = _read(run, location, metric, logged)
    if metric == "return" and metric not in logged and "reward_per_step" in logged:
        return gather(locations, "reward_per_step")
    if metric != "return" and logged and metric not in logged:
        names = ", ".join(sorted(logged - {"env_steps", "seconds"}))
        raise UserError(f"No run has logged {metric!r}. Choose --metric from: {names}.")
    found = list(seeds.values())
    _name_tasks(found)
    _name_methods(found)
    return found, metric


def changed_envs(seeds: Sequence[Seed]) -> list[str]:
    """A sentence for each task whose runs did not all play the same code."""
    notes = []
    for task, group in grouped(seeds, lambda seed: seed.task).items():
        sources = {as_text(seed.run.env_source) for seed in group if seed.run.env_source}
        if len(sources) > 1 or any(seed.run.env_changed_at for seed in group):
            notes.append(f"The code of {task} was edited between or during these runs.")
    return notes


def grouped[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys that do not have one value throughout."""
    keys = dict.fromkeys(key for one in settings for key in one)
    return [key for key in keys if len({as_text(one.get(key)) for one in settings}) > 1]


def _read(run: Run, location: str, metric: str, logged: set[str]) -> Seed:
    rows: list[dict[str, float]]
    try:  # The status comes first, so that a run that ends meanwhile does not pass for finished.
        status, error, rows = str(run.status), run.error, run.progress()
    except UserError as damage:
        status, error, rows = "unreadable", str(damage), []
    logged.update(*rows)
    table = [(row["env_steps"], row["seconds"], row[metric]) for row in rows if metric in row]
    steps, seconds, values = np.array(table, float).reshape(-1, 3).T
    settings = _defaults() | run.config
    return Seed(
        run=run,
        location=f"{location}: {run.name}" if is_uri(location) else os.path.relpath(run.path),
        status=status,
        error=error,
        trained_steps=int(rows[-1]["env_steps"]) if rows else 0,
        steps=steps,
        seconds=seconds,
        values=values,
        env=_plain({key: settings[key] for key in TASK_KEYS if key != "adapt_spaces"})
        | {"env": str(settings["env"])},
        settings=_plain({k: v for k, v in settings.items() if k not in _NO_PART_OF_A_METHOD}),
    )


@cache
def _defaults() -> dict[str, Any]:
    return resolve_config({"env": "any"})


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys, and 2 for 2.0, so that equal settings have equal names."""

    def whole(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [whole(item) for item in value]
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
        return int(value) if is_whole else value

    return {key: whole(value) for key, value in flattened(settings).items()}


def _named(prefix: str, settings: Mapping[str, Any], keys: Iterable[str]) -> str:
    return label({key: settings[key] for key in keys if settings.get(key) is not None}, prefix)


def _name_tasks(seeds: Sequence[Seed]) -> None:
    for env, group in grouped(seeds, lambda seed: seed.env["env"]).items():
        keys = differing([seed.env for seed in group])
        for seed in group:
            own = [
                key
                for key, value in seed.env.items()
                if key.partition(".")[0] in _ALWAYS_NAMED and value != _defaults().get(key)
            ]
            seed.task = _named(env, seed.env, dict.fromkeys([*keys, *own]))


def _name_methods(seeds: Sequence[Seed]) -> None:
    """An estimator, with what varies for it within a task. A baseline that was tuned for each task
    is therefore one method across tasks."""
    for credit, group in grouped(seeds, lambda seed: seed.settings["credit"]).items():
        by_task = grouped(group, lambda seed: seed.task).values()
        keys = [key for same in by_task for key in differing([seed.settings for seed in same])]
        for seed in group:
            seed.method = _named(credit, seed.settings, dict.fromkeys(keys))
    # The same seed twice is no new evidence. Such runs stay apart, under their folders' names.
    for group in grouped(seeds, lambda seed: seed.method).values():
        if len({(seed.task, seed.run.config.get("seed")) for seed in group}) < len(group):
            _name_by_folder(group)


def _name_by_folder(seeds: Sequence[Seed]) -> None:
    paths = [seed.run.path for seed in seeds]
    folders = [path.parent if (path.parent / SWEEP_FILE).exists() else path for path in paths]
    depth = 1
    while len({folder.parts[-depth:] for folder in folders}) < len(set(folders)):
        depth += 1
    for seed, folder in zip(seeds, folders, strict=True):
        seed.method += f" in {'/'.join(folder.parts[-depth:])}"
