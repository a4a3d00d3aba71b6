"""Finds the ranges of lags in which rewards depend on the actions, and the effect at each lag."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from hca_rllib.credit.effects.covariances import Sums

_SIGN_FLIPS = 599
_MOST_WINDOWS = 8
_MOST_SCALE = 3.0
_LEAST_SCORE = 2.6
_ONE_WINDOW_SCORE = 3.2  # chance reaches it in under 0.5% of tests of one window


class Profile(NamedTuple):
    effects: Tensor  # [groups, bins], which add up to the size of the effect at each lag
    variances: Tensor  # [bins], of those totals
    direction: Tensor  # [terms], of the clearest effect
    scale: float  # makes up for what an imperfect direction misses of the effect's size


def scan(sums: Sums, blocks: list[int], false_alarms: float) -> Profile | None:
    """None if no window of lags stands out from what chance gives.

    Without an effect, each group's sum is as likely to have the other sign. So random signs show
    how large the best of all windows gets by chance, with no formula for how windows overlap.
    """
    groups, _, bins = sums.products.shape
    starts, stops = _windows(bins)

    def by_window(values: Tensor) -> Tensor:
        running = pad(values.double().cumsum(-1), (1, 0))
        return (running[..., stops] - running[..., starts]).float()

    products = by_window(sums.products)
    # Where a rare action never met a rare reward, the groups' own spread is far too small.
    variances = torch.maximum(products.square().sum(0), by_window(sums.variances))
    standard = products * variances.rsqrt()
    ends = torch.tensor(blocks) - 1

    def strength(z_scores: Tensor) -> Tensor:
        """χ² of each nested block of terms. Its cube root is close to normal."""
        return z_scores.square().cumsum(-2)[..., ends, :] ** (1 / 3)

    signs = torch.randint(2, (_SIGN_FLIPS, groups)) * 2.0 - 1
    chance = torch.cat([strength(torch.tensordot(part, standard, 1)) for part in signs.split(32)])
    # A few rare events make the sums lopsided, and random signs then flatter them. So chance is
    # never taken to be smaller than it is for a true χ².
    least_centre, least_spread = _cube_root_moments(ends[:, None] + 1)
    centre, spread = chance.mean(0).maximum(least_centre), chance.std(0).maximum(least_spread)
    best_by_chance = ((chance - centre) / spread).amax((1, 2))
    threshold = best_by_chance.topk(round(false_alarms * (_SIGN_FLIPS + 1))).values[-1]

    found: list[tuple[Tensor, Tensor]] = []
    unexplained, places = sums.products.sum(0), torch.arange(bins)
    nearby = torch.zeros(bins, dtype=torch.bool)
    while len(found) < _MOST_WINDOWS:
        z_scores = by_window(unexplained) * variances.rsqrt()
        score, window = ((strength(z_scores) - centre) / spread).amax(0).max(0)
        if score <= threshold.clamp_min(_LEAST_SCORE):
            break
        distance = torch.maximum(starts[window] - places, places + 1 - stops[window]).clamp_min(0)
        inside = (distance == 0) & unexplained.any(0)
        directions = _held_out_directions(sums.products[..., inside].sum(-1), blocks)
        found.append((distance.where(unexplained.any(0), bins), directions))
        unexplained[:, inside] = 0
        nearby |= distance <= 2 * (stops[window] - starts[window])  # tails too faint to pass
    if not found:
        return None
    distances, directions = (torch.stack(part) for part in zip(*found, strict=True))
    effects = torch.einsum("bgt,gtb->gb", directions[distances.argmin(0)], sums.products)
    return _profile(sums, effects, nearby, directions[0], distances[0] == 0, blocks)


def check_window(later: Sums, final: Sums, blocks: list[int], window: slice) -> Profile | None:
    """The effect in bins that were chosen without looking at the actions, if there is one.

    What the end of an episode cuts short may be settled by its last reward, so that counts too.
    """

    def chi_squares(sums: Sums, bins: slice) -> Tensor:
        products = sums.products[..., bins].sum(-1)
        variances = products.square().sum(0).maximum(sums.variances[bins].sum())
        return (products.sum(0).square() / variances).cumsum(0)[torch.tensor(blocks) - 1]

    inside, settled = chi_squares(later, window), chi_squares(final, slice(window.stop))
    centre, spread = _cube_root_moments(torch.tensor(blocks) * torch.tensor([[1], [2]]))
    scores = (torch.stack([inside, inside + settled]) ** (1 / 3) - centre) / spread
    if scores.max() < _ONE_WINDOW_SCORE:
        return None
    directions = _held_out_directions(later.products[..., window].sum(-1), blocks)
    nearby = torch.zeros(len(later.variances), dtype=torch.bool)
    nearby[window] = True
    effects = torch.einsum("gt,gtb->gb", directions, later.products)
    return _profile(later, effects, nearby, directions, nearby, blocks)


def _profile(
    sums: Sums,
    effects: Tensor,
    nearby: Tensor,
    directions: Tensor,
    clearest: Tensor,
    blocks: list[int],
) -> Profile:
    products, square = sums.products[..., clearest].sum(-1), torch.tensor(0.0)
    for start, end in pairwise([0, *blocks]):
        part = products[:, start:end]
        noise = (part - part.mean(0)).square().sum()
        excess = part.sum(0).square().sum() - noise
        square += excess * (excess > 2 * noise * (2 / (end - start)) ** 0.5)
    scale = (square.sqrt() / effects[:, clearest].sum().clamp_min(1e-30)).clamp(1, _MOST_SCALE)
    variances = (effects - effects.mean(0)).square().sum(0).maximum(sums.variances)
    return Profile(effects * nearby, variances, directions.mean(0), float(scale))


def _cube_root_moments(freedom: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation of the cube root of a χ² (Wilson and Hilferty)."""
    variance = 2 / (9 * freedom)
    return freedom ** (1 / 3) * (1 - variance), freedom ** (1 / 3) * variance.sqrt()


def _windows(bins: int) -> tuple[Tensor, Tensor]:
    """Overlapping runs of 1, 2, 4, … bins."""
    windows = {
        (start, min(start + 2**power, bins))
        for power in range(bins.bit_length() + 1)
        for start in range(0, bins, max(2**power // 4, 1))
    }
    starts, stops = torch.tensor(sorted(windows)).T
    return starts, stops


def _held_out_directions(products: Tensor, blocks: list[int]) -> Tensor:
    """For each group, the effect's direction among the terms according to the other groups.

    Noise then cannot add to the effect's size. Each block is shrunk as by James and Stein.
    """
    others = products.sum(0) - products
    noise = (products - products.mean(0)).square().sum(0)
    for start, end in pairwise([0, *blocks]):
        power = others[:, start:end].square().sum(1, keepdim=True).clamp_min(1e-30)
        others[:, start:end] *= (1 - noise[start:end].sum() / power).clamp_min(0.01)
    return torch.nn.functional.normalize(others, eps=1e-30)
