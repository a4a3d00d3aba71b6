"""Proposes delays: the lags at which rewards follow the features, and the period of payments."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from hca_rllib.redistribution.ledger import Ledger
from hca_rllib.redistribution.schedule import MOST_BANDS, Band, Schedule
from hca_rllib.redistribution.steps import Steps

LONGEST_LAG = 1024
_LONGEST_PERIOD = 256
_BROAD_BANDS = 2, 8, 32  # their first lags
_ERA_STEPS = 4096
_WIDTHS = sorted({round(1.2**power) for power in range(36)})
# Squared z scores. Narrow bands are many, so each pays for what the best of them gets by luck.
_NARROW_PRICE = 3.0
_TO_PROPOSE = 8.0
_TO_ADD_A_BAND = 4.0
_TO_ADD_A_PAYDAY = 16.0
_OUTLIERS = 8
_LEAST_SHARE = 0.02


def propose_band(features: Tensor, residuals: Tensor, steps: Steps) -> Band | None:
    """The lags at which the unexplained rewards follow the features [N, T, D] most clearly."""
    products, variances = _lagged_correlations(features, residuals, steps)
    band, score = _best_band(products, variances, lambda z: (z.square_() - 4).relu_().sum(-1))
    return band if score > _TO_PROPOSE else None


def broad_bands(steps: Steps) -> list[Band]:
    """In much noise the regression confirms a rough delay long before the lags stand out."""
    longest = int(steps.ages.max())
    return [Band(first, 8 * first, 1.0) for first in _BROAD_BANDS if 4 * first <= longest]


def fit_bands(earned: Tensor, residuals: Tensor, steps: Steps) -> Schedule:
    """The schedule by which `earned` [N, T] best explains the rewards that are not paid at once."""
    products, variances = _lagged_correlations(earned[..., None], residuals, steps)
    bands: list[Band] = []
    while len(bands) < MOST_BANDS:
        band, score = _best_band(products, variances, lambda z: z[..., 0].relu().square())
        if band is None or (bands and score <= _TO_ADD_A_BAND):
            break
        lags = slice(band.first, band.last + 1)
        products[lags] -= variances[lags] * products[lags].sum() / variances[lags].sum()
        bands.append(band)
    return _share_out(bands, earned[..., None], residuals, steps) if bands else Schedule()


def _share_out(bands: list[Band], earned: Tensor, residuals: Tensor, steps: Steps) -> Schedule:
    """Non-negative least squares on the exact payments, with the episode's end as one more band."""
    options = [Schedule((band,), settles=False) for band in bands] + [Schedule()]
    posted = [Ledger(option).post(earned, steps) for option in options]
    is_known = torch.stack([payments.is_known for payments in posted]).all(0)
    columns = torch.cat([payments.paid for payments in posted], -1).double()
    ordinary = is_known & ~steps.ended
    shares = _non_negative_fit(columns[ordinary][:, :-1], residuals[ordinary].double())
    if not shares.sum():
        return Schedule()

    # An episode's last reward tells whether debts are paid then, and what else waits until then.
    known_ends = is_known[steps.ended]
    debts = torch.cat([payments.settled for payments in posted], -1).double()[known_ends]
    ends = is_known & steps.ended
    unexplained = residuals[ends] - columns[ends][:, :-1] @ shares
    owed, total = debts[:, :-1] @ shares, debts[:, -1]
    settles = not bool(owed @ unexplained < owed @ owed / 2)
    rest = unexplained - owed * settles
    waiting = float(total @ rest / (total @ total).clamp_min(1e-200))
    gain = len(rest) * (rest.square().sum() / (rest - waiting * total).square().sum()).log()
    waiting = waiting if settles and waiting > 0 and gain > _TO_ADD_A_PAYDAY else 0.0

    shares = shares * (shares > _LEAST_SHARE * shares.sum())
    shares = shares / (shares.sum() + waiting)
    kept = (band._replace(share=s) for band, s in zip(bands, shares.tolist(), strict=True) if s)
    return Schedule(tuple(kept), settles=settles)


def _non_negative_fit(columns: Tensor, targets: Tensor) -> Tensor:
    """Drops the most negative weight until none is left."""
    gram, cross = columns.T @ columns, columns.T @ targets
    is_used = torch.ones_like(cross)
    while True:
        weights = torch.linalg.pinv(gram * is_used * is_used[:, None]) @ (cross * is_used) * is_used
        if weights.min() >= 0:
            return weights
        is_used[weights.argmin()] = 0


def propose_period(residuals: Tensor, steps: Steps) -> int:
    """The period at whose multiples the rewards are much larger than elsewhere, or 0."""
    places, ordinary = steps.ages + 1, ~steps.ended
    ordinary = ordinary & (places <= 16 * _LONGEST_PERIOD)
    places, squares = places[ordinary], residuals[ordinary].double().square()
    if not squares.sum():
        return 0
    # A few outliers must not make a period of the step at which they happened to fall.
    squares = squares.clamp_max(squares.topk(min(_OUTLIERS, len(squares))).values[-1]) + 1e-100
    totals, counts = places.bincount(squares), places.bincount().double()
    periods = torch.arange(2, _LONGEST_PERIOD + 1, device=places.device)
    is_multiple = (torch.arange(len(totals), device=places.device) % periods[:, None] == 0).double()
    on, off = is_multiple @ counts, counts.sum() - is_multiple @ counts
    mean = squares.mean()
    on_variance = is_multiple @ totals / on.clamp_min(1) / mean + 1e-6
    off_variance = (1 - is_multiple) @ totals / off.clamp_min(1) / mean + 1e-6
    gains = -(on * on_variance.log() + off * off_variance.log()) * (on_variance > 3 * off_variance)
    return int(periods[gains.argmax()]) if gains.max() > 3 * _TO_ADD_A_PAYDAY else 0


def _lagged_correlations(features: Tensor, rewards: Tensor, steps: Steps) -> tuple[Tensor, Tensor]:
    """Σ_s x_s r_(s+k) within episodes, in standard units, [lags, D], and its variance by chance.

    Only what is new in each feature is used. A slow feature would follow the reward at every lag.
    """
    follows = pad(steps.ages[:, 1:] == steps.ages[:, :-1] + 1, (1, 0)).flatten()
    counted = ~steps.ended.flatten()  # a last step's pay is special, and nothing follows it
    features = _detrended(features.flatten(0, 1), steps, counted)
    earlier = features.roll(1, 0).mul_(follows[:, None])
    inertia = (features * earlier).sum(0) / features.square().sum(0).clamp_min(1e-30)
    inertia = inertia.clamp(0, 0.9)
    news = features.addcmul_(earlier, inertia, value=-1)
    news = news.div_(news.square().mean(0).sqrt().clamp_min(1e-30))
    rewards = _detrended(rewards.reshape(-1, 1), steps, counted)[:, 0]
    rewards = rewards - inertia.median() * rewards.roll(1) * (follows & counted)
    rewards = rewards / rewards.square().mean().sqrt().clamp_min(1e-30)

    starts = (~follows).nonzero()[:, 0]
    lengths = starts.diff(append=starts.new_tensor([len(follows)]))
    lags = min(int(lengths.max()), LONGEST_LAG + 1)
    products = news.new_zeros(lags, news.shape[1])
    # Episodes of like length are transformed together, each padded so that none wraps around.
    sizes = 2 ** (lengths + lengths.clamp_max(lags)).log2().ceil().long()
    for size in sizes.unique().tolist():
        longest = int(lengths[sizes == size].max())
        times = torch.arange(longest, device=starts.device)
        is_inside = times < lengths[sizes == size, None]
        places = (starts[sizes == size, None] + times) * is_inside
        spectrum = torch.fft.rfft(rewards[places] * is_inside, size)[:, None]
        causes = torch.fft.rfft((news[places] * is_inside[..., None]).mT, size)
        crossed = torch.fft.irfft((causes.conj() * spectrum).sum(0), size)
        products[: min(longest, lags)] += crossed[:, : min(longest, lags)].T
    steps_left = (starts + lengths - 1).repeat_interleave(lengths) - torch.arange(len(follows)).to(
        starts
    )
    variances = torch.zeros_like(products).index_add_(
        0, steps_left.clamp_max(lags - 1), news.square()
    )
    return products, variances.flip(0).cumsum(0).flip(0)


def _detrended(values: Tensor, steps: Steps, counted: Tensor) -> Tensor:
    """[S, D] less their trends over an episode and over training. Trends always correlate."""
    rows, length = steps.ages.shape
    eras = torch.arange(length, device=values.device) * rows // _ERA_STEPS
    weights = counted[:, None].to(values.dtype)
    deviations = values * weights
    for groups in (steps.ages.flatten().clamp_max(LONGEST_LAG), eras.repeat(rows)):
        counts = groups.bincount(weights[:, 0]).clamp_min(1)[:, None]
        totals = values.new_zeros(len(counts), values.shape[1]).index_add_(0, groups, deviations)
        deviations.addcmul_((totals / counts).index_select(0, groups), weights, value=-1)
    return deviations * (deviations.abs().amax(0) > 1e-4 * values.abs().amax(0))  # or only rounding


def _best_band(
    products: Tensor, variances: Tensor, score_of: Callable[[Tensor], Tensor]
) -> tuple[Band | None, float]:
    """`score_of` turns each band's z scores [B, D] into one number."""
    totals, running = products.cumsum(0), variances.cumsum(0)
    best, best_score = None, -math.inf
    for width in _WIDTHS:
        if width >= len(variances):
            break
        # The longest lags have few terms, whose sum is far from normal.
        variance = (running[width:] - running[:-width]).clamp_min(0.1 * variances[0] + 1)
        scores = score_of((totals[width:] - totals[:-width]) / variance.sqrt())
        score, before = (value.item() for value in scores.max(0))
        score -= _NARROW_PRICE * math.log(len(variances) / width)
        if score > best_score:
            best, best_score = Band(int(before) + 1, int(before) + width, 1.0), score
    return best, best_score
