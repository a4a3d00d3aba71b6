"""Copies of a single env, stepped one after another in this process."""

import re
import reprlib
from contextlib import nullcontext
from math import isfinite
from typing import Any

import gymnasium as gym
import numpy as np

import hca_envs
from hca_rllib.errors import UserError
from hca_rllib.sampling.groups import (
    Ending,
    EnvGroup,
    FaultStreak,
    close_quietly,
    describe_fault,
    info_numbers,
    read_scalar,
)
from hca_rllib.sampling.makers import EnvMaker
from hca_rllib.sampling.randomness import GlobalGenerators, ordinary_torch_mode, seeded_constructors
from hca_rllib.sampling.spaces import MASK_KEY, BadOutput, Spaces

MASK_METHOD = "action_masks"
# Each copy has global generators of its own for so many steps, and later only those that it used.
_STEPS_WATCHED = 16


class _ScalarReward(gym.RewardWrapper[Any, Any]):
    def reward(self, reward: Any) -> float:
        return reward if isinstance(reward, float) else read_scalar(reward, "reward")


def delayed(env: Any, delay: Any) -> Any:
    return env if delay is None else hca_envs.DelayRewards(_ScalarReward(env), delay)


def mask_method(env: Any) -> Any:
    """The env's `action_masks`, as sb3-contrib looks for it, or None."""
    while not hasattr(env, MASK_METHOD) and isinstance(env, gym.Wrapper):
        env = env.env
    return getattr(env, MASK_METHOD, None)


class Copy:
    """One env, with what must be known about its running episode."""

    def __init__(self, maker: EnvMaker, index: int, seed: int, num_envs: int = 1) -> None:
        self.maker, self.index, self.seed = maker, index, seed
        self.streak = FaultStreak(maker.name)
        self.info: dict[Any, Any] = {}  # the last value of each key in this episode
        self.start = self.replacements = 0
        self.open(num_envs)

    def open(self, num_envs: int = 1) -> None:
        """What a constructor draws is the same for a replacement as for the copy it replaces."""
        self._generators = GlobalGenerators(self.seed, self.index)
        with ordinary_torch_mode(), self._generators, seeded_constructors(self.seed, self.index):
            self.made = self.maker.make(self.index, num_envs)
        self.env = self.made
        if isinstance(self.made, gym.Env):
            self.env = delayed(self.made, self.maker.settings.reward_delay)
        self.mask, self.step, self._swaps = mask_method(self.env), self._watched_step, True

    def reset(self, seed: int | None = None) -> tuple[Any, dict[Any, Any]]:
        if seed is not None:
            self._episode_seed = seed
            if self._swaps:
                self._generators, self._steps_watched = GlobalGenerators(seed), 0
            for space in self.env.action_space, self.env.observation_space:
                space.seed(seed)  # some envs draw from their own spaces
        self.info = {}
        with self._generators if self._swaps else nullcontext():
            result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UserError(
                f"{self.maker.name}: reset must return (observation, info), not "
                f"{reprlib.repr(result)}."
            )
        return result

    def replace(self) -> tuple[Any, dict[Any, Any]]:
        close_quietly(self.env)
        self.replacements += 1
        self.open()
        fresh = np.random.default_rng([self._episode_seed, self.replacements])
        return self.reset(int(fresh.integers(2**30)))

    def _watched_step(self, action: Any) -> Any:
        self._steps_watched += 1
        if self._steps_watched == _STEPS_WATCHED and not self._generators.keep_only_used():
            self.step, self._swaps = self.env.step, False
        with self._generators:
            return self.env.step(action)


class Copies(EnvGroup):
    """A copy that raises an exception loses its episode, and is replaced by a new one."""

    def __init__(self, maker: EnvMaker, spaces: Spaces, copies: list[Copy]) -> None:
        super().__init__(maker.name, spaces, range(copies[0].index, copies[-1].index + 1))
        self.copies, self._scale, self._clock = copies, maker.settings.reward_scale, 0
        self.has_seen_mask = False
        # The usual observation, one Box, is copied without the general checks.
        leaf, *others = spaces.leaves
        is_plain = not (others or leaf.path or leaf.is_choice or len(leaf.axes) == 4)
        self._plain_shape = leaf.space.shape if is_plain else None
        self._plain_dtype = leaf.space.dtype
        self.use_memory(self.obs)

    @classmethod
    def open(cls, maker: EnvMaker, spaces: Spaces, rows: range, seed: int) -> Copies:
        copies: list[Copy] = []
        try:
            for index in rows:
                copies.append(Copy(maker, index, seed))
                if (own := copies[-1].env.action_space) != spaces.action_space:
                    raise UserError(
                        f"The copies of {maker.name} must have one action space, but there are "
                        f"{spaces.action_space} and {own}."
                    )
        except BaseException:
            for copy in copies:
                close_quietly(copy.env)
            raise
        return cls(maker, spaces, copies)

    def use_memory(self, obs: dict[str, np.ndarray]) -> None:
        """Observations go to `obs` from now on."""
        self.obs = obs
        if self._plain_shape is not None:
            self._plain = obs[self.spaces.input_keys[0]].reshape(-1, *self._plain_shape)

    def reset(self, seed: int) -> None:
        self._generators = GlobalGenerators(seed, self.rows.start)
        with self.playing():
            for row, copy in enumerate(self.copies):
                self._restart(row, seed + copy.index)
        self._check()

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions

    def receive(self) -> tuple[list[float], list[Ending]]:
        rewards, endings = [], []
        has_mask, write = self.spaces.separate_mask, self._write
        self._clock += 1
        for row, action in enumerate(self.spaces.actions.each(self._actions)):
            copy = self.copies[row]
            try:
                obs, reward, terminated, truncated, info = copy.step(action)
                if not isinstance(reward, float):
                    reward = float(reward) if type(reward) is int else read_scalar(reward, "reward")
                if not isfinite(reward):
                    raise BadOutput("a NaN or infinite reward")
                write(row, obs)
                if info:
                    copy.info.update(info)
                if not (ended := terminated or truncated) and has_mask:
                    self._write_mask(row, info)
            except BadOutput as problem:
                raise self._refusal(problem, row, self._clock - copy.start) from None
            except Exception as error:
                rewards.append(0.0)
                endings.append(Ending(row, False, True, self._final(row)))
                endings[-1].fault = self._restart(row, error=error)
                continue
            rewards.append(reward * self._scale)
            if ended:
                endings.append(self._end(row, bool(terminated), bool(truncated)))
        self._check()
        return rewards, endings

    def close(self) -> None:
        for copy in self.copies:
            close_quietly(copy.env)

    def _write(self, row: int, obs: Any) -> None:
        is_plain = type(obs) is np.ndarray and obs.shape == self._plain_shape
        if is_plain and obs.dtype == self._plain_dtype:
            self._plain[row] = obs
        else:
            self.spaces.write(self.obs, obs, row)

    def _write_mask(self, row: int, info: dict[Any, Any] | None) -> None:
        method = self.copies[row].mask
        mask = method() if callable(method) else method
        if mask is None and (mask := (info or {}).get(MASK_KEY)) is None:
            self.obs["mask"][row] = True
        else:
            self.spaces.write_mask(self.obs["mask"][row], mask)
            self.has_seen_mask = True

    def _end(self, row: int, terminated: bool, truncated: bool) -> Ending:
        copy = self.copies[row]
        self._check(ending=True)
        ending = Ending(row, terminated, truncated, self._final(row))
        if MASK_KEY in copy.info and self.spaces.mask_size and "mask" not in self.obs:
            late = BadOutput(f"its first info[{MASK_KEY!r}]", "Give one from `reset` on.")
            raise self._refusal(late, row, self._clock - copy.start)
        if copy.info:
            ending.info = info_numbers(copy.info)
        copy.streak.length = 0
        ending.fault = self._restart(row)
        return ending

    def _restart(
        self, row: int, seed: int | None = None, error: Exception | None = None
    ) -> str | None:
        """Begins an episode, in a new copy after an `error`. Gives the last fault, if any."""
        copy, fault = self.copies[row], None
        age, copy.start = self._clock - copy.start, self._clock
        while True:
            if error is not None:
                _refuse_old_step(self.name, error)
                fault = describe_fault(error, f"copy {copy.index}", age)
                copy.streak.add(fault, age)
            try:
                obs, info = copy.reset(seed) if error is None else copy.replace()
                self._write(row, obs)
                if self.spaces.separate_mask:
                    self._write_mask(row, info)
            except BadOutput as problem:
                raise self._refusal(problem, row, 0) from None
            except UserError:
                raise
            except Exception as caught:
                error, age = caught, 0
            else:
                return fault

    def _check(self, ending: bool = False) -> None:
        try:
            self.spaces.check(self.obs, needs_action=not ending)
        except BadOutput as problem:
            row = problem.row
            raise self._refusal(problem, row, self._clock - self.copies[row].start) from None


def _refuse_old_step(name: str, error: Exception) -> None:
    if found := re.search(r"values to unpack \(expected 5, got (\d+)\)", str(error)):
        raise UserError(
            f"{name}: step returned {found[1]} values. Gymnasium needs five: "
            "observation, reward, terminated, truncated, info."
        ) from None
