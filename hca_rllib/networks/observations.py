"""A description of observations that training never changes, so that it can be replayed."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from hca_rllib.networks.agent import Agent, Observations
from hca_rllib.networks.images import has_channels_first

_LONGEST_SIDE = 12  # larger images are averaged over blocks of pixels
_FILTERS = 32
_IMAGES_AT_ONCE = 256


def has_learned_features(agent: Agent) -> bool:
    return bool(agent.recurrent or agent.spec.image_shapes or agent.encoder)


def fixed_size(agent: Agent) -> int:
    spec = agent.spec
    blanks = (torch.zeros(1, *shape) for shape in spec.image_shapes)
    own = agent.encoder.size if agent.encoder else 0
    return own + spec.vector_size + sum(_describe(blank).shape[1] for blank in blanks)


def fixed_features(agent: Agent, obs: Observations, encoded: Tensor) -> Tensor:
    """[..., fixed_size]. A user's own encoder may know more, so what it `encoded` is included."""
    parts = [encoded] if agent.encoder else []
    if "vector" in obs:
        parts.append(agent.normalizer(obs["vector"]) if agent.normalizes else obs["vector"])
    for index in range(len(agent.spec.image_shapes)):
        images = obs[f"image{index}"]
        chunks = images.flatten(0, -4).split(_IMAGES_AT_ONCE)
        parts.append(torch.cat([*map(_describe, chunks)]).unflatten(0, images.shape[:-3]))
    return torch.cat(parts, -1)


def _describe(images: Tensor) -> Tensor:
    """Coarse pixels say where things are, and the peaks of random filters say what they are."""
    pixels = (images if has_channels_first(images.shape[1:]) else images.movedim(3, 1)).float()
    block = [math.ceil(side / _LONGEST_SIDE) for side in pixels.shape[2:]]
    if max(block) > 1:
        pixels = functional.avg_pool2d(pixels, block, ceil_mode=True)
    filters = _filters(pixels.shape[1], pixels.device)
    peaks = functional.conv2d(pixels, filters, padding=1).amax((2, 3))
    return torch.cat([pixels.flatten(1), peaks], 1)


@cache
def _filters(channels: int, device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(_FILTERS, channels, 3, 3, generator=generator).to(device)
