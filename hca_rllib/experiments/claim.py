"""Taking an output folder: one command at a time, and only for the experiment that it holds."""

from __future__ import annotations

import logging
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.experiment import Experiment, Trial
from hca_rllib.experiment_files.schema import ADJUSTABLE, resolve_config
from hca_rllib.experiments.files import PARTIAL, write_json
from hca_rllib.experiments.locks import held
from hca_rllib.experiments.lossless import from_json, to_json
from hca_rllib.experiments.run_folder import (
    FORMAT_VERSION,
    RUN_FILE,
    STATUS_FILE,
    SWEEP_FILE,
    Run,
    create_run,
    open_run,
    read_versioned,
)
from hca_rllib.experiments.storage import Store

log = logging.getLogger(__name__)

_UNSET = "not set"
ELSEWHERE = "Nothing was changed. Choose another folder with --out."


@contextmanager
def claimed(store: Store, experiment: Experiment) -> Iterator[list[Run]]:
    """Hold `store` for `experiment`, and give the run folder of each of its trials."""
    names = {name for name in store.names() if not name.startswith(".") and PARTIAL not in name}
    if names and names.isdisjoint({RUN_FILE, SWEEP_FILE}):
        raise UserError(f"{store.location} holds other files, and is not a run folder. {ELSEWHERE}")
    with held(store):
        store.pull(skip="checkpoints")
        _refuse_other_experiment(store, experiment)
        _refuse_fewer_steps(store, experiment.trials)
        if experiment.is_sweep:
            runs = [trial.name for trial in experiment.trials]
            record = {"experiment": to_json(experiment.document.values), "runs": runs}
            write_json(store.path / SWEEP_FILE, {"format": FORMAT_VERSION, **record})
            store.push([store.path / SWEEP_FILE])
        yield [_prepare(store, trial) for trial in experiment.trials]


def _refuse_other_experiment(store: Store, experiment: Experiment) -> None:
    folder, where = store.path, store.location
    is_run, is_sweep = (folder / RUN_FILE).exists(), (folder / SWEEP_FILE).exists()
    if not is_run and not is_sweep:
        return
    if is_sweep != experiment.is_sweep:
        there, asked = ("sweep", "single run") if is_sweep else ("single run", "sweep")
        raise UserError(f"{where} holds a {there}, and this command is a {asked}. {ELSEWHERE}")
    if is_sweep:
        record = read_versioned(folder / SWEEP_FILE)
        asked_for = experiment.document.values
        # A sweep may grow, by more seeds or more values, as long as it keeps every old trial.
        dropped = set(record["runs"]) - {trial.name for trial in experiment.trials}
        if dropped or record["experiment"].get("asha") != to_json(asked_for.get("asha")):
            _refuse_differences(where, from_json(record["experiment"]), asked_for)
    for trial in experiment.trials:
        if run := _existing(store, trial):
            _refuse_differences(where, _with_defaults(run.config), trial.config)


def _with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """Settings that are newer than the run take their defaults."""
    defaults = resolve_config({"env": config["env"]})
    return {key: config.get(key, default) for key, default in defaults.items()}


def _refuse_differences(where: str, held: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    lines = [
        f"  {line}\n"
        for key in {**held, **asked}
        if key not in ADJUSTABLE
        for line in _differences(key, held.get(key, _UNSET), asked.get(key, _UNSET))
    ]
    if lines:
        raise UserError(f"{where} holds another experiment:\n{''.join(lines[:20])}{ELSEWHERE}")


def _differences(key: str, held: Any, asked: Any) -> Iterator[str]:
    if isinstance(held, dict) and isinstance(asked, dict):
        for inner in held | asked:
            pair = held.get(inner, _UNSET), asked.get(inner, _UNSET)
            yield from _differences(f"{key}.{inner}", *pair)
    elif to_json(held) != to_json(asked):
        there, here = (textwrap.shorten(str(one), 200) for one in (held, asked))
        if there == here:
            there, here = (textwrap.shorten(repr(one), 200) for one in (held, asked))
        yield f"{key}: {there} there, {here} here"


def _refuse_fewer_steps(store: Store, trials: Sequence[Trial]) -> None:
    """Training cannot be taken back, and a shorter record would misstate the run."""
    held = [(trial, _existing(store, trial)) for trial in trials]
    for trial, run in held:
        steps = trial.config["steps"]
        if not run or steps >= run.config["steps"]:
            continue
        trained = max((row["env_steps"] for row in run.progress()), default=0)
        if trained <= steps:
            continue
        message = (
            f"{store.location} has trained {trained:,} steps, more than the {steps:,} asked for."
        )
        if not all(run and run.status in ("finished", "stopped") for _, run in held):
            raise UserError(
                f"{message} Go on with --steps {run.config['steps']}, or use another --out."
            )
        log.warning("%s It stays as it is. For a shorter run, use another --out.", message)
        return


def _existing(store: Store, trial: Trial) -> Run | None:
    path = store.path / trial.name
    return open_run(path) if (path / RUN_FILE).exists() else None


def _prepare(store: Store, trial: Trial) -> Run:
    path, before = store.path / trial.name, _existing(store, trial)
    ended = before is not None and before.status in ("finished", "stopped")
    # A run that trains no further keeps the record of how it was trained.
    if before and (
        to_json(before.config) == to_json(trial.config)
        or (ended and trial.config["steps"] <= before.config["steps"])
    ):
        return before
    run = create_run(path, trial.config)
    store.push([path / RUN_FILE])
    if run.status == "finished":
        run.set_status("pending")
        store.push([path / STATUS_FILE])
    return run
