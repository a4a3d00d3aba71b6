"""Training from start to end: check, claim the folder, train, and say how it went."""

import logging
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column, Table

from hca_rllib.errors import UserError, describe_error
from hca_rllib.experiment_files.experiment import Experiment, located
from hca_rllib.experiments.locks import held
from hca_rllib.experiments.storage import Store, is_uri
from hca_rllib.launching import resources
from hca_rllib.launching.embedded_ray import cluster_address, on_loopback, starting
from hca_rllib.terminal.display import chatter_to, plain_console, scores_of, showing, warnings_on
from hca_rllib.terminal.signals import Aborted, StopRequest, catching_signals
from hca_rllib.terminal.standings import DONE, Standing, sweep_table

if TYPE_CHECKING:
    from hca_rllib.launching.preflight import Preflight
    from hca_rllib.launching.resuming import Claim

log = logging.getLogger(__name__)

LOG_FILE = "train.log"


def print_trials(experiment: Experiment) -> None:
    """`--dry-run`: the same checks as a real run, then each trial and its resources."""
    console = plain_console()
    with warnings_on(console):
        _check(experiment, is_new=True).say_notes()
    table = Table(Column("trial", overflow="fold"), "steps", "CPUs", "GPUs", box=None)
    for trial in experiment.trials:
        amounts = (f"{amount:g}" for amount in resources.demand(trial.config).values())
        table.add_row(trial.name or experiment.name, f"{trial.config['steps']:,}", *amounts)
    console.print(table, f"Trials: {len(experiment.trials)}")
    if experiment.sweep.searcher != "random":
        console.print("These draws are examples. The searcher makes its own.")


def require_lasting(out: str | None) -> str:
    """A job's own folder is deleted when the job ends, and other nodes have their own."""
    if not out or not (is_uri(out) or Path(out).is_absolute()):
        raise UserError(
            "On a cluster, --out must be an absolute path that all nodes share, "
            "or a storage URI such as s3://bucket/name."
        )
    return out


def launch(
    experiment: Experiment, out: str | None, console: Console | None = None
) -> tuple[int, Claim]:
    """Trains, or resumes, every trial. Gives the signal that stopped it, or 0, and the trials.

    Without a `console` it takes the terminal, and sends all other output to the folder's log.
    """
    if cluster_address():
        out = require_lasting(out)
    store = Store.at(out or Path("runs", experiment.name))
    config, is_command = experiment.trials[0].config, console is None
    with ExitStack() as stack:
        connect = None
        if _is_on_tune(experiment) or config["num_env_runners"] or config["num_learners"]:
            connect = stack.enter_context(starting())  # first, so that it overlaps our imports
        from hca_rllib.launching.resuming import Claim, refuse_other_files

        stack.enter_context(on_loopback())
        preflight = _check(experiment, is_new=not refuse_other_files(store))
        stack.enter_context(held(store))
        with warnings_on(console or plain_console()):
            claim = Claim(store, experiment, preflight.spaces_of)
        console = console or stack.enter_context(chatter_to(store.path / LOG_FILE))
        stack.enter_context(warnings_on(console))
        if claim.has_work:
            verb = "Resuming" if any(standing.row for standing in claim.standings) else "Training"
            console.print(f"{verb} in {store.location}", soft_wrap=True)
            preflight.say_notes()
            with _tracebacks_to_log(store) if is_command else nullcontext():
                stop_signal = _train(claim, connect, console, is_command)
            if stop_signal:
                again = "Run the same command" if is_command else "Make the same call"
                console.print(f"Stopped and saved. {again} again to resume.")
                return stop_signal, claim
        _conclude(console, claim, is_command)
    return 0, claim


def _is_on_tune(experiment: Experiment) -> bool:
    return experiment.is_sweep or bool(cluster_address())


@contextmanager
def _tracebacks_to_log(store: Store) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(OSError), (store.path / LOG_FILE).open("a") as file:
            traceback.print_exc(file=file)
        where = "" if isinstance(error, UserError) else f"\nSee {store.location}/{LOG_FILE}."
        raise UserError(describe_error(error) + where) from error
    finally:
        store.push([store.path / LOG_FILE])


def _check(experiment: Experiment, is_new: bool) -> Preflight:
    from hca_rllib.launching.preflight import Preflight

    with located(experiment.document):
        return Preflight(experiment, is_new)


def _train(
    claim: Claim, connect: Callable[[], None] | None, console: Console, is_command: bool
) -> int:
    experiment, on_tune = claim.experiment, _is_on_tune(claim.experiment)
    if connect:
        connect()
        demands = [resources.demand(trial.config) for trial in experiment.trials]
        if not on_tune:
            demands[0]["CPU"] -= 1  # this process, which is outside Ray's accounts
        resources.require(demands, "the cluster" if cluster_address() else "this machine")
        if on_tune and not claim.store.uri:
            resources.require_shared(claim.store.path)
    # After Ray has started, because it installs a SIGTERM handler of its own.
    with (
        catching_signals(is_command) as stop,
        showing(console, claim.standings, experiment.sweep.rank_by),
        suppress(Aborted),
    ):
        if on_tune:
            from hca_rllib.launching.sweep import run_on_tune

            run_on_tune(claim, lambda: bool(stop.number))
        else:
            _train_here(claim.store, claim.standings[0], stop, console)
    return stop.number


def _train_here(store: Store, standing: Standing, stop: StopRequest, console: Console) -> None:
    from hca_rllib.launching.trial_queue import MAX_RESTARTS, record_end
    from hca_rllib.rllib import HCA, HCAConfig
    from hca_rllib.rllib.config import Job
    from hca_rllib.rllib.remote import is_lost_process

    config = standing.trial.config
    job = Job(store.location, "", config, config["steps"])
    for restarts_left in reversed(range(MAX_RESTARTS + 1)):
        try:
            standing.status, stop.can_abort = "running", lambda: True
            algorithm = HCA(HCAConfig().update_from_dict({"job": job}))
            console.print(algorithm.layout, soft_wrap=True)
            reporter = algorithm.reporter
            stop.can_abort = reporter.can_abort
            while reporter.status == "running" and not stop.number:
                algorithm.train()
                standing.note(reporter.latest)
            algorithm.stop()
            standing.status = reporter.status
            return
        except Exception as error:
            if not is_lost_process(error):
                raise
            if not restarts_left:
                record_end(store, standing, "failed", describe_error(error))
                raise
            log.warning("The run lost a process, and restarts from its checkpoint.")


def _conclude(console: Console, claim: Claim, is_command: bool) -> None:
    store, standings = claim.store, claim.standings
    console.print(f"Curves: {store.tensorboard_command}", soft_wrap=True)
    if claim.experiment.is_sweep:
        console.print(sweep_table(standings, claim.experiment.sweep.rank_by))
    elif standings[0].status == "finished":
        row = standings[0].row
        scores = ", ".join(scores_of(row, "return", "success_rate", "eval/return"))
        facts = f" {row['env_steps']:,} steps in {row['seconds']:.1f} s: {scores}" if row else ""
        console.print(f"Finished{facts}.", soft_wrap=True)
    for standing in standings:
        if standing.row and isinstance(goals := standing.trial.config["stop_at"], Mapping):
            for name in goals.keys() - standing.row.keys():
                log.warning("stop_at names %r, which was never logged.", name)
    if failed := [standing for standing in standings if standing.status not in DONE]:
        causes = "".join(f"  {one.trial.name or 'run'}: {one.error}\n" for one in failed[:20])
        retry = (
            f"See {store.location}/{LOG_FILE}. The same command" if is_command else "The same call"
        )
        raise UserError(
            f"{len(failed)} of {len(standings)} trials failed:\n{causes}{retry} retries them."
        )
