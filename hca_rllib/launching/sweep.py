"""Runs an experiment's trials on Tune, from the driver's side."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import BasicVariantGenerator

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.experiment import Experiment
from hca_rllib.experiments.files import read_json, write_json
from hca_rllib.experiments.run_folder import STATUS_FILE, Status, open_run
from hca_rllib.experiments.storage import Store
from hca_rllib.launching.asha import Halving
from hca_rllib.launching.trainable import TrialActor
from hca_rllib.launching.training import MAX_RESTARTS
from hca_rllib.terminal.standings import DONE, Standing

log = logging.getLogger(__name__)

ASHA_FILE = "asha.json"
SAVE_ON_EXIT_S = 120


@dataclass(frozen=True)
class Job:
    """One object, so that Tune does not look for search spaces in a user's `env_config`."""

    location: str
    name: str
    config: dict[str, Any]
    rungs: list[int]


class _Interrupted(Exception):
    pass


def run_on_tune(
    experiment: Experiment,
    store: Store,
    standings: Sequence[Standing],
    interrupted: Callable[[], bool],
) -> None:
    """Trains every trial that is not done, and keeps `standings` up to date."""
    asha = experiment.sweep.asha
    jobs = []
    for trial in (standing.trial for standing in standings if standing.status not in DONE):
        # A trial takes a GPU only when it asks: one each would leave most CPUs idle.
        config = trial.config | {"num_gpus_per_learner": trial.config["num_gpus_per_learner"] or 0}
        jobs.append(
            Job(store.location, trial.name, config, asha.rungs(config["steps"]) if asha else [])
        )
    os.environ.update(
        RAY_CHDIR_TO_TRIAL_DIR="0",  # users' envs may open files by relative paths
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",
        TUNE_GLOBAL_CHECKPOINT_S="1000000",
    )
    follower = _Follower(store, standings, interrupted)
    with tempfile.TemporaryDirectory(prefix="hca-tune-") as scratch, suppress(_Interrupted):
        tune.run(
            TrialActor,
            # As a grid, the whole list would be copied for each trial.
            config={"job": None},
            search_alg=BasicVariantGenerator([{"job": job} for job in jobs]),
            num_samples=len(jobs),
            scheduler=_SeedMeanASHA(experiment, store, follower) if asha else None,
            callbacks=[follower],
            reuse_actors=True,
            max_failures=MAX_RESTARTS,
            raise_on_failed_trial=False,
            storage_path=scratch,
            trial_name_creator=lambda trial: trial.trial_id,
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )


def _name(trial: Any) -> str:
    return trial.config["job"].name


class _Follower(tune.Callback):
    def __init__(
        self, store: Store, standings: Sequence[Standing], interrupted: Callable[[], bool]
    ) -> None:
        self._store = store
        self.standings = {standing.trial.name: standing for standing in standings}
        self._interrupted = interrupted

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if not self._interrupted():
            return
        # Tune itself would give a slow iteration only a few seconds to end.
        running = [trial for trial in trials if trial.status == "RUNNING"]
        saves = [trial.temporary_state.ray_actor.cleanup.remote() for trial in running]
        ray.wait(saves, num_returns=len(saves), timeout=SAVE_ON_EXIT_S)
        raise _Interrupted

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.standings[_name(trial)].status = "running"

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        standing = self.standings[_name(trial)]
        standing.row = result.get("row", standing.row)
        for warning in result["warnings"]:
            log.warning("%s", warning)
        if result["status"] == "failed":
            self.settle(trial, "failed", result["error"])
        elif standing.status != "stopped":
            standing.status = result["status"]

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        log.warning("%s lost its process or node, and restarts from its checkpoint.", _name(trial))
        self.standings[_name(trial)].status = "pending"

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.settle(trial, "failed", f"Its process or node was lost {MAX_RESTARTS + 1} times.")

    def settle(self, trial: Any, status: Status, error: str | None = None) -> None:
        """Record an end that the trial's own process did not, or could not."""
        standing = self.standings[_name(trial)]
        standing.status, standing.error = status, error
        run = open_run(self._store.path / _name(trial))
        with suppress(UserError):  # the trials report a full disk themselves
            run.set_status(status, error)
            self._store.push([run.path / STATUS_FILE])


class _SeedMeanASHA(FIFOScheduler):
    """A trial pauses at each rung until the other seeds of its setting are there too."""

    def __init__(self, experiment: Experiment, store: Store, follower: _Follower) -> None:
        super().__init__()
        assert experiment.sweep.asha
        self._store, self._follower = store, follower
        self._rank_by = experiment.sweep.rank_by
        self._path = store.path / ASHA_FILE
        state = read_json(self._path) if self._path.exists() else None
        self._halving = Halving(experiment.trials, experiment.sweep.asha.reduction_factor, state)
        self._reached: dict[str, list[int]] = {}
        for name, standing in follower.standings.items():
            if standing.status in DONE:
                self._halving.withdraw(name)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if result["status"] != "pending":
            return self.CONTINUE
        rungs = [rung for rung in trial.config["job"].rungs if rung <= result["row/env_steps"]]
        self._reached[_name(trial)] = rungs
        for rung in rungs:
            self._halving.record(_name(trial), rung, result.get(f"row/{self._rank_by}"))
        verdict = self._verdict(trial)
        with suppress(UserError):  # as in `settle`
            write_json(self._path, self._halving.state)
            self._store.push([self._path])
        if verdict == "stop":
            self._follower.settle(trial, "stopped")
            return self.STOP
        if verdict == "wait":
            tune_controller.pause_trial(trial, should_checkpoint=False)
            return self.NOOP
        return self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        self._halving.withdraw(_name(trial))

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        if not trial.should_recover():
            self._halving.withdraw(_name(trial))

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        trials = tune_controller.get_trials()
        for trial in trials:
            if trial.status == "PAUSED" and (verdict := self._verdict(trial)) != "wait":
                if verdict == "continue":
                    return trial
                self._follower.settle(trial, "stopped")
                tune_controller.stop_trial(trial)
        return next((trial for trial in trials if trial.status == "PENDING"), None)

    def _verdict(self, trial: Any) -> str:
        for rung in self._reached[_name(trial)]:
            if (verdict := self._halving.verdict(_name(trial), rung)) != "continue":
                return verdict
        return "continue"
