"""Calls to remote runners and learners. Frames pass between them by reference.

RLlib's own `foreach` calls would bring every result to the driver, turn a user's mistake into a
restart loop, and wait half an hour for a learner whose peer has failed.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from hca_rllib.errors import UserError
from hca_rllib.rllib.internals import runner_actors
from hca_rllib.rllib.learner import Rows
from hca_rllib.sampling.episodes import Episodes

logger = logging.getLogger(__name__)


@contextmanager
def plain_user_errors() -> Iterator[None]:
    """Strips the remote traceback from a message that is meant for the user."""
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise


def is_lost_process(error: BaseException) -> bool:
    # A learner that dies breaks the others' all-reduce, often before Ray has noticed its death.
    broken_link = r"(?s)gloo/transport|NCCL.*(remote|abort)"
    if isinstance(error, RayTaskError) and re.search(broken_link, str(error.cause)):
        return True
    return isinstance(error, RayActorError) or isinstance(error.__cause__, RayActorError)


def split_rows(fragments: Sequence[Any], rows_each: int, learners: int) -> list[list[Rows]]:
    """Each learner's rows: consecutive, whole, and as near to equal in number as can be."""
    total = len(fragments) * rows_each
    shards = []
    for learner in range(learners):
        start, stop = total * learner // learners, total * (learner + 1) // learners
        shards.append(
            [
                Rows(
                    fragments[first // rows_each],
                    max(0, start - first),
                    min(rows_each, stop - first),
                )
                for first in range(start - start % rows_each, stop, rows_each)
            ]
        )
    return shards


def all_or_first_error(calls: list[ray.ObjectRef]) -> list[Any]:
    pending = calls
    while pending:
        finished, pending = ray.wait(pending)
        ray.get(finished)
    return ray.get(calls) if calls else []


class RemoteSampling:
    """One request to every healthy runner. The results are the driver's, so outlive a runner."""

    def __init__(self, group: Any, steps: int, env_steps: int, weights: ray.ObjectRef) -> None:
        self.steps = steps
        self.error: Exception | None = None
        self._manager = runner_actors(group)
        self._runners = self._manager.actors()
        self._calls = {
            index: self._runners[index]
            .collect.options(num_returns=2)
            .remote(steps, env_steps, weights)
            for index in self._manager.healthy_actor_ids()
        }

    def results(self, config: Any) -> list[tuple[ray.ObjectRef, Episodes]]:
        """What the runners delivered. RLlib brings back those that failed."""
        summaries = [summary for _, summary in self._calls.values()]
        ready, _ = ray.wait(summaries, num_returns=len(summaries), timeout=config.sample_timeout_s)
        results = []
        for index, (fragment, summary) in self._calls.items():
            try:
                if summary not in ready:
                    ray.kill(self._runners[index], no_restart=False)
                    raise TimeoutError(f"no answer in sample_timeout_s={config.sample_timeout_s}")
                with plain_user_errors():
                    results.append((fragment, ray.get(summary)))
            except (RayError, TimeoutError) as error:
                if not (config.restart_failed_env_runners or config.ignore_env_runner_failures):
                    raise
                logger.warning("Env runner %d failed: %s", index, error)
                self._manager.set_actor_state(index, healthy=False)
                self.error = error
        return results
