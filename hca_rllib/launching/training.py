"""One run in progress: trains, logs and saves, beginning from its latest intact checkpoint."""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

import torch
from ray.exceptions import RayActorError

from hca_rllib.errors import UserError
from hca_rllib.experiments.checkpoints import (
    checkpoint_paths,
    load_checkpoint,
    save_checkpoint,
    set_aside_after,
)
from hca_rllib.experiments.files import write_json
from hca_rllib.experiments.locks import locked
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
from hca_rllib.launching.resources import not_shared
from hca_rllib.networks.agent import Agent
from hca_rllib.rllib import HCAConfig
from hca_rllib.sampling.space_json import spaces_to_json

log = logging.getLogger(__name__)

MAX_RESTARTS = 5
# A trial that restarts may have to wait for its lost predecessor to let go of the folder.
LOCK_WAIT_S = 60


def algorithm_config(config: Mapping[str, Any]) -> HCAConfig:
    ours = ("steps", "checkpoint_every_s")
    return HCAConfig().update_from_dict({k: v for k, v in config.items() if k not in ours})


class Training:
    """Call `advance` any number of times, then `close`. After an error it has closed itself."""

    def __init__(self, store: Store, config: Mapping[str, Any]) -> None:
        self._store = store
        self._config = config
        self._held = ExitStack()
        self._algorithm: Any = None
        self._restarts = 0
        self.row: dict[str, float] = {"env_steps": 0, "seconds": 0.0}
        store.pull()
        if not (store.path / RUN_FILE).exists():
            raise not_shared(store.location, "the node of this trial")
        self.run = open_run(store.path)
        self._held.enter_context(locked(store.path / LOCK_FILE, LOCK_WAIT_S))

    @property
    def env_steps(self) -> int:
        return int(self.row["env_steps"])

    def advance(self, until: int, should_return: Callable[[], bool]) -> None:
        """Train up to `until` env steps, asking `should_return` after each iteration."""
        try:
            while not self._train(until, should_return):
                self._restarts += 1
        except Exception as error:
            with suppress(UserError):  # the disk may be the cause
                self._set_status("failed", describe(error))
            self._release()
            raise

    def close(self, status: Status) -> None:
        try:
            if self._algorithm is not None and self.env_steps > self._saved_steps:
                self._save()
            self._set_status(status)
        finally:
            self._release()

    def _train(self, until: int, should_return: Callable[[], bool]) -> bool:
        """False if an actor was lost, in which case the next call starts from the checkpoint."""
        try:
            if self._algorithm is None:
                self._start()
            while self.env_steps < until:
                self._iterate()
                if should_return():
                    break
        except Exception as error:
            lost = isinstance(error, RayActorError) or isinstance(error.__cause__, RayActorError)
            if not lost or self._restarts >= MAX_RESTARTS:
                raise
            log.warning("%s lost a process, and restarts from its checkpoint.", self.run.name)
            self._stop_algorithm()
            return False
        return True

    def _start(self) -> None:
        self._set_status("running")
        checkpoint = load_checkpoint(self.run.checkpoint_folder)
        self._algorithm = algorithm_config(self._config).build_algo()
        module = self._algorithm.get_module()
        _limit_threads(module.agent)
        if checkpoint:
            self._algorithm.set_tensors(checkpoint.tensors)
        write_json(self.run.path / SPACES_FILE, spaces_to_json(module.spaces))
        self._store.push([self.run.path / SPACES_FILE])
        self._saved_steps = checkpoint.env_steps if checkpoint else 0
        set_aside_after(self.run.checkpoint_folder, checkpoint)
        kept = [row for row in self.run.progress() if row["env_steps"] <= self._saved_steps]
        self._log = ProgressLog(self.run.path, kept)
        self.row = {
            **(kept[-1] if kept else {}),
            "env_steps": self._saved_steps,
            "seconds": checkpoint.seconds if checkpoint else 0.0,
        }
        self._saved_at = time.monotonic()
        self._clock_zero = self._saved_at - self.row["seconds"]

    def _iterate(self) -> None:
        result = self._algorithm.train()
        row = {"env_steps": result["timesteps_total"]}
        row |= {"seconds": round(time.monotonic() - self._clock_zero, 3), **result["hca"]}
        row = {name: value for name, value in row.items() if math.isfinite(value)}
        self._log.append(row)
        self.row |= row
        if time.monotonic() - self._saved_at >= self._config["checkpoint_every_s"]:
            self._save()

    def _save(self) -> None:
        folder = self.run.checkpoint_folder
        self._log.sync()
        tensors = self._algorithm.get_tensors()
        save_checkpoint(
            folder, tensors, self.env_steps, self.row["seconds"], self.row.get("return")
        )
        self._store.push([*self._log.paths, checkpoint_paths(folder)[-1]])
        self._store.delete_missing("step-*.safetensors", "events.out.tfevents.*")
        self._saved_steps, self._saved_at = self.env_steps, time.monotonic()

    def _set_status(self, status: Status, error: str | None = None) -> None:
        self.run.set_status(status, error)
        self._store.push([self.run.path / STATUS_FILE])

    def _stop_algorithm(self) -> None:
        algorithm, self._algorithm = self._algorithm, None
        if algorithm is not None:
            with suppress(RayActorError):
                algorithm.stop()

    def _release(self) -> None:
        with self._held:
            self._stop_algorithm()
            self._store.discard_copy()


def _limit_threads(agent: Agent) -> None:
    """Small networks gain nothing from threads, which on a busy machine wait for each other."""
    if "OMP_NUM_THREADS" not in os.environ and not agent.spec.image_shapes:
        torch.set_num_threads(1)


def describe(error: BaseException) -> str:
    cause = getattr(error, "cause", None) or error  # Ray wraps an actor's error
    return str(cause) if isinstance(cause, UserError) else f"{type(cause).__name__}: {cause}"
