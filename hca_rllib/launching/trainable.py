"""One trial of a sweep, as Tune runs it in an actor."""

from __future__ import annotations

import logging
import time
import traceback
from logging.handlers import BufferingHandler
from typing import Any

from ray import tune

from hca_rllib.experiments.run_folder import Status
from hca_rllib.experiments.storage import Store
from hca_rllib.launching.training import Training, algorithm_config, describe
from hca_rllib.rllib import HCA

REPORT_EVERY_S = 1.0


class TrialActor(tune.Trainable):
    """Its state is the run folder, so Tune's own checkpoints, which are pickles, are not used.

    Tune does not tell an actor that waits for reuse that its trial has ended or paused. So the
    actor closes its run wherever that may happen, and the next step opens it again.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        return HCA.default_resource_request(algorithm_config(config["job"].config))

    def setup(self, config: dict[str, Any]) -> None:
        self._training: Training | None = None
        self._warnings = BufferingHandler(capacity=1000)
        self._warnings.addFilter(lambda record: record.levelno == logging.WARNING)
        logging.getLogger("hca_rllib").addHandler(self._warnings)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        return True

    def step(self) -> dict[str, Any]:
        try:
            report = self._advance()
        except Exception as error:
            # Tune retries only trials that it lost. An error in the code would happen again.
            traceback.print_exc()
            self._training = None
            report = {"status": "failed", "error": describe(error)}
        report["warnings"] = [record.getMessage() for record in self._warnings.buffer]
        self._warnings.flush()
        return report | {"done": report["status"] in ("finished", "failed")}

    def cleanup(self) -> None:
        self._close("interrupted")

    def _advance(self) -> dict[str, Any]:
        job = self.config["job"]
        if self._training is None:
            self._training = Training(Store.at(job.location, job.name), job.config)
            self._training.advance(0, lambda: True)
        training, steps = self._training, job.config["steps"]
        until = next((rung for rung in job.rungs if rung > training.env_steps), steps)
        deadline = time.monotonic() + REPORT_EVERY_S
        training.advance(until, lambda: time.monotonic() > deadline)
        status: Status = "running"
        if training.env_steps >= until:
            status = "finished" if training.env_steps >= steps else "pending"
            self._close(status)
        return {"status": status, "row": dict(training.row)}

    def _close(self, status: Status) -> None:
        training, self._training = self._training, None
        if training:
            training.close(status)
