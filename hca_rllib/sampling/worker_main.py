"""What an env worker runs. It imports neither torch nor Ray, unless the env does."""

import os
import pickle
import signal
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from hca_rllib.errors import UserError
from hca_rllib.sampling.copies import Copies
from hca_rllib.sampling.makers import EnvMaker
from hca_rllib.sampling.probe import Probe, probe, shared_values
from hca_rllib.sampling.randomness import GlobalGenerators
from hca_rllib.sampling.rollout import Actor, Rollout, play
from hca_rllib.sampling.spaces import Packed, Spaces


def shared_observations(descriptor: int, like: Packed) -> Packed:
    """Arrays shaped as `like`, in a file that every process maps into its memory."""
    arrays, offset = {}, 0
    with open(descriptor, "r+b", closefd=False) as file:
        for key, part in like.items():
            arrays[key] = np.asarray(np.memmap(file, part.dtype, "r+", offset, part.shape))
            offset += -(-part.nbytes // 64) * 64
    return arrays


class _Service:
    """Each method is a request that the training process can make."""

    copies: Copies | None = None

    def shared_values(self, env_class: type) -> dict[str, str]:
        return shared_values(env_class)

    def probe(self, maker: EnvMaker, seed: int) -> Probe:
        return probe(maker, seed)

    def open(
        self, maker: EnvMaker, spaces: Spaces, rows: range, seed: int, memory: int, whole: range
    ) -> None:
        self.copies = Copies.open(maker, spaces, rows, seed)
        shared = shared_observations(memory, spaces.empty(len(whole)))
        own = slice(rows.start - whole.start, rows.stop - whole.start)
        self.copies.use_memory({key: part[own] for key, part in shared.items()})

    def reset(self, seed: int) -> None:
        assert self.copies
        self.copies.reset(seed)
        GlobalGenerators(seed, self.copies.rows.start).__enter__()  # for single steps, for good

    def step(self, actions: np.ndarray) -> Any:
        assert self.copies
        self.copies.send(actions)
        return self.copies.receive()

    def rollout(self, actor: Actor, noise: np.ndarray | None, steps: int) -> Rollout:
        assert self.copies
        no_state = np.zeros((len(self.copies.rows), 0), np.float32)
        return play([self.copies], [actor], no_state, noise, steps)


def serve(descriptor: int) -> None:
    """Answers requests until the training process hangs up."""
    # A scheduler signals every process, and the training process wants to finish its batch.
    for name in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1:
        signal.signal(name, lambda *_: None)
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    connection, service = Connection(descriptor), _Service()
    try:
        while True:
            request = connection.recv_bytes()
            try:
                method, arguments = pickle.loads(request)
                answer = getattr(service, method)(*arguments)
            except Exception as error:
                answer = UserError(str(error) if isinstance(error, UserError) else repr(error))
            connection.send_bytes(cloudpickle.dumps(answer))
    except EOFError, ConnectionError:
        if service.copies:
            service.copies.close()


def _exit_with_parent(parent: int) -> None:
    """An env that hangs would never notice that nobody is waiting any more."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
