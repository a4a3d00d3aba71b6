"""What the reward model knows of each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_LONGEST_STRETCH = 1024


@dataclass(frozen=True, kw_only=True)
class Steps:
    """Consecutive steps, all [N, T, ...]. An episode's last step has its true last observation."""

    features: Tensor  # [N, T, F]
    next_features: Tensor  # [N, T, F]
    actions: Tensor  # [N, T, A], encoded as floats
    changes: Tensor  # [N, T, K], how much each region of the pictures changed
    pictures: Tensor  # [N, T, H, W, 2C], before and after the step; empty without pictures
    changed: Tensor  # [N, T, H, W] bool, the cells in which they differ
    rewards: Tensor
    terminated: Tensor
    ended: Tensor
    ages: Tensor  # how many steps of its episode came before each step
    corrections: Tensor  # [N, T], what the network added to `earned` when the step was new

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(**{name: change(column) for name, column in vars(self).items()})

    def times(self, times: slice | Tensor) -> Self:
        return self.map(lambda column: column[:, times])

    @classmethod
    def stack_rows(cls, parts: Sequence[Self], device: torch.device) -> Self:
        return cls(
            **{
                name: torch.cat([vars(p)[name].to(device) for p in parts])
                for name in vars(parts[0])
            }
        )


def closes_stretch(steps: Steps) -> Tensor:
    """[N, T]. Returns are judged by episode, and in a long episode by stretches of it."""
    return steps.ended | ((steps.ages + 1) % _LONGEST_STRETCH == 0)
