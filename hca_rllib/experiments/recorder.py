"""Keeps a run's folder up to date while it trains: rows, checkpoints, the best policy, status."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hca_rllib.errors import UserError
from hca_rllib.experiments.checkpoints import (
    BEST_FILE,
    Checkpoint,
    checkpoint_paths,
    save_checkpoint,
    set_aside_after,
    write_checkpoint,
)
from hca_rllib.experiments.files import write_json
from hca_rllib.experiments.locks import locked
from hca_rllib.experiments.periodic import every
from hca_rllib.experiments.progress_log import ProgressLog
from hca_rllib.experiments.run_folder import (
    LOCK_FILE,
    RUN_FILE,
    SPACES_FILE,
    STATUS_FILE,
    Status,
    open_run,
)
from hca_rllib.experiments.storage import Store

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

# A trial that restarts may have to wait for its lost predecessor to let go of the folder.
LOCK_WAIT_S = 60
SHORTEST_STALL_S = 10.0

Tensors = dict[str, "Tensor"]


def stall_after_s(batch_s: float) -> float:
    """How long without a new batch counts as a stall, given how long the last batch took."""
    return max(SHORTEST_STALL_S, 5 * batch_s)


def not_shared(location: str, where: str) -> UserError:
    return UserError(
        f"{location} cannot be seen from {where}. On several nodes, --out must be a folder "
        "that they all share, or a storage URI such as s3://bucket/name."
    )


class Recorder:
    """Holds the folder until `close`. Call `begin` once the state of `resumed` has been loaded."""

    def __init__(self, store: Store, save_every_s: float) -> None:
        self._store, self._save_every_s = store, save_every_s
        store.pull()
        if not (store.path / RUN_FILE).exists():
            raise not_shared(store.location, "the node of this trial")
        self.run = open_run(store.path)
        self._folder = self.run.checkpoint_folder
        self._held = ExitStack()
        self._held.callback(store.discard_copy)
        self._held.enter_context(locked(store.path / LOCK_FILE, LOCK_WAIT_S))
        self._log: ProgressLog | None = None
        self._best: Checkpoint | None = None
        self._unsaved_best: Checkpoint | None = None
        self._waiting_since: float | None = None
        self._last_wait_s = SHORTEST_STALL_S  # a guess, for the first batch
        self._saving = threading.Lock()
        self.row: dict[str, float] = {"env_steps": 0, "seconds": 0.0}  # each scalar's latest value

    def resumed(self) -> Checkpoint | None:
        return self.run.checkpoint() if checkpoint_paths(self._folder) else None

    def begin(
        self, resumed: Checkpoint | None, spaces: Any, get_tensors: Callable[[], Tensors]
    ) -> None:
        """Cuts the record back to `resumed`. `spaces` is their JSON."""
        self._get_tensors = get_tensors
        self._set_status("running")
        write_json(self.run.path / SPACES_FILE, spaces)
        self._store.push([self.run.path / SPACES_FILE])
        set_aside_after(self._folder, resumed)
        self._saved_steps = resumed.env_steps if resumed else 0
        kept = [row for row in self.run.progress() if row["env_steps"] <= self._saved_steps]
        self._log = ProgressLog(self.run.path, kept)
        if resumed:
            self.row = {name: value for row in kept for name, value in row.items()}
            self.row |= {"env_steps": resumed.env_steps, "seconds": resumed.seconds}
            best = self.run.checkpoint("best")
            if best.path.name == BEST_FILE:
                self._best = best
            elif best.mean_return is not None:  # format 1 kept it among the others
                self._best = self._unsaved_best = replace(best, path=self._folder / BEST_FILE)
        self._saved_at = time.monotonic()
        self._held.enter_context(every(SHORTEST_STALL_S / 10, self._save_if_stalled))

    def add(self, row: Mapping[str, float]) -> None:
        assert self._log
        self._log.append(row)
        self.row |= row
        if time.monotonic() - self._saved_at >= self._save_every_s:
            self._save()

    def offer_best(
        self, score: float, scored_by: str, env_steps: int, get_policy: Callable[[], Tensors]
    ) -> None:
        """Keeps the present policy in memory if `score` is the best. It is written at each save."""
        best = self._best
        if best and best.scored_by == scored_by and score < (best.mean_return or 0):
            return
        path, seconds = self._folder / BEST_FILE, self.row["seconds"]
        best = Checkpoint(path, env_steps, seconds, score, get_policy(), scored_by)
        self._best = self._unsaved_best = best

    @contextmanager
    def waiting_for_envs(self) -> Iterator[None]:
        """No learned state changes in this context, so another thread can save it."""
        self._waiting_since = started = time.monotonic()
        try:
            yield
        finally:
            with self._saving:
                self._waiting_since, self._last_wait_s = None, time.monotonic() - started

    def close(self, status: Status, error: str | None = None, save: bool = True) -> None:
        """Without `save` the learned state is left out, since a failed update may spoil it."""
        with self._held:
            if status == "failed":
                with suppress(Exception):  # the cause of the failure may stop this too
                    self._save(state=save)
                with suppress(UserError):
                    self._set_status(status, error)
            else:
                self._save(state=save)
                self._set_status(status)

    def _save_if_stalled(self) -> None:
        with self._saving, suppress(UserError):  # the next ordinary save reports a full disk
            since = self._waiting_since
            if since and time.monotonic() - since > stall_after_s(self._last_wait_s):
                self._waiting_since = None
                self._save()
                log.warning(
                    "%s has waited %.0f s for its env, at step %s. It is saved, so it is safe to "
                    "stop it.",
                    *(self.run.name, time.monotonic() - since, f"{self.row['env_steps']:,}"),
                )

    def _save(self, state: bool = True) -> None:
        if not self._log:
            return
        self._log.sync()
        written = []
        if self._unsaved_best:
            write_checkpoint(self._unsaved_best)
            written.append(self._unsaved_best.path)
        self._unsaved_best = None
        if state and self.row["env_steps"] > self._saved_steps:
            tensors = self._get_tensors()
            self._saved_steps = int(tensors["progress.env_steps"])
            facts = self._saved_steps, self.row["seconds"], self.row.get("return")
            written.append(save_checkpoint(self._folder, tensors, *facts))
        self._store.push([*self._log.paths, *written])
        self._store.delete_missing("step-*.safetensors", "events.out.tfevents.*")
        self._saved_at = time.monotonic()

    def _set_status(self, status: Status, error: str | None = None) -> None:
        self.run.set_status(status, error)
        self._store.push([self.run.path / STATUS_FILE])
