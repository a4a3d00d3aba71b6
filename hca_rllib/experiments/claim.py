"""Taking an output folder: one command at a time, and only for the experiment that it holds."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.experiment import Experiment, Trial
from hca_rllib.experiment_files.schema import ADJUSTABLE, resolve_config
from hca_rllib.experiment_files.yaml_input import flattened
from hca_rllib.experiments.files import PARTIAL, write_json, writing
from hca_rllib.experiments.periodic import every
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

COMMAND_LOCK = ".command.lock"
HEARTBEAT_S = 10.0
ELSEWHERE = "Nothing was changed. Choose another folder with --out."


@contextmanager
def claimed(store: Store, experiment: Experiment) -> Iterator[list[Run]]:
    """Hold `store` for `experiment`, and give the run folder of each of its trials."""
    names = {name for name in store.names() if not name.startswith(".") and PARTIAL not in name}
    if names and names.isdisjoint({RUN_FILE, SWEEP_FILE}):
        raise UserError(f"{store.location} holds other files, and is not a run folder. {ELSEWHERE}")
    with lease(store) if store.uri else locked(store.path / COMMAND_LOCK, wait_s=0):
        store.pull(skip="checkpoints")
        _refuse_other_experiment(store, experiment)
        if experiment.is_sweep:
            runs = [trial.name for trial in experiment.trials]
            record = {"experiment": experiment.document.values, "runs": runs}
            write_json(store.path / SWEEP_FILE, {"format": FORMAT_VERSION, **record})
            store.push([store.path / SWEEP_FILE])
        yield [_prepare(store, trial) for trial in experiment.trials]


@contextmanager
def locked(path: Path, wait_s: float) -> Iterator[None]:
    """The operating system frees this lock however its holder dies."""
    lock = FileLock(path, timeout=wait_s)
    with writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise _busy(path.parent) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def lease(store: Store) -> Iterator[None]:
    """Object stores have no locks: the holder keeps rewriting a file, and a newcomer watches it."""
    if seen := store.get(COMMAND_LOCK):
        time.sleep(2.5 * HEARTBEAT_S)
        if store.get(COMMAND_LOCK) not in (seen, b""):
            raise _busy(store.location)

    def beat() -> None:
        store.put(COMMAND_LOCK, str(time.time()).encode())

    def beat_if_reachable() -> None:
        with suppress(UserError):
            beat()

    beat()
    try:
        with every(HEARTBEAT_S, beat_if_reachable):
            yield
    finally:
        store.put(COMMAND_LOCK, b"")


def _busy(location: object) -> UserError:
    return UserError(
        f"Another process is training in {location}. Wait for it, stop it, or choose another --out."
    )


def _refuse_other_experiment(store: Store, experiment: Experiment) -> None:
    folder, where = store.path, store.location
    is_run, is_sweep = (folder / RUN_FILE).exists(), (folder / SWEEP_FILE).exists()
    if not is_run and not is_sweep:
        return
    if is_sweep != experiment.is_sweep:
        held, asked = ("sweep", "single run") if is_sweep else ("single run", "sweep")
        raise UserError(f"{where} holds a {held}, and this command is a {asked}. {ELSEWHERE}")
    if is_sweep:
        record = read_versioned(folder / SWEEP_FILE)
        asked_for = experiment.document.values
        # A sweep may grow, by more seeds or more values, as long as it keeps every old trial.
        dropped = set(record["runs"]) - {trial.name for trial in experiment.trials}
        if dropped or record["experiment"].get("asha") != asked_for.get("asha"):
            _refuse_differences(where, record["experiment"], asked_for)
    for trial in experiment.trials:
        if (folder / trial.name / RUN_FILE).exists():
            # Resolved again, so that settings newer than the run take their defaults.
            held_config = resolve_config(open_run(folder / trial.name).config)
            _refuse_differences(where, held_config, trial.config)


def _refuse_differences(where: str, held: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    held, asked = flattened(held), flattened(asked)
    lines = [
        f"  {key}: {held.get(key, 'not set')} there, {asked.get(key, 'not set')} here\n"
        for key in held | asked
        if key not in ADJUSTABLE and held.get(key) != asked.get(key)
    ]
    if lines:
        raise UserError(f"{where} holds another experiment:\n{''.join(lines)}{ELSEWHERE}")


def _prepare(store: Store, trial: Trial) -> Run:
    path = store.path / trial.name
    before = open_run(path) if (path / RUN_FILE).exists() else None
    if before and before.config == trial.config:
        return before
    run = create_run(path, trial.config)
    store.push([path / RUN_FILE])
    if before and before.status == "finished" and trial.config["steps"] > before.config["steps"]:
        run.set_status("pending")
        store.push([path / STATUS_FILE])
    return run
