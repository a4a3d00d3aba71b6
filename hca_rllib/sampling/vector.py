"""Any Gymnasium vector env as a group, whatever its autoreset mode."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

import hca_envs
from hca_rllib.errors import UserError
from hca_rllib.sampling.copies import MASK_METHOD
from hca_rllib.sampling.groups import (
    Ending,
    EnvGroup,
    FaultStreak,
    close_quietly,
    describe_fault,
    info_numbers,
)
from hca_rllib.sampling.randomness import GlobalGenerators
from hca_rllib.sampling.spaces import MASK_KEY, BadOutput, Packed, Spaces, as_array
from hca_rllib.settings import EnvSettings


def autoreset_mode(env: Any) -> AutoresetMode:
    """The attribute comes first, since `metadata` is often one dict that many envs share."""
    declared = getattr(env, "metadata", {}).get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(getattr(env, "unwrapped", env), "autoreset_mode", declared))


def vector_mask_method(env: Any) -> Callable[[], Any] | None:
    """`action_masks` of the vector env itself, or of the single envs that it holds."""
    core = getattr(env, "unwrapped", env)
    if method := getattr(env, MASK_METHOD, None) or getattr(core, MASK_METHOD, None):
        return method
    if hasattr(core, "call") and all(core.call("has_wrapper_attr", MASK_METHOD)):
        return lambda: core.call(MASK_METHOD)
    return None


class _Echo(VectorEnv[Any, Any, Any]):
    """Gives back the rewards and ends that it is handed, for `VectorDelayRewards` to delay."""

    def __init__(self, num_envs: int) -> None:
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode.SAME_STEP}

    def step(self, actions: Any) -> Any:
        rewards, ended = actions
        return None, rewards, ended, ended, {}


class VectorGroup(EnvGroup):
    """An exception costs every row its episode, and `reopen` replaces the whole vector env."""

    def __init__(
        self,
        env: Any,
        reopen: Callable[[], Any],
        settings: EnvSettings,
        spaces: Spaces,
        first_row: int = 0,
    ) -> None:
        count = env.num_envs
        super().__init__(settings.name, spaces, range(first_row, first_row + count))
        self.env, self._reopen, self._scale = env, reopen, settings.reward_scale
        self._mode = autoreset_mode(env)
        self.has_reset_steps = self._mode == AutoresetMode.NEXT_STEP
        self.stacks_frames = getattr(env, "stacks_frames", False)
        self._overlaps = getattr(env, "plays_in_background", False)
        self._streak, self._finals = FaultStreak(self.name), spaces.empty(count)
        self._delay = None
        if settings.reward_delay is not None:
            self._delay = hca_envs.VectorDelayRewards(_Echo(count), settings.reward_delay)

    def reset(self, seed: int) -> None:
        self._seed, self._generators = seed, GlobalGenerators(seed, self.rows.start)
        self._ages = np.zeros(len(self.rows), np.int64)
        self._resetting = np.zeros(len(self.rows), bool)
        self._mask = vector_mask_method(self.env) if self.spaces.separate_mask else None
        if self._delay:
            self._delay.reset(seed=seed + self.rows.start)
        try:
            with self.playing():
                self._observe(*self.env.reset(seed=seed + self.rows.start))
            self.spaces.check(self.obs)
        except BadOutput as problem:
            raise self._refusal(problem, problem.row, 0) from None

    def send(self, actions: np.ndarray) -> None:
        self._actions = self.spaces.actions.batch(actions)
        if self._overlaps:
            self.env.send(self._actions)

    def receive(self) -> tuple[np.ndarray, list[Ending]]:
        self._ages += 1
        try:
            result = self.env.recv() if self._overlaps else self.env.step(self._actions)
        except Exception as error:
            return np.zeros(len(self.rows)), self._replace(error)
        try:
            return self._read(*result)
        except BadOutput as problem:
            row = problem.row
            raise self._refusal(problem, row, int(self._ages[row])) from None

    def close(self) -> None:
        close_quietly(self.env)

    def _read(
        self, obs: Any, rewards: Any, terminated: Any, truncated: Any, info: Any
    ) -> tuple[np.ndarray, list[Ending]]:
        rewards = self._column(rewards, "rewards").astype(np.float64) * self._scale
        if not (finite := np.isfinite(rewards)).all():
            raise BadOutput("a NaN or infinite reward", row=int(finite.argmin()))
        terminated = self._column(terminated, "terminations").astype(bool, copy=False)
        truncated = self._column(truncated, "truncations").astype(bool, copy=False)
        ended = stops = terminated | truncated
        self._observe(obs, info)
        endings = []
        if self.has_reset_steps and self._resetting.any():
            endings = self._reset_steps(rewards, ended)
            stops = ended | self._resetting
        if self._delay:
            rewards = self._delay.step((rewards, stops))[1]
        self._resetting = ended & (self.has_reset_steps and "final_obs" not in info)
        if len(rows := ended.nonzero()[0]):
            finals = self._final_observations(rows, truncated, info)
            numbers = _numbers_by_row(info.get("final_info", info), rows)
            ends = zip(
                rows.tolist(), terminated[rows].tolist(), truncated[rows].tolist(), strict=True
            )
            endings += [
                Ending(*end, {key: part[index] for key, part in finals.items()}, numbers[index])
                for index, end in enumerate(ends)
            ]
            self._streak.length = 0
            if self._mode == AutoresetMode.DISABLED:
                obs, info = self.env.reset(options={"reset_mask": ended})
                self._observe(obs, info, rows)
        if endings:
            self._ages[stops] = 0
        self.spaces.check(self.obs, needs_action=~self._resetting)
        return rewards, endings

    def _reset_steps(self, rewards: np.ndarray, ended: np.ndarray) -> list[Ending]:
        if (odd := self._resetting & (ended | (rewards != 0))).any():
            raise BadOutput(
                "a reward or an end right after an end",
                "Next-step autoreset spends that step on the reset. If the env resets at once, "
                "set its metadata['autoreset_mode'] to AutoresetMode.SAME_STEP.",
                int(odd.argmax()),
            )
        rows = self._resetting.nonzero()[0].tolist()
        return [Ending(row, True, False, {}, is_reset_step=True) for row in rows]

    def _final_observations(self, rows: np.ndarray, truncated: np.ndarray, info: Any) -> Packed:
        source, given = self.obs, info.get("final_obs")
        if given is not None:
            source = self._finals
            if isinstance(given, list) or getattr(given, "dtype", None) == np.dtype(object):
                for row in rows:
                    self.spaces.write(source, given[row], row)
            else:
                self.spaces.write(source, given)
        elif self._mode == AutoresetMode.SAME_STEP and truncated.any():
            raise BadOutput(
                "no info['final_obs'] for a truncated episode",
                "Its value is read from its last observation.",
                int(truncated.argmax()),
            )
        finals = {key: part[rows] for key, part in source.items()}
        try:
            self.spaces.check(finals, needs_action=False)
        except BadOutput as problem:
            raise BadOutput(problem.what, row=int(rows[problem.row])) from None
        return finals

    def _observe(self, obs: Any, info: Any, rows: Any = slice(None)) -> None:
        self.spaces.write(self.obs, obs)
        if not self.spaces.separate_mask:
            return
        masks = np.ones_like(self.obs["mask"])
        if self._mask:
            self.spaces.write_mask(masks, self._mask())
        elif (given := info.get(MASK_KEY)) is not None:
            self.spaces.write_mask(masks, given)
            masks[~info.get(f"_{MASK_KEY}", np.ones(len(masks), bool))] = True
        self.obs["mask"][rows] = masks[rows]

    def _column(self, values: Any, name: str) -> np.ndarray:
        array, due = as_array(values), (len(self.rows),)
        if array.size != due[0] or array.dtype.kind not in "biuf":
            raise BadOutput(f"{name} of shape {array.shape}", f"Numbers of shape {due} were due.")
        return array.reshape(due)

    def _replace(self, error: Exception) -> list[Ending]:
        age = int(self._ages.max())
        fault = describe_fault(error, "the vector env", age)
        self._streak.add(fault, age)
        rows = range(len(self.rows))
        endings = [Ending(row, False, True, self._final(row), fault=fault) for row in rows]
        self.close()
        self.env = self._reopen()
        try:
            self.reset(int(np.random.default_rng(self._seed).integers(2**30)))
        except UserError:
            raise
        except Exception as again:
            raise UserError(f"{self.name} failed, and then did not reset: {again!r}") from error
        return endings


def _numbers_by_row(info: Any, rows: np.ndarray) -> list[dict[str, float | bool]]:
    return [info_numbers(_info_of(info, row)) for row in rows.tolist()]


def _info_of(info: Any, row: int) -> dict[Any, Any]:
    """One row's info. Gymnasium marks under `_key` which rows have a `key`."""
    if not isinstance(info, Mapping):
        return info[row] or {}
    return {
        key: _info_of(values, row) if isinstance(values, Mapping) else values[row]
        for key, values in info.items()
        if not str(key).startswith(("_", "final_"))
        and (isinstance(values, Mapping) or getattr(values, "ndim", 0) == 1)
        and (f"_{key}" not in info or info[f"_{key}"][row])
    }
