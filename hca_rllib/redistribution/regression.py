"""Sparse Bayesian regression of the payments on the features, in closed form (Tipping 2001).

    r_t ≈ now · φ_t + earned · Σ_s φ_s P(step s is paid at t)

With rewards held to the end, an episode is one equation. The priors, which the data choose, let a
few dozen of those find the few features that matter.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hca_rllib.redistribution.ledger import Payments
from hca_rllib.redistribution.schedule import Schedule
from hca_rllib.redistribution.steps import Steps

# The columns of the sums of products: these three, then φ, then its payments.
REWARD, PAYDAY, ENDED, FIRST_FEATURE = range(4)
_ITERATIONS = 10
# No step's earnings count as known better than this share of their spread. Otherwise large terms
# that cancel over an episode would be added, to fit the last digits of its return.
_STEP_ERROR = 0.2
_POOLING = 0.1  # how many features' worth of evidence a group gives to each member's prior
# Shares of the rewards' mean square. An exact fit to a few sparse rewards would otherwise count
# as overwhelming evidence from every step that paid nothing.
_LEAST_NOISE, _LEAST_ORDINARY_NOISE = 1e-6, 1e-3


class Sums(NamedTuple):
    """Ordinary steps and paydays differ in their noise, so each kind has sums of its own."""

    products: Tensor  # [2, K, K], float64
    counts: Tensor  # [2]


class Fit(NamedTuple):
    weights: Tensor  # [K], zero for the columns that were left out
    noise: (
        Tensor  # [2], the variance of an ordinary step, and of a payday for each step that it pays
    )
    log_evidence: float


def payday_sizes(payments: Payments) -> Tensor:
    """[N, T], how many steps' earnings a payday pays, and at least 1. Errors add up over those."""
    return torch.where(payments.paydays, payments.paid[..., 0].clamp_min(1), 1)


def sum_products(features: Tensor, payments: Payments, steps: Steps, schedule: Schedule) -> Sums:
    size = features.shape[-1]
    flags = torch.stack([steps.rewards, payments.paydays, steps.ended], -1)
    columns = [flags, features, payments.paid[..., :size]]
    products = features.new_zeros(2, *[FIRST_FEATURE + 2 * size] * 2, dtype=torch.float64)

    is_ordinary = payments.is_known & ~payments.paydays
    rows = torch.cat(columns if schedule.bands else columns[:2], -1)
    rows = rows.mul_(is_ordinary[..., None]).flatten(0, 1).double()
    products[0, : rows.shape[1], : rows.shape[1]] = rows.T @ rows

    due = (payments.is_known & payments.paydays).nonzero(as_tuple=True)
    rows = torch.cat([column[due] for column in columns], -1).double()
    products[1] = rows.T @ (rows / payday_sizes(payments)[due][:, None])
    return Sums(products, torch.stack([is_ordinary.sum(), due[0].new_tensor(len(rows))]).double())


def fit_late(sums: Sums, group_sizes: Sequence[int]) -> Fit:
    """Rewards that come at once, and earnings that are paid by the schedule."""
    return _fit(sums, FIRST_FEATURE, [*group_sizes, *group_sizes], sum(group_sizes))


def fit_on_time(sums: Sums, group_sizes: Sequence[int]) -> Fit:
    """The rival without earnings. It knows the paydays, which alone explain no credit."""
    return _fit(sums, PAYDAY, [1, 1, *group_sizes], sum(group_sizes))


def predict_on_time(weights: Tensor, features: Tensor, paydays: Tensor, steps: Steps) -> Tensor:
    flags = weights[PAYDAY] * paydays + weights[ENDED] * steps.ended
    return flags + features @ weights[FIRST_FEATURE:][: features.shape[-1]]


def _fit(sums: Sums, first: int, group_sizes: Sequence[int], feature_count: int) -> Fit:
    counts, device = sums.counts, sums.counts.device
    squares = sums.products[:, REWARD, REWARD]
    groups = torch.arange(len(group_sizes)).repeat_interleave(torch.tensor(group_sizes)).to(device)
    used = torch.arange(first, first + len(groups), device=device)
    is_possible = _may_have_weight(sums)[used]
    used, groups = used[is_possible], groups[is_possible]
    gram, cross = sums.products[:, used[:, None], used], sums.products[:, used, REWARD]
    is_earned = used >= FIRST_FEATURE + feature_count

    # A prior is the variance that a feature adds to one step's reward, so units never matter.
    sizes = sums.products.diagonal(dim1=1, dim2=2).sum(0)
    features = sizes[FIRST_FEATURE : FIRST_FEATURE + feature_count]
    per_step = torch.cat([sizes[:FIRST_FEATURE], features, features])[used]
    units = torch.where(per_step > 0, 1 / per_step, 0)
    reach = sizes[used] * units
    priors = squares.sum() / _group_sums(reach, groups).clamp_min(1e-12)
    if is_earned.any():  # terms that cancel over an episode start no larger than the constant
        priors[is_earned] = priors[is_earned].clamp(max=priors[is_earned][0])
    least = _LEAST_NOISE * squares.sum() / counts.sum().clamp_min(1) + 1e-200
    least = least + _LEAST_ORDINARY_NOISE * squares / counts.clamp_min(1) * counts.new_tensor(
        [1, 0]
    )
    noise = 0.3 * squares / counts.clamp_min(1) + least
    identity = torch.eye(len(groups), dtype=gram.dtype, device=device)

    padded = gram.new_zeros(len(sizes))
    for iteration in range(_ITERATIONS):
        deviations = (priors * units).sqrt()
        scales = deviations[:, None] * deviations
        precision = (gram[0] / noise[0] + gram[1] / noise[1]).mul_(scales)
        # The jitter exceeds the sums' rounding, which features that repeat each other lay bare.
        factor = torch.linalg.cholesky(precision + identity * (1 + 1e-11 * precision.diagonal()))
        inverse = torch.cholesky_inverse(factor)
        covariance = inverse * scales
        padded[used] = weights = covariance @ (cross / noise[:, None]).sum(0)
        determined = (1 - inverse.diagonal()).clamp_min(1e-12)
        errors = (squares - 2 * cross @ weights + gram @ weights @ weights).clamp_min(0)
        if iteration == _ITERATIONS - 1:
            break
        spent = (gram * covariance).sum((1, 2)) / noise
        noise = (errors + 0.1 * noise) / ((counts - spent).clamp_min(0) + 0.1) + least
        noise[1] += _STEP_ERROR**2 * _step_variance(sums, padded[-feature_count:])
        shown = weights.square() * per_step
        pooled = _group_sums(shown, groups) / _group_sums(determined, groups)
        priors = (shown + _POOLING * pooled) / (determined + _POOLING)

    # From the errors, because the shorter formula loses all its digits where the fit is exact.
    surprise = (weights / deviations).nan_to_num().square().sum()
    misfit = (errors / noise + counts * noise.log()).sum() + surprise
    # The priors were chosen on the same data, so each determined weight pays once more.
    log_evidence = -(misfit + determined.sum()) / 2 - factor.diagonal().log().sum()
    return Fit(padded, noise, float(log_evidence))


def _may_have_weight(sums: Sums) -> Tensor:
    """[K]. A fit costs the cube of its columns, and often half of them can only get weight 0."""
    ordinary, on_paydays = sums.products.diagonal(dim1=1, dim2=2) > 0
    return ordinary | on_paydays if ordinary[REWARD] else on_paydays & ~ordinary


def _step_variance(sums: Sums, weights: Tensor) -> Tensor:
    """The variance over ordinary steps of what `weights` make of the features."""
    features = slice(FIRST_FEATURE, FIRST_FEATURE + len(weights))
    moments = sums.products[0, features, features] @ weights / sums.counts[0].clamp_min(1)
    return (weights @ moments - moments[0].square()).clamp_min(0)


def _group_sums(values: Tensor, groups: Tensor) -> Tensor:
    """For each value, the sum over its group."""
    return groups.bincount(values)[groups]
