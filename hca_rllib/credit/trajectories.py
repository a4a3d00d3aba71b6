"""The batch that every estimator reads."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from hca_rllib.errors import UserError
from hca_rllib.networks.scan import sum_backward


@dataclass(frozen=True, kw_only=True)
class Trajectories:
    """T consecutive steps of N envs. A row may hold several episodes, and may end inside one.

    At step t the agent sees `features`, samples `actions` from `policy`, is paid `rewards`, and
    arrives at `next_features`. Where an episode ends, that is its true last observation.
    """

    features: Tensor  # [N, T, F]
    next_features: Tensor  # [N, T, F]
    policy: Tensor  # [N, T, P], the parameters of the distribution that really acted
    actions: Tensor  # [N, T] or [N, T, k]
    rewards: Tensor  # [N, T]
    terminated: Tensor  # [N, T] bool
    truncated: Tensor  # [N, T] bool
    values: Tensor  # [N, T], the critic at `features`
    next_values: Tensor  # [N, T], the critic at `next_features`
    first_steps: Tensor | None = None  # [N], steps that each row's first episode had already run
    observations: Tensor | None = None  # [N, T + 1, F], if training changes what `features` mean
    paid_rewards: Tensor | None = None  # [N, T], the env's own, if `rewards` are redistributed

    def __post_init__(self) -> None:
        grid = tuple(self.rewards.shape)
        axes = dict.fromkeys(("rewards", "terminated", "truncated", "values", "next_values"), 2)
        for name, count in (axes | {"features": 3, "next_features": 3, "policy": 3}).items():
            shape = tuple(getattr(self, name).shape)
            if len(shape) != count or shape[:2] != grid:
                raise UserError(
                    f"{name} has shape {shape}, but needs {count} axes that start with "
                    f"[envs, steps], as in rewards {grid}."
                )
        if self.terminated.dtype != torch.bool or self.truncated.dtype != torch.bool:
            raise UserError("terminated and truncated must be bool tensors.")

    @cached_property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated

    @cached_property
    def times(self) -> Tensor:
        """[T], each step's place in its row."""
        return torch.arange(self.rewards.shape[1], device=self.rewards.device)

    @cached_property
    def last_times(self) -> Tensor:
        """[N, T], the last step of each step's episode that its row holds."""
        ends = torch.where(self.ended, self.times, len(self.times) - 1)
        return ends.flip(1).cummin(1).values.flip(1)

    @cached_property
    def episode_steps(self) -> Tensor:
        """[N, T], how many steps of its episode came before each step."""
        starts = torch.where(self.ended.roll(1, 1), self.times, -(2**62))
        starts[:, 0] = 0 if self.first_steps is None else -self.first_steps
        return self.times - starts.cummax(1).values

    @cached_property
    def bootstraps(self) -> Tensor:
        """[N, T], the value still to come after each step."""
        return torch.where(self.terminated, 0.0, self.next_values)

    def sum_ahead(self, terms: Tensor, discount: float | Tensor) -> Tensor:
        """Σ discount^(t-s) terms[t] over t ≥ s in the episode of s, for [N, T] or [N, T, K]."""
        goes_on = (~self.ended).to(terms.dtype)
        return sum_backward(terms, (goes_on if terms.ndim == 2 else goes_on[..., None]) * discount)

    def pair_weights(self, discount: float, n_step: int | None = None) -> Tensor:
        """[N, T, T], discount^(t-s) where t is one of the `n_step` steps from s in its episode."""
        lags = self.times - self.times[:, None]
        within = (lags >= 0) & (self.times <= self.window_ends(n_step)[..., None])
        return within * discount ** lags.clamp_min(0).to(self.rewards.dtype)

    def window_ends(self, n_step: int | None) -> Tensor:
        """[N, T], the last step whose reward an n-step return holds."""
        if n_step is None:
            return self.last_times
        return torch.minimum(self.last_times, self.times + (n_step - 1))


def at_times(sequences: Tensor, times: Tensor) -> Tensor:
    """sequences[n, times[n, i]] for [N, T, ...] and [N, I]."""
    return sequences[torch.arange(len(times), device=times.device)[:, None], times]
