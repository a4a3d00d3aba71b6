"""Reads what changed between two pictures. Rewards come from events, and the rest is scenery."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from hca_rllib.networks.images import has_channels_first

_LONGEST_SIDE = 24
_REGION_FEATURES = 48
_EVENT_UNITS = 32


class PictureReader:
    """Brings all of an env's pictures to one small grid, and sums them over a few regions."""

    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        self._channels_first = [has_channels_first(shape) for shape in shapes]
        sizes = [
            (*shape[1:], shape[0]) if first else tuple(shape)
            for shape, first in zip(shapes, self._channels_first, strict=True)
        ]
        sides = [max((size[axis] for size in sizes), default=0) for axis in (0, 1)]
        height, width = (side // -(-side // _LONGEST_SIDE) if side else 0 for side in sides)
        self.grid = height, width
        self.channels = sum(size[2] for size in sizes)
        self._regions = max(1, min(3, int((_REGION_FEATURES / max(self.channels, 1)) ** 0.5)))
        self.view_size = self.channels * self._regions**2
        self.change_size = 2 * (self.view_size + self.channels)

    def shrink(self, pictures: Sequence[Tensor]) -> Tensor:
        """[..., H, W, C] from pictures as the env gives them. Bytes stay bytes."""
        parts = []
        for picture, first in zip(pictures, self._channels_first, strict=True):
            if picture.dtype == torch.bool:  # bytes convert to floats several times faster
                picture = picture.view(torch.uint8)
            picture = picture.movedim(-3, -1) if first else picture
            if picture.shape[-3:-1] != self.grid:
                picture = torch.stack([self._pooled(row) for row in picture])
            parts.append(picture)
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def _pooled(self, pictures: Tensor) -> Tensor:
        pooled = functional.adaptive_avg_pool2d(pictures.movedim(-1, -3).float(), self.grid)
        is_bytes = pictures.dtype == torch.uint8
        return (pooled.round().byte() if is_bytes else pooled).movedim(-3, -1)

    def summarize(self, before: Tensor, after: Tensor) -> tuple[Tensor, ...]:
        """Each region's sum before and after, its gains and losses, and the changed cells."""
        height, width = (torch.arange(side) * self._regions // side for side in self.grid)
        members = functional.one_hot((height[:, None] * self._regions + width).flatten())
        members = members.T.float().to(before.device)
        before, after = (
            picture.flatten(-3, -2).to(members, copy=True) for picture in (before, after)
        )
        view, next_view = members @ before, members @ after
        sizes = after.sub_(before).abs_()
        changed = (sizes @ sizes.new_ones(self.channels) > 0).unflatten(-1, self.grid)
        gained = (members @ sizes + next_view - view) / 2
        changes = torch.cat([gained, gained - (next_view - view)], -1)
        changes = torch.cat([changes.sum(-2), changes.flatten(-2)], -1)
        return view.flatten(-2), next_view.flatten(-2), changes, changed


class EventEncoder(nn.Module):
    """A convolution that runs only on the cells that changed, summed over those cells."""

    size = _EVENT_UNITS
    brightness: Tensor

    def __init__(self, grid: Sequence[int], channels: int) -> None:
        super().__init__()
        self.patch = nn.Linear(9 * 2 * channels, _EVENT_UNITS)
        self.rows, self.columns = (nn.Parameter(torch.zeros(side, _EVENT_UNITS)) for side in grid)
        self.register_buffer("brightness", torch.zeros(()))
        nn.init.normal_(self.patch.weight, std=0.3)

    def forward(self, pictures: Tensor, changed: Tensor) -> Tensor:
        """[B, size] from [B, H, W, 2C] and [B, H, W]."""
        count, height, width, _ = pictures.shape
        if not self.brightness:
            self.brightness.copy_(pictures.float().abs().max())
        step, row, column = changed.nonzero(as_tuple=True)
        around = torch.arange(-1, 2, device=pictures.device)
        rows, columns = row[:, None] + around, column[:, None] + around
        cells = (step[:, None] * height + rows.clamp(0, height - 1))[:, :, None] * width
        cells = cells + columns.clamp(0, width - 1)[:, None]
        patches = pictures.flatten(0, 2).index_select(0, cells.flatten())
        patches = patches.view(len(step), self.patch.in_features).float()
        weight = self.patch.weight / self.brightness.clamp_min(1e-20)
        places = self.rows.index_select(0, row) + self.columns.index_select(0, column)
        events = torch.addmm(places + self.patch.bias, patches, weight.T).relu_()
        return events.new_zeros(count, self.size).index_add(0, step, events)
