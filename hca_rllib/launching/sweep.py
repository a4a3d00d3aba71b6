"""Runs an experiment's trials on Tune, from the driver's side."""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from hca_rllib.launching.embedded_ray import environment
from hca_rllib.launching.resources import cluster_can_grow
from hca_rllib.launching.resuming import Claim
from hca_rllib.launching.trial_queue import TrialQueue
from hca_rllib.rllib import HCA
from hca_rllib.rllib.internals import trial_actor

log = logging.getLogger(__name__)

SAVE_ON_EXIT_S = 120


class _Interrupted(Exception):
    pass


def run_on_tune(claim: Claim, interrupted: Callable[[], bool]) -> None:
    """Trains every trial that is not done, and keeps the claim's standings up to date."""
    queue = TrialQueue(claim)
    # Enough to start all actors at once. A searcher draws only what can soon begin.
    waiting = max(int(ray.cluster_resources().get("CPU", 1)), 1)
    if claim.experiment.sweep.searcher != "random":
        waiting = 1
    elif cluster_can_grow():
        waiting = max(waiting, 200)
    variables = {
        "RAY_AIR_NEW_OUTPUT": "0",  # it prints a banner at any verbosity
        "RAY_CHDIR_TO_TRIAL_DIR": "0",  # users' envs may open files by relative paths
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
        "TUNE_MAX_PENDING_TRIALS_PG": str(waiting),
        "TUNE_RESULT_BUFFER_LENGTH": "1000",  # makes Tune call `train_buffered`
    }
    with (
        environment(variables),
        _only_errors_from("ray.tune"),  # it misses the files that we told it not to write
        tempfile.TemporaryDirectory(prefix="hca-tune-") as scratch,
        suppress(_Interrupted),
    ):
        tune.run(
            HCA,
            search_alg=_FromQueue(queue),
            num_samples=sys.maxsize,
            callbacks=[_Follower(queue, claim, interrupted)],
            reuse_actors=True,
            raise_on_failed_trial=False,
            storage_path=scratch,
            trial_name_creator=lambda trial: trial.trial_id,
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )


@contextmanager
def _only_errors_from(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


class _FromQueue(Searcher):
    def __init__(self, queue: TrialQueue) -> None:
        super().__init__()
        self._queue = queue

    def suggest(self, trial_id: str) -> Any:
        if job := self._queue.next_job():
            return {"job": job}
        return Searcher.FINISHED if self._queue.is_empty else None

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        """The follower has told the queue."""


class _Follower(tune.Callback):
    def __init__(self, queue: TrialQueue, claim: Claim, interrupted: Callable[[], bool]) -> None:
        self._queue, self._claim, self._interrupted = queue, claim, interrupted

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if not self._interrupted():
            return
        # Tune itself would give a slow batch only a few seconds to end. A stalled run saves itself.
        running = [each for each in self._claim.standings if each.status == "running"]
        patience = max((each.stall_limit_s + 5 for each in running), default=0)
        saves = [trial_actor(one).cleanup.remote() for one in trials if one.status == "RUNNING"]
        ray.wait(saves, num_returns=len(saves), timeout=min(patience, SAVE_ON_EXIT_S))
        raise _Interrupted

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._queue.note_start(trial.config["job"].name)

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        for warning in result["warnings"]:
            log.warning("%s", warning)
        self._queue.note_result(trial.config["job"].name, result)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        """A trial reports its own errors as results, so this is the loss of its process."""
        self._queue.note_loss(trial.config["job"].name, str(trial.get_error()))
