"""Stacked frames with each frame held once, for the trip from a runner to a learner."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class FrameStacks:
    """Stands for the array `frames[index]`, of shape [N, T + 1, S, H, W]."""

    frames: Any  # [F, H, W], in numpy, which Ray shares without a copy
    index: Any  # [N, T + 1, S]

    @classmethod
    def of(cls, stacks: Any, ended: Any) -> Self:
        """Each stack must be the last one moved on by a frame, unless `ended` [N, T] before it."""
        stacks = torch.as_tensor(stacks)
        rows, length, depth = stacks.shape[:3]
        is_new = torch.ones(rows, length, depth, dtype=torch.bool)
        is_new[:, 1:, :-1] = torch.as_tensor(ended)[..., None]
        newest = is_new.sum(2).flatten().cumsum(0).view(rows, length, 1) - 1
        frames = stacks[is_new.to(stacks.device)].cpu()
        return cls(frames.numpy(), (newest + torch.arange(1 - depth, 1)).numpy())

    def __getitem__(self, rows: slice) -> Self:
        index = self.index[rows]
        first, last = index[0, 0, 0], index[-1, -1, -1]
        return type(self)(self.frames[first : last + 1], index - first)

    def to(self, device: torch.device | str) -> Tensor:
        """The stacks themselves, put together only once the frames are on `device`."""
        frames, index = (torch.as_tensor(part, device=device) for part in (self.frames, self.index))
        return frames[index]
