"""Where an algorithm's rows go: its own memory, the run folder and the trackers."""

import logging
import math
import os
import secrets
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from logging.handlers import BufferingHandler
from numbers import Real
from typing import Any

from hca_rllib.errors import describe_error
from hca_rllib.experiments.checkpoints import Checkpoint
from hca_rllib.experiments.recorder import Recorder
from hca_rllib.experiments.storage import Store
from hca_rllib.optimization.threads import one_thread
from hca_rllib.rllib.config import Job
from hca_rllib.rllib.remote import is_lost_process
from hca_rllib.rllib.trackers import Tracker, open_trackers

log = logging.getLogger(__name__)

MOST_ROWS = 2000
Row = dict[str, float]


class Reporter:
    """Only a `job` has a run folder. Any algorithm keeps a thinned curve for its checkpoints."""

    def __init__(self, job: Job | None, keeps_warnings: bool) -> None:
        self._job = job
        self._recorder: Recorder | None = None
        self._trackers: list[Tracker] = []
        self._undo = ExitStack()
        self._is_intact = True
        self._faults = 0
        self._warnings = BufferingHandler(capacity=1000)
        self._warnings.addFilter(lambda record: record.levelno == logging.WARNING)
        if job and keeps_warnings:
            logging.getLogger("hca_rllib").addHandler(self._warnings)
            self._undo.callback(logging.getLogger("hca_rllib").removeHandler, self._warnings)
        self.rows: list[Row] = []
        self.latest: Row = {}
        self.status: Any = "running"
        self.error: BaseException | None = None
        self._is_playing = False

    def can_abort(self) -> bool:
        """Whether an exception from a signal handler would lose nothing that was learned."""
        return self._is_playing

    def open(self) -> Checkpoint | None:
        """Takes the run folder, and gives the checkpoint to resume from."""
        if not (job := self._job):
            return None
        store = Store.at(job.location, job.name, known=True)
        self._recorder = Recorder(store, job.settings["checkpoint_every_s"])
        return self._recorder.resumed()

    def begin(self, algorithm: Any, resumed: Checkpoint | None) -> None:
        self._algorithm = algorithm
        name, identity = algorithm.trial_name, secrets.token_hex(8)
        if self._job and self._recorder:
            self._recorder.begin(resumed, algorithm.spaces_record, algorithm.get_tensors)
            self.latest = dict(self._recorder.row)
            self.rows = _thinned(self._recorder.run.progress())
            name, identity = self._recorder.run.name, self._recorder.run.id
            self._limit_threads(algorithm.get_module().agent)
        self._trackers = open_trackers(algorithm.config.to_settings(), name, identity)

    def _limit_threads(self, agent: Any) -> None:
        """Small networks gain little from threads, whose number would change the rounding."""
        if "OMP_NUM_THREADS" not in os.environ and not agent.has_large_images:
            self._undo.enter_context(one_thread())

    def add(self, env_steps: int, seconds: float, scalars: Mapping[str, Any]) -> None:
        """`seconds` is this batch's time."""
        seconds += self.rows[-1]["seconds"] if self.rows else self.latest.get("seconds", 0)
        row: Row = {"env_steps": env_steps, "seconds": round(seconds, 4)}
        row |= {k: float(v) for k, v in scalars.items() if isinstance(v, Real) and math.isfinite(v)}
        self.rows.append(row)
        self.rows = _thinned(self.rows)
        self.latest = self.latest | row
        for listener in filter(None, [self._recorder, *self._trackers]):
            listener.add(row)

    def go_back_to(self, env_steps: int) -> None:
        self.rows = _thinned([row for row in self.rows if row["env_steps"] <= env_steps])

    def offer_best(self, score: float, scored_by: str) -> None:
        if self._recorder:
            algorithm = self._algorithm
            self._recorder.offer_best(score, scored_by, algorithm.env_steps, algorithm.get_models)

    def note_faults(self, faults: Sequence[str]) -> None:
        for fault in faults:
            self._faults += 1
            if self._faults.bit_count() == 1:  # the first, second, fourth and so on
                log.warning("Env fault %d cost one episode: %s", self._faults, fault)

    @contextmanager
    def abortable(self) -> Iterator[None]:
        self._is_playing = True
        try:
            yield
        finally:
            self._is_playing = False

    @contextmanager
    def waiting_for_envs(self) -> Iterator[None]:
        watched = self._recorder.waiting_for_envs() if self._recorder else nullcontext()
        with watched, self.abortable():
            yield

    @contextmanager
    def updating(self) -> Iterator[None]:
        self._is_intact = False
        yield
        self._is_intact = True

    def close(self, status: Any, error: BaseException | None = None) -> None:
        """A second call changes nothing, unless it brings the first error."""
        if isinstance(error, Exception) and not self.error:
            self.status, self.error = "failed", error
        elif self.status == "running":
            self.status = status
        recorder, self._recorder = self._recorder, None
        with self._undo:
            while self._trackers:
                self._undo.callback(self._trackers.pop().close, self.status == "failed")
            if recorder and self.error and is_lost_process(self.error):
                recorder.close("interrupted", save=False)  # whoever started it will restart it
            elif recorder:
                cause = describe_error(self.error) if self.error else None
                recorder.close(self.status, cause, save=self._is_intact)

    def summary(self) -> dict[str, Any]:
        """What a sweep's driver needs to know."""
        warnings = [record.getMessage() for record in self._warnings.buffer]
        self._warnings.flush()
        summary = {"status": self.status, "row": dict(self.latest), "warnings": warnings}
        if self.error:
            traceback.print_exception(self.error)
            summary |= {"error": describe_error(self.error), "lost": is_lost_process(self.error)}
        return summary | {"done": self.status != "running"}


def _thinned(rows: list[Row]) -> list[Row]:
    """At most MOST_ROWS rows, evenly spread over the steps. The last one stays."""
    if len(rows) <= MOST_ROWS:
        return rows
    stride = 2 * rows[-1]["env_steps"] / MOST_ROWS
    merged: dict[float, Row] = {}
    for row in rows:  # merged, so that rare scalars such as an evaluation's are kept
        merged.setdefault(row["env_steps"] // stride, {}).update(row)
    return list(merged.values())
