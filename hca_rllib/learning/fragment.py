"""Experience as the sampler stores it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch

from hca_rllib.learning.frame_stacks import FrameStacks

# numpy between processes, where Ray shares it without a copy; tensors after `to`.
Array = Any


@dataclass(frozen=True, kw_only=True)
class Fragment:
    """T consecutive steps of N envs."""

    obs: dict[str, Array]  # [N, T + 1, ...]; after an episode's end comes the next one's first
    final_obs: dict[str, Array]  # [E, ...], the true last observations, in row-major order of ends
    policy: Array  # [N, T, P], the distribution that acted
    actions: Array  # [N, T] or [N, T, k]
    rewards: Array  # [N, T]
    terminated: Array  # [N, T]
    truncated: Array  # [N, T]
    first_steps: Array  # [N], steps that each row's first episode had already run
    first_state: Array  # [N, H], the recurrent state before the first step

    def to(self, device: torch.device | str) -> Self:
        return self._combine([self], lambda arrays: _as_tensor(arrays[0], device))

    @classmethod
    def concat(cls, fragments: Sequence[Self], device: torch.device | str = "cpu") -> Self:
        """Stacks the rows of equally long fragments, as tensors on `device`."""
        moved = [fragment.to(device) for fragment in fragments]
        return moved[0] if len(moved) == 1 else cls._combine(moved, torch.cat)

    def rows(self, start: int, stop: int) -> Self:
        ended = self.terminated | self.truncated
        ends = slice(int(ended[:start].sum()), int(ended[:stop].sum()))
        part = self._combine([self], lambda arrays: arrays[0][start:stop])
        return replace(part, final_obs={key: obs[ends] for key, obs in self.final_obs.items()})

    @classmethod
    def _combine(cls, fragments: Sequence[Self], merge: Callable[[list[Array]], Array]) -> Self:
        def merged(values: list[Any]) -> Any:
            if isinstance(values[0], dict):
                return {key: merge([value[key] for value in values]) for key in values[0]}
            return merge(values)

        names = [field.name for field in fields(cls)]
        return cls(**{name: merged([getattr(f, name) for f in fragments]) for name in names})


def _as_tensor(array: Array, device: torch.device | str) -> torch.Tensor:
    if isinstance(array, FrameStacks):
        return array.to(device)
    return torch.as_tensor(array, device=device)
