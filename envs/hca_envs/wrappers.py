"""Hold back any env's rewards, without changing an episode's total."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

Delay = int | Literal["end"] | Sequence[int] | Mapping[Literal["every"], int]
MAX_DELAY = 100_000
_NEVER = 2**62


def _is_steps(value: Any, least: int = 0) -> bool:
    return (
        isinstance(value, Integral)
        and not isinstance(value, bool)
        and least <= int(value) <= MAX_DELAY
    )


class _Ledger:
    """What each of N episodes is owed, in a ring with one slot for each step still to come."""

    def __init__(self, num_envs: int, delay: Any) -> None:
        self._shortest, self._longest, self._period = 0, 0, 0
        match delay:
            case "end":
                self._period = _NEVER
            case {"every": period} if len(delay) == 1 and _is_steps(period, least=1):
                self._period = period
            case [shortest, longest] if _is_steps(shortest) and _is_steps(longest, shortest):
                self._shortest, self._longest = shortest, longest
            case _ if _is_steps(delay):
                self._shortest = self._longest = delay
            case _:
                raise ValueError(
                    f"delay must be 'end', a whole number from 0 to {MAX_DELAY:,}, a range such as "
                    f"[30, 90] or a period such as {{'every': 20}}, not {delay!r}."
                )
        self._owed = np.zeros((num_envs, self._longest + 1))
        self._ages = np.zeros(num_envs, np.int64)
        self._rows = np.arange(num_envs)
        self._slot = 0
        self._generator = np.random.default_rng()

    def reset(self, seed: int | list[int] | None, rows: Any = slice(None)) -> None:
        self._owed[rows], self._ages[rows] = 0.0, 0
        if seed is not None:
            # A child stream, so that the delays are independent of the env's own draws.
            self._generator = np.random.default_rng(seed).spawn(1)[0]

    def exchange(self, rewards: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Take this step's rewards and give the ones now due."""
        due = self._pay_periodically(rewards) if self._period else self._pay_late(rewards)
        if np.count_nonzero(ended):
            due[ended] += self._owed[ended].sum(axis=1)
            self.reset(None, ended)
        return due

    def _pay_periodically(self, rewards: np.ndarray) -> np.ndarray:
        self._ages += 1
        self._owed[:, 0] += rewards
        due = self._owed[:, 0] * (self._ages % self._period == 0)
        self._owed[:, 0] -= due
        return due

    def _pay_late(self, rewards: np.ndarray) -> np.ndarray:
        lags: Any = self._shortest
        if self._longest > self._shortest:
            lags = self._generator.integers(self._shortest, self._longest + 1, len(rewards))
        slots = self._longest + 1
        self._owed[self._rows, (self._slot + lags) % slots] += rewards
        due = self._owed[:, self._slot].copy()
        self._owed[:, self._slot] = 0.0
        self._slot = (self._slot + 1) % slots
        return due


class DelayRewards(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Pay each reward late. An episode's last step pays all that is still owed.

    `delay` is a number of steps, a range [shortest, longest] from which each reward draws its own,
    a period {"every": steps}, or "end".
    """

    def __init__(self, env: gymnasium.Env, delay: Delay) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, delay=delay)
        gymnasium.Wrapper.__init__(self, env)
        self._ledger = _Ledger(1, delay)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._ledger.reset(seed)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        ended = np.array([terminated or truncated], bool)
        due = self._ledger.exchange(np.array([float(reward)]), ended)
        return observation, due.item(), terminated, truncated, info


class VectorDelayRewards(VectorWrapper):
    """`DelayRewards` for a vector env with same-step autoreset."""

    def __init__(self, env: VectorEnv, delay: Delay) -> None:
        super().__init__(env)
        if env.metadata.get("autoreset_mode") != AutoresetMode.SAME_STEP:
            raise ValueError(
                "VectorDelayRewards needs same-step autoreset: make the vector env with "
                "autoreset_mode='SameStep', or wrap each env in DelayRewards."
            )
        self._ledger = _Ledger(env.num_envs, delay)

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._ledger.reset(seed, (options or {}).get("reset_mask", slice(None)))
        return super().reset(seed=seed, options=options)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        due = self._ledger.exchange(rewards, terminated | truncated)
        return observations, due, terminated, truncated, info
