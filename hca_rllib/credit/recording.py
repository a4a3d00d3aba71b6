"""Whole episodes as flat arrays, which the measures of information and effects read."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from hca_rllib.errors import UserError
from hca_rllib.networks.actions import ActionFamily, Categorical
from hca_rllib.networks.scan import sum_backward

MIN_EPISODES = 20
_STEP_GROUPS = 64
_GROUPS = 100


@dataclass(frozen=True)
class Recording:
    """M steps, one episode after another."""

    features: Tensor  # [M, F]
    actions: Tensor  # [M] or [M, k]
    rewards: Tensor  # [M]
    ended: Tensor  # [M] bool, true on each episode's last step
    policy: Tensor  # [M, P], the parameters of the distribution that acted
    family: ActionFamily

    @classmethod
    def from_arrays(
        cls, observations: Any, actions: Any, rewards: Any, ended: Any, probabilities: Any
    ) -> Self:
        """For discrete actions. `probabilities` are the acting policy's: [M, A], or [A] if fixed.

        Observations are vectors. Steps after the last episode's end are left out.
        """
        arrays = [torch.as_tensor(part) for part in (observations, actions, rewards, ended)]
        count, chances = len(arrays[0]), torch.as_tensor(probabilities).float()
        shapes = [tuple(array.shape) for array in arrays[1:]]
        if set(shapes) != {(count,)} or chances.shape[:-1] not in ((), (count,)):
            raise UserError(
                f"With {count} observations, actions, rewards and ended need shape ({count},) and "
                f"probabilities ({count}, A) or (A,), not {shapes} and {tuple(chances.shape)}."
            )
        if not all(array.isfinite().all() for array in arrays):
            raise UserError("The recording holds a NaN or an infinite number.")
        if not ((chances >= 0).all() and ((chances.sum(-1) - 1).abs() < 1e-3).all()):
            raise UserError("probabilities must be 0 or more, and sum to 1 over the actions.")
        size, chosen = chances.shape[-1], arrays[1].long()
        chances = chances.expand(count, size)
        in_range = (chosen == arrays[1]) & (chosen >= 0) & (chosen < size)
        if not (in_range.all() and chances.gather(1, chosen[:, None]).all()):
            raise UserError(f"Actions must be from 0 to {size - 1}, with a probability above 0.")
        require_episodes(int(arrays[3].bool().sum()))
        whole = in_whole_episodes(arrays[3].bool())
        return cls(
            arrays[0][whole, None].flatten(1).float(),
            chosen[whole],
            arrays[2][whole].float(),
            arrays[3][whole].bool(),
            chances[whole].clamp_min(1e-30).log(),
            Categorical(size),
        )

    @cached_property
    def episodes(self) -> Tensor:
        """[M], the number of each step's episode."""
        return self.ended.cumsum(0) - self.ended.long()

    @cached_property
    def lengths(self) -> Tensor:
        return self.episodes.bincount()

    @cached_property
    def last_rows(self) -> Tensor:
        """[M], where each step's episode ends."""
        return (self.lengths.cumsum(0) - 1)[self.episodes]

    @cached_property
    def steps(self) -> Tensor:
        """[M], each step's place in its episode."""
        return torch.arange(len(self.ended)) - (self.last_rows + 1 - self.lengths[self.episodes])

    @cached_property
    def steps_left(self) -> Tensor:
        """[M], how many steps of its episode follow each step."""
        return self.last_rows - torch.arange(len(self.ended))

    @cached_property
    def groups(self) -> list[Tensor]:
        return independent_groups(self.ended)

    @cached_property
    def step_groups(self) -> list[tuple[range, Tensor]]:
        """Single steps, or in long episodes runs of steps, each with its rows."""
        edges = group_edges(int(self.lengths.max()), _STEP_GROUPS)
        groups = torch.bucketize(self.steps, torch.tensor(edges[1:]), right=True)
        rows = groups.argsort(stable=True).split(groups.bincount().tolist())
        return [(range(*pair), part) for pair, part in zip(pairwise(edges), rows, strict=True)]

    def returns(self, gamma: float) -> Tensor:
        carry = gamma * (~self.ended).double()
        return sum_backward(self.rewards.double()[None], carry[None])[0].float()


def independent_groups(ended: Tensor) -> list[Tensor]:
    """Runs of rows that count as independent: whole episodes, or parts of very long ones."""
    count = len(ended)
    starts = pad(ended.nonzero()[:, 0] + 1, (1, 0))
    cuts = torch.arange(1, _GROUPS) * count // _GROUPS
    before = starts[torch.searchsorted(starts, cuts, right=True) - 1]
    cuts = before.where(cuts - before <= 2 * count // _GROUPS, cuts).unique()
    return list(torch.arange(count).tensor_split(cuts[cuts > 0]))


def require_episodes(count: int) -> None:
    if count < MIN_EPISODES:
        raise UserError(
            f"The sample is too small to tell: it has {count} whole episodes, and needs "
            f"{MIN_EPISODES}. Record more steps."
        )


def in_whole_episodes(ended: Tensor) -> Tensor:
    """Along the last axis, the steps whose episode ends within the array."""
    return ended.flip(-1).cumsum(-1).flip(-1) > 0


def group_edges(count: int, most: int) -> list[int]:
    """Splits 0 … count − 1 into at most `most` runs. The first quarter of them are single."""
    single = min(count, most // 4)
    return [
        *range(single),
        *torch.linspace(single, count, most - single + 1).long().unique().tolist(),
    ]
