"""The convolutional encoders. They take images as the env gives them, so frames travel as bytes."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from hca_rllib.networks.layers import orthogonal
from hca_rllib.networks.moments import Moments, ObservationNormalizer, typical_range, usable_scale
from hca_rllib.networks.spec import has_channels_first, is_large_image
from hca_rllib.optimization.all_reduce import max_over_learners

_PATCH = 4  # a frame's first stride, and the bytes in an int32
_FRAMES_MEASURED = 64
_GRID_DEVIATIONS = 4.0  # to a unit, which gives float pixels about the spread of scaled bytes
_FRAME_REACH = 2.0  # how many typical ranges beyond that range a float pixel still counts in full
_LARGEST_FLOAT_PIXEL = 100.0  # in standard deviations; one small sprite can reach about 50


def make_image_encoder(shape: Sequence[int], floats: bool = False) -> GridEncoder | FrameEncoder:
    """`floats` says that the pixels are not bytes, and so may have any scale and offset."""
    return (FrameEncoder if is_large_image(shape) else GridEncoder)(shape, floats)


class _Convolutions(nn.Module):
    """Each of `layers` is (channels, kernel, stride). A dense layer of `size` units follows."""

    def __init__(self, shape: Sequence[int], layers: Sequence[Sequence[int]], size: int) -> None:
        super().__init__()
        self.size = size
        self.order = (0, 1, 2, 3) if has_channels_first(shape) else (0, 3, 1, 2)
        blank = torch.zeros(1, *shape).permute(self.order)
        channels, side = blank.shape[1], min(blank.shape[2:])
        self.layers = nn.Sequential()
        for width, kernel, stride in layers:
            convolution = nn.Conv2d(channels, width, min(kernel, side), stride)
            self.layers.extend([orthogonal(convolution), nn.ReLU(inplace=True)])
            channels = width
        self.layers.append(nn.Flatten())
        dense = nn.Linear(self.layers(blank).shape[1], size)
        self.layers.extend([orthogonal(dense), nn.ReLU(inplace=True)])


class GridEncoder(_Convolutions):
    """MinAtar's network, for small images."""

    peak: Tensor

    def __init__(self, shape: Sequence[int], floats: bool = False) -> None:
        super().__init__(shape, [(16, 3, 1)], 128)
        self.register_buffer("peak", torch.tensor(1.0))
        self.channels = ObservationNormalizer(shape[self.order[1] - 1]) if floats else None

    @torch.no_grad()
    def update_obs_stats(self, images: Tensor) -> None:
        """Bytes are scaled by the brightest seen: many grids declare 255 and never pass 10."""
        if self.channels:
            self.channels.update(self._scaled(_some_frames(images)).movedim(1, -1))
            self.channels.scale.mul_(torch.where(self.channels.is_flag, 1, _GRID_DEVIATIONS))
        else:
            self.peak.clamp_(min=max_over_learners(images.max().float()))

    def forward(self, images: Tensor) -> Tensor:
        images = self._scaled(images)
        if self.channels:
            images = self.channels(images.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return self.layers(images)

    def _scaled(self, images: Tensor) -> Tensor:
        return images.permute(self.order) / self.peak


class FrameEncoder(_Convolutions):
    """Mnih et al.'s network, on frames less their mean: what moves is all that it sees."""

    centre: Tensor
    scale: Tensor

    def __init__(self, shape: Sequence[int], floats: bool = False) -> None:
        super().__init__(shape, [(32, 8, _PATCH), (64, 4, 2), (64, 3, 1)], 512)
        self.floats, self.mixed_precision = floats, False
        self.pixels = Moments(*shape)
        self.register_buffer("centre", torch.zeros(1, *shape))
        self.register_buffer("scale", torch.tensor(255.0))

    @torch.no_grad()
    def update_obs_stats(self, images: Tensor) -> None:
        images = _some_frames(images)
        if self.floats:
            # A frame's extremes tell whether it is an outlier; any one pixel may be rarely lit.
            extremes = torch.stack(images.flatten(1).aminmax(dim=1), 1)
            low, high = typical_range(extremes)
            reach = _FRAME_REACH * (high[1] - low[0])
            inside = images.clamp(low[0] - reach, high[1] + reach)
            images = torch.where(reach > 0, inside, images)
        self.pixels.update(images)
        # Bytes get a mean that bfloat16 holds exactly, so that both precisions subtract the same.
        self.centre.copy_(self.pixels.mean if self.floats else self.pixels.mean.bfloat16())
        self.scale.copy_(usable_scale(self.pixels.variance.mean(), self.pixels.mean.mean()))

    def forward(self, images: Tensor) -> Tensor:
        images, centre = images.permute(self.order), self.centre.permute(self.order)
        if self.floats or not (self.mixed_precision and _has_bfloat16(images.device.type)):
            images = images.to(centre.dtype, memory_format=torch.channels_last, copy=True)
            centre = centre.contiguous(memory_format=torch.channels_last)
            images = images.sub_(centre).div_(self.scale)
            if self.floats:
                images = images.clamp_(-_LARGEST_FLOAT_PIXEL, _LARGEST_FLOAT_PIXEL)
            return self.layers(images)
        first, *later = self.layers
        assert isinstance(first, nn.Conv2d)
        # Scaling the weights saves a pass over the frames.
        weight, stride = first.weight / self.scale, first.stride
        if _fits_patches(images):
            images, stride = _to_patches(images), (1, 1)
            weight, centre = (functional.pixel_unshuffle(part, _PATCH) for part in (weight, centre))
        images = images.contiguous(memory_format=torch.channels_last)
        centre = centre.to(torch.bfloat16, memory_format=torch.channels_last)
        # Converting within the subtraction saves a GPU a kernel, and triples a CPU's time.
        images = images - centre if images.is_cuda else images.to(centre, copy=True).sub_(centre)
        with torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False):
            hidden = functional.conv2d(images, weight, first.bias, stride)
            for layer in later:
                hidden = layer(hidden)
        return hidden.float()


def _some_frames(images: Tensor) -> Tensor:
    images = images.flatten(0, -4)
    return images[:: -(-len(images) // _FRAMES_MEASURED)]


@cache
def _has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _fits_patches(images: Tensor) -> bool:
    whole = images.shape[2] % _PATCH == images.shape[3] % _PATCH == 0
    return whole and images.dtype == torch.uint8 and images.is_contiguous()


def _to_patches(images: Tensor) -> Tensor:
    """`pixel_unshuffle` into the channels-last layout, moving four bytes at a time.

    The first convolution then has 16 times the channels and no stride, which suits matrix units.
    """
    count, channels, height, width = images.shape
    grid = height // _PATCH, width // _PATCH
    words = images.flatten().view(torch.int32).view(count, channels, grid[0], _PATCH, grid[1])
    patches = words.permute(0, 2, 4, 1, 3).contiguous().view(torch.uint8)
    return patches.view(count, *grid, channels * _PATCH**2).permute(0, 3, 1, 2)
