"""From a recording to the sizes of the immediate and late effects, and the late one's delays."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from hca_rllib.credit.effects.covariances import Sums, lag_bins, lag_edges, sum_covariances
from hca_rllib.credit.effects.regressors import Regressors
from hca_rllib.credit.effects.scan import Profile, check_window, scan
from hca_rllib.credit.effects.shapes import delay_shapes, fit_shapes, quantiles
from hca_rllib.credit.recording import Recording

QUANTILES = (0.1, 0.5, 0.9)
MIN_STEPS = 100
_SAMPLE_ROWS = 50_000
_RESAMPLES = 200
_LEAST_EXPOSURE = 0.2
_DETECTABLE_Z = 6.0
_FALSE_ALARMS = 0.005  # for each of the immediate, the later and the final rewards
_LEAST_OVERLAP = 0.75
_WRONG_PLACES = 0.05

Suspect = Callable[[], Tensor | None]


class Estimate(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Effects:
    """An effect is the root mean square change in reward that a step's choice of action makes.

    None means that it could not be told from chance.
    """

    immediate: Estimate | None = None
    late: Estimate | None = None
    late_share: Estimate | None = None  # late / (immediate + late)
    final_share: Estimate | None = None  # of the late effect, held until the episode's end
    delay_quantiles: list[Estimate] | None = None  # at QUANTILES
    longest_delay: int | None = None  # by which 99% of the late effect is paid
    detectable: float | None = None  # a late effect of this size would show, however spread out
    suspected: tuple[int, int] | None = None  # the lags that were tested by themselves
    edges: Tensor = field(default_factory=lambda: torch.ones(1))  # of the bins of lags
    measured: Tensor | None = None  # [groups, bins], each group's part of the late effect
    fitted: Tensor | None = None  # [bins]
    # For each effect that was found, how it varies with features, steps and actions.
    patterns: list[Callable[[Tensor, Tensor, Tensor], Tensor]] = field(default_factory=list)


def measure_effects(
    recording: Recording,
    weights: Tensor | None = None,
    covariates: Tensor | None = None,
    seed: int = 0,
    suspect: Suspect = lambda: None,
) -> Effects:
    """Tests the actions of all steps together against the rewards at each later lag.

    Where `recording.policy` is only an estimate, `weights` [M] are its probabilities over the true
    ones, and `covariates` [M, C] are anything from before each action that may predict rewards.
    If no late effect stands out, `suspect` may give shares by lag, whose range is then tested by
    itself. It must not look at the actions.
    """
    count = len(recording.rewards)
    if count < MIN_STEPS:
        return Effects()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        sample = torch.randperm(count)[:_SAMPLE_ROWS]
        weights = torch.ones(count) if weights is None else weights
        covariates = torch.zeros(count, 0) if covariates is None else covariates
        regressors = Regressors(recording, sample, weights, covariates)
        return _measure(recording, regressors, sample, suspect) if regressors.blocks else Effects()


def _measure(
    recording: Recording, regressors: Regressors, sample: Tensor, suspect: Suspect
) -> Effects:
    count, edges, groups = len(recording.rewards), lag_edges(recording), len(recording.groups)
    covariances, shapes = sum_covariances(recording, regressors, sample, edges), delay_shapes(edges)
    # The first row is the recording itself, and the others are bootstrap resamples of its groups.
    draws = torch.randint(groups, (_RESAMPLES, groups))
    draws = torch.cat([torch.ones(1, groups), torch.nn.functional.one_hot(draws, groups).sum(1)])
    immediate, measured = torch.zeros(len(draws)), torch.zeros(groups, len(edges) - 1)
    later, final = torch.zeros(2, len(draws), len(edges) - 1)

    patterns: list[Callable[[Tensor, Tensor, Tensor], Tensor]] = []

    def find(sums: Sums, false_alarms: float = _FALSE_ALARMS) -> Profile | None:
        if profile := scan(sums, regressors.blocks, false_alarms):
            patterns.append(partial(regressors.pattern, profile.direction))
        return profile

    if profile := find(covariances.immediate):
        immediate = (draws @ profile.effects[:, 0] * profile.scale / count).clamp_min(0)
    reach, likely = 0, shapes
    profile = find(covariances.later)
    suspected = None
    if not profile and (shares := suspect()) is not None:
        # The actions' own evidence is then too weak to tell the delay, which is taken to be alike.
        bins = lag_bins(torch.arange(len(shares)), edges)
        usual = bins.bincount(shares / shares.sum(), len(edges) - 1)
        reached = quantiles(usual, edges, torch.tensor([0.01, 0.99])).long()
        suspected, (first, last) = (
            (int(reached[0]), int(reached[1])),
            lag_bins(reached, edges).tolist(),
        )
        window = slice(first, last + 1)
        if profile := check_window(covariances.later, covariances.final, regressors.blocks, window):
            patterns.append(partial(regressors.pattern, profile.direction))
            likely = torch.cat([usual[None], shapes[shapes.minimum(usual).sum(1) > _LEAST_OVERLAP]])
    if not profile and scan(covariances.final, regressors.blocks, _FALSE_ALARMS):
        # A late effect is then certain, and weaker evidence may place it before the end.
        profile = find(covariances.later, _WRONG_PLACES)
    if profile:
        exposure = _exposure(recording, regressors, sample, profile, edges)
        later = fit_shapes(draws @ profile.effects, profile.variances, exposure, likely)
        later *= profile.scale / count
        measured += profile.effects / exposure * profile.scale / count
        reach = int(quantiles(later[0], edges, torch.tensor([0.99])))
    # Within that reach, the last reward may only be settling what the end cut short.
    beyond = edges[:-1] > reach
    products, variances = covariances.final
    if profile := find(Sums(products * beyond, variances)):
        shapes = shapes[shapes @ beyond.float() > 0.9]
        final = fit_shapes(draws @ profile.effects, profile.variances, beyond, shapes)
        final *= profile.scale / count
        measured += profile.effects * profile.scale / count

    noise = (covariances.later.variances.sum() + covariances.final.variances.sum()).sqrt() / count
    effects = Effects(
        immediate=_estimate(immediate),
        detectable=_DETECTABLE_Z * float(noise),
        suspected=suspected,
        patterns=patterns,
    )
    masses = later + final
    late = masses.sum(1)
    if not late[0]:
        return effects
    *delays, longest = quantiles(masses, edges, torch.tensor([*QUANTILES, 0.99])).T
    return replace(
        effects,
        late=_estimate(late),
        late_share=_estimate(late / (immediate + late)),
        final_share=_estimate(final.sum(1) / late),
        delay_quantiles=[_interval(delay) for delay in delays],
        longest_delay=int(longest[0]),
        edges=edges,
        measured=measured,
        fitted=masses[0],
    )


def _exposure(
    recording: Recording, regressors: Regressors, sample: Tensor, profile: Profile, edges: Tensor
) -> Tensor:
    """For each lag, the share of the effect that starts early enough in its episode to be seen."""
    stakes = (regressors(sample)[0] @ (regressors.whitening @ profile.direction)).square()
    left = recording.steps_left[sample]
    by_last_lag = lag_bins(left - 1, edges).bincount(stakes * (left > 1), len(edges) - 1)
    too_late = pad(by_last_lag.cumsum(0)[:-1], (1, 0))
    return ((by_last_lag.sum() - too_late) / stakes.sum()).clamp_min(_LEAST_EXPOSURE)


def _estimate(draws: Tensor) -> Estimate | None:
    return _interval(draws) if draws[0] > 0 else None


def _interval(draws: Tensor) -> Estimate:
    low, high = draws.nanquantile(torch.tensor([0.025, 0.975]), interpolation="nearest").tolist()
    value = float(draws[0])
    return Estimate(value, min(low, value), max(high, value))
