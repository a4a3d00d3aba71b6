"""`hca train` from start to end: check, claim the folder, train, and say how it went."""

from __future__ import annotations

import shlex
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.experiment import Experiment, located
from hca_rllib.experiments.claim import claimed
from hca_rllib.experiments.storage import Store, is_uri
from hca_rllib.launching import resources
from hca_rllib.launching.embedded_ray import cluster_address, configure_ray, connected
from hca_rllib.terminal.display import catching_signals, chatter_to, showing
from hca_rllib.terminal.standings import DONE, Standing, sweep_table

LOG_FILE = "train.log"


def print_trials(experiment: Experiment) -> None:
    """`--dry-run`: the same checks as a real run, then each trial and its resources."""
    _check(experiment)
    table = Table(Column("trial", overflow="fold"), "steps", "CPUs", "GPUs", box=None)
    for trial in experiment.trials:
        amounts = (f"{amount:g}" for amount in resources.demand(trial.config).values())
        table.add_row(trial.name or experiment.name, f"{trial.config['steps']:,}", *amounts)
    Console(markup=False, emoji=False).print(table, f"Trials: {len(experiment.trials)}")


def require_lasting(out: str | None) -> str:
    """A job's own folder is deleted when the job ends, and other nodes have their own."""
    if not out or not (is_uri(out) or Path(out).is_absolute()):
        raise UserError(
            "On a cluster, --out must be an absolute path that all nodes share, "
            "or a storage URI such as s3://bucket/name."
        )
    return out


def launch(experiment: Experiment, out: str | None) -> int:
    """Train, or resume, every trial. Gives the exit status."""
    configure_ray()
    if cluster_address():
        out = require_lasting(out)
    _check(experiment)
    store = Store.at(out or Path("runs", experiment.name))
    with claimed(store, experiment) as runs, chatter_to(store.path / LOG_FILE) as console:
        standings = [Standing.of(*pair) for pair in zip(experiment.trials, runs, strict=True)]
        stop_signal = 0
        if any(standing.status not in DONE for standing in standings):
            verb = "Resuming" if any(standing.row for standing in standings) else "Training"
            console.print(f"{verb} in {store.location}", soft_wrap=True)
            try:
                with showing(console, standings, experiment.sweep.rank_by):
                    stop_signal = _train(experiment, store, standings)
            finally:
                store.push([store.path / LOG_FILE])
        if stop_signal:
            console.print("Stopped and saved. Run the same command again to resume.")
            return 128 + stop_signal
        _conclude(console, experiment, store, standings)
        return 0


def _check(experiment: Experiment) -> None:
    from hca_rllib.launching.preflight import check_runnable

    with located(experiment.document):
        check_runnable(experiment.trials)


def _train(experiment: Experiment, store: Store, standings: Sequence[Standing]) -> int:
    config = experiment.trials[0].config
    on_tune = experiment.is_sweep or bool(cluster_address())
    with ExitStack() as stack:
        if on_tune or any(
            config[key] for key in ("num_env_runners", "num_learners", "num_gpus_per_learner")
        ):
            stack.enter_context(connected())
            demands = [resources.demand(trial.config) for trial in experiment.trials]
            if not on_tune:
                demands[0]["CPU"] -= 1  # this process, which is outside Ray's accounts
            resources.require(demands, "the cluster" if cluster_address() else "this machine")
            if not store.uri:
                resources.require_shared(store.path)
        # After Ray has started, because it installs a SIGTERM handler of its own.
        stop_signal = stack.enter_context(catching_signals())
        if on_tune:
            from hca_rllib.launching.sweep import run_on_tune

            run_on_tune(experiment, store, standings, lambda: bool(stop_signal()))
        else:
            _train_here(store, standings[0], stop_signal)
        return stop_signal()


def _train_here(store: Store, standing: Standing, stop_signal: Callable[[], int]) -> None:
    from hca_rllib.launching.training import Training, describe

    config = standing.trial.config
    training = Training(Store.at(store.location), config)

    def after_iteration() -> bool:
        standing.row = training.row
        return bool(stop_signal())

    try:
        training.advance(config["steps"], after_iteration)
    except Exception as error:
        with suppress(OSError), (store.path / LOG_FILE).open("a") as log:
            traceback.print_exc(file=log)
        where = "" if isinstance(error, UserError) else f"\nSee {store.location}/{LOG_FILE}."
        raise UserError(describe(error) + where) from error
    standing.row = training.row
    standing.status = "finished" if training.env_steps >= config["steps"] else "interrupted"
    training.close(standing.status)


def _conclude(
    console: Console, experiment: Experiment, store: Store, standings: Sequence[Standing]
) -> None:
    console.print(f"Curves: tensorboard --logdir {shlex.quote(store.location)}", soft_wrap=True)
    if experiment.is_sweep:
        console.print(sweep_table(standings, experiment.sweep.rank_by))
    elif standings[0].status == "finished":
        row = standings[0].row
        scores = [f"{name} {row[name]:.4g}" for name in ("return", "success_rate") if name in row]
        result = ", ".join(scores) or "no episode has ended"
        console.print(f"Finished {row['env_steps']:,} steps in {row['seconds']:.1f} s: {result}.")
    if failed := [standing for standing in standings if standing.status not in DONE]:
        causes = "".join(f"  {one.trial.name or 'run'}: {one.error}\n" for one in failed[:20])
        raise UserError(
            f"{len(failed)} of {len(standings)} trials failed:\n{causes}"
            f"See {store.location}/{LOG_FILE}. The same command retries them."
        )
