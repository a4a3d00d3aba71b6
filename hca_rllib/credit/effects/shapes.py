"""Fits a noisy effect by lag with a few simple delay distributions.

A running sum of the raw effects would also collect the noise of every lag at which nothing is paid.
"""

import torch
from torch import Tensor

_MOST_PARTS = 6
_FURTHER_PART_Z = 4.0


def delay_shapes(edges: Tensor) -> Tensor:
    """[shapes, bins], each summing to 1: even spreads, log-normals, and decays after a wait."""
    places, widths, lags = torch.arange(len(edges) - 1), edges.diff(), edges - 0.5
    first, last = torch.triu_indices(len(places), len(places))[..., None]
    # Wide spreads need no exact ends.
    coarseness = (last - first) // 24 + 1
    even = ((places >= first) & (places <= last))[(first % coarseness == 0)[:, 0]] * widths
    scales = torch.logspace(0, float(edges[-1].log10()), 48)[:, None]
    spreads = torch.tensor([0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.7, 1.0])[:, None, None]
    log_normal = torch.special.ndtr((lags / scales).log() / spreads).diff().flatten(0, 1)
    waits = lags[:-1:2, None, None]
    decaying = -(-(lags - waits).clamp_min(0) / scales[::2]).exp().diff().flatten(0, 1)
    shapes = torch.cat([even, log_normal, decaying])
    # Little is known of a shape that mostly lies past the longest lag.
    shapes = shapes[shapes.sum(1) > 0.9]
    return shapes / shapes.sum(1, keepdim=True)


def fit_shapes(effects: Tensor, variances: Tensor, exposure: Tensor, shapes: Tensor) -> Tensor:
    """For each row of `effects`, a sum of parts that fits it when multiplied by `exposure`.

    A part is the mean of all shapes, each weighted by its likelihood given the other parts. The
    first row decides how many parts there are; the others are resamples, with noise of their own.
    """
    errors = variances.sqrt()
    seen = shapes * exposure / errors
    lengths = seen.norm(dim=1, keepdim=True).clamp_min(1e-30)
    seen, shapes = seen / lengths, shapes / lengths

    def z_scores(parts: list[Tensor]) -> Tensor:
        return ((effects - sum(parts) * exposure) / errors @ seen.T).clamp_min(0)

    def part_for(z_scores: Tensor) -> Tensor:
        log_weights = z_scores.square() / 2
        weights = (log_weights - log_weights.amax(1, keepdim=True)).clamp_min(-30).softmax(1)
        return weights * z_scores @ shapes

    parts: list[Tensor] = []
    while len(parts) < _MOST_PARTS:
        remaining = z_scores(parts)
        if parts and remaining[0].max() < _FURTHER_PART_Z:
            break
        parts.append(part_for(remaining))
        for _ in range(len(parts) - 1):
            parts = [*parts[1:], part_for(z_scores(parts[1:]))]
    return torch.stack(parts).sum(0)


def quantiles(masses: Tensor, edges: Tensor, levels: Tensor) -> Tensor:
    """[..., levels], the first lags by which those shares of `masses` [..., bins] are paid."""
    running = masses.cumsum(-1)
    wanted = levels * running[..., -1:]
    bins = torch.searchsorted(running, wanted).clamp_max(len(edges) - 2)
    beyond = (running.gather(-1, bins) - wanted) / masses.gather(-1, bins).clamp_min(1e-30)
    return (edges[bins + 1] - 1 - (beyond * edges.diff()[bins]).floor()).maximum(edges[bins])
