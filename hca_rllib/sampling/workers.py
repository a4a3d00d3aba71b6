"""Env copies in worker processes, which write their observations to shared memory.

A small policy travels to the workers, which then play a whole fragment on their own. Any other
acts in the training process, and the workers take one step at a time.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from multiprocessing import Pipe
from typing import Any

import cloudpickle
import numpy as np

from hca_rllib.errors import UserError
from hca_rllib.sampling.groups import Ending, EnvGroup, FaultStreak
from hca_rllib.sampling.makers import EnvMaker
from hca_rllib.sampling.rollout import Actor, Rollout
from hca_rllib.sampling.spaces import Spaces
from hca_rllib.sampling.worker_main import shared_observations

# Not a fork, which would inherit torch's, Ray's and the env's locks without their threads, and not
# multiprocessing's spawn, which would run the user's script again.
_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from hca_rllib.sampling.worker_main import serve; serve(int(sys.argv[2]))"
)
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_CLOSE_SECONDS, _STDERR = 10, 2


class WorkerDied(UserError):
    """The process ended without an answer, as when a simulator crashes."""


class Worker:
    def __init__(self, *shared_files: int) -> None:
        self._connection, theirs = Pipe()
        path = json.dumps(list(map(str, sys.path)))
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, path, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,  # what an env prints must not spoil a command's own output
            pass_fds=[theirs.fileno(), *shared_files],
            env=os.environ | _ONE_THREAD,
            process_group=0,  # Ctrl-C is for the training process
        )
        theirs.close()
        self._unanswered = 0

    def ask(self, method: str, *arguments: Any) -> None:
        dumps = pickle.dumps if method in ("step", "rollout") else cloudpickle.dumps
        try:
            request = dumps((method, arguments))
        except Exception as error:
            raise UserError(f"The env cannot be sent to another process: {error}") from error
        self._unanswered += 1
        with suppress(OSError):  # `answer` reports it
            self._connection.send_bytes(request)

    def answer(self) -> Any:
        try:
            answer = self._connection.recv()
        except EOFError, OSError:
            self.close()
            code = self._process.returncode
            raise WorkerDied(f"The env's process ended with exit code {code}") from None
        self._unanswered -= 1
        if isinstance(answer, UserError):
            raise answer
        return answer

    def discard_answers(self) -> None:
        """Waits out requests that were abandoned, as when another worker's env was refused."""
        while self._unanswered:
            with suppress(UserError):
                self.answer()
            if self._connection.closed:
                return

    def hang_up(self) -> None:
        self._connection.close()

    def close(self) -> None:
        self.hang_up()
        try:  # a worker that owes an answer may be hanging
            self._process.wait(0.3 if self._unanswered else _CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class WorkerGroup(EnvGroup):
    """A worker that dies costs its rows their episodes, and is replaced."""

    def __init__(
        self, maker: EnvMaker, spaces: Spaces, rows: range, seed: int, workers: int
    ) -> None:
        super().__init__(maker.name, spaces, rows)
        self._maker, self._seed = maker, seed
        self._memory = tempfile.TemporaryFile()  # noqa: SIM115
        self.obs = shared_observations(self._memory.fileno(), self.obs)
        edges = [len(rows) * index // workers for index in range(workers + 1)]
        self._spans = [slice(*pair) for pair in pairwise(edges)]
        self._streaks = [FaultStreak(self.name) for _ in self._spans]
        self.workers = [Worker(self._memory.fileno()) for _ in self._spans]
        self._ages = [0] * workers  # the steps that each worker has lived

    def open(self) -> None:
        """Has every worker make its copies. `wait` then waits for that."""
        for index in range(len(self.workers)):
            self._ask_to_open(index)

    def wait(self) -> None:
        for worker in self.workers:
            worker.answer()

    def reset(self, seed: int) -> None:
        self._episode_seeds = np.random.default_rng([seed, self.rows.start])
        for worker in self.workers:
            worker.discard_answers()
            worker.ask("reset", seed)
        self.wait()

    def send(self, actions: np.ndarray) -> None:
        for worker, span in zip(self.workers, self._spans, strict=True):
            worker.ask("step", actions[span])

    def receive(self) -> tuple[list[float], list[Ending]]:
        rewards, endings = [], []
        for index, span in enumerate(self._spans):
            try:
                paid, ended = self.workers[index].answer()
            except WorkerDied as death:
                paid, ended = [0.0] * (span.stop - span.start), self._replace(index, death)
            self._note_progress(index, ended, 1)
            for ending in ended:
                ending.row += span.start
            rewards += paid
            endings += ended
        return rewards, endings

    def start_rollout(
        self, actor: Actor, noise: np.ndarray | None, steps: int
    ) -> Callable[[], Rollout]:
        """Sets the workers going, and gives the function that waits for their steps."""

        def ask(index: int) -> None:
            own = None if noise is None else noise[:, self._spans[index]]
            self.workers[index].ask("rollout", actor, own, steps)

        def collect(index: int) -> Rollout:
            lost: list[Ending] = []
            while True:
                try:
                    rollout: Rollout = self.workers[index].answer()
                except WorkerDied as death:
                    lost += self._replace(index, death)
                    ask(index)
                    continue
                self._note_progress(index, rollout.endings, steps)
                for ending in lost:
                    ending.row += self.rows.start + self._spans[index].start
                rollout.endings += lost
                return rollout

        for index in range(len(self.workers)):
            ask(index)
        return lambda: Rollout.of_rows([collect(index) for index in range(len(self.workers))])

    def close(self) -> None:
        for worker in self.workers:
            worker.hang_up()
        for worker in self.workers:
            worker.close()
        self._memory.close()

    def _ask_to_open(self, index: int) -> None:
        rows, memory = self.rows[self._spans[index]], self._memory.fileno()
        self.workers[index].ask(
            "open", self._maker, self.spaces, rows, self._seed, memory, self.rows
        )

    def _note_progress(self, index: int, endings: list[Ending], steps: int) -> None:
        self._ages[index] += steps
        if any(not ending.fault for ending in endings):
            self._streaks[index].length = 0

    def _replace(self, index: int, death: WorkerDied) -> list[Ending]:
        span = self._spans[index]
        fault = f"{death}, in copies {self.rows[span][0]} to {self.rows[span][-1]}"
        self._streaks[index].add(fault, self._ages[index])
        self._ages[index] = 0
        endings = [
            Ending(row - span.start, False, True, self._final(row), fault=fault)
            for row in range(span.start, span.stop)
        ]
        self.workers[index] = worker = Worker(self._memory.fileno())
        self._ask_to_open(index)
        worker.answer()
        worker.ask("reset", int(self._episode_seeds.integers(2**30)))
        worker.answer()
        return endings
