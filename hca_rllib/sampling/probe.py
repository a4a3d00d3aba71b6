"""Plays a few steps of one throwaway copy, to learn its spaces, its mask and its cost."""

import sys
import time
import zlib
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from hca_rllib.errors import UserError
from hca_rllib.sampling.copies import Copies, Copy, mask_method
from hca_rllib.sampling.groups import EnvGroup
from hca_rllib.sampling.makers import EnvMaker, is_vector_env
from hca_rllib.sampling.spaces import MASK_KEY, Spaces
from hca_rllib.sampling.vector import VectorGroup, vector_mask_method

_STEPS, _LONGEST_SECONDS = 24, 0.5


@dataclass(frozen=True)
class Probe:
    spaces: Spaces
    is_vector: bool
    step_seconds: float  # of the quickest step, since the first ones run on cold caches
    trace: tuple[int, ...]  # a checksum for each step, to tell whether two copies play alike
    env_class: type


def probe(maker: EnvMaker, seed: int = 0, num_envs: int = 1) -> Probe:
    copy = Copy(maker, 0, seed, num_envs)
    env, adapt = copy.made, maker.settings.adapt_spaces
    seconds: list[float] = []
    env_class = type(getattr(env, "unwrapped", env))
    with closing(env):
        if is_vector := is_vector_env(env):
            pair = env.single_observation_space, env.single_action_space
            has_mask = bool(vector_mask_method(env)) or MASK_KEY in _first_info(env, maker.name)
            spaces = Spaces(*pair, has_mask, adapt)
            group: EnvGroup = VectorGroup(env, lambda: env, maker.settings, spaces)
        else:
            # Read with a mask at first, since one may turn up in any step's info.
            pair = env.observation_space, env.action_space
            has_mask = mask_method(env) is not None
            group = Copies(maker, Spaces(*pair, True, adapt), [copy])
            copy.env = _Timed(copy.env, seconds)
        trace = _play(group, seed, seconds)
        if isinstance(group, Copies):
            spaces = Spaces(*pair, has_mask or group.has_seen_mask, adapt)
            if copy.made is not env:
                group.close()
    return Probe(spaces, is_vector, min(seconds, default=0), tuple(trace), env_class)


def shared_values(env_class: type) -> dict[str, str]:
    """The plain variables of the env's class and module, which all copies in a process share."""
    module = vars(sys.modules[env_class.__module__]) if env_class.__module__ in sys.modules else {}
    return {
        name: repr(value)
        for name, value in (*module.items(), *vars(env_class).items())
        if not name.startswith("__") and name != "metadata" and _is_plain(value)
    }


def _is_plain(value: Any, depth: int = 3) -> bool:
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else value
        return depth > 0 and all(_is_plain(item, depth - 1) for item in items)
    return isinstance(value, bool | int | float | str | np.number)


def _first_info(env: Any, name: str) -> Any:
    try:
        return env.reset(seed=0)[1]
    except Exception as error:
        raise UserError(f"{name}: reset(seed=0) failed with {error!r}.") from error


def _play(group: EnvGroup, seed: int, seconds: list[float]) -> list[int]:
    generator, coding = np.random.default_rng(seed), group.spaces.actions
    trace: list[int] = []
    group.reset(seed)
    with group.playing():
        while len(trace) < _STEPS and sum(seconds) < _LONGEST_SECONDS:
            masks = group.obs.get("mask", [None] * len(group.rows))
            group.send(np.concatenate([coding.random_sample(mask, generator) for mask in masks]))
            arrays = np.array(group.receive()[0]), *group.obs.values()
            trace.append(zlib.crc32(b"".join(array.tobytes() for array in arrays)))
    return trace


class _Timed:
    """Adds the duration of each of the env's steps to `seconds`."""

    def __init__(self, env: Any, seconds: list[float]) -> None:
        self._env, self._seconds = env, seconds

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def step(self, action: Any) -> Any:
        start = time.perf_counter()
        result = self._env.step(action)
        self._seconds.append(time.perf_counter() - start)
        return result
