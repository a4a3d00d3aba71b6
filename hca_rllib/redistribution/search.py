"""Finds the schedule that explains a stretch of experience best."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from hca_rllib.redistribution import delays, materiality
from hca_rllib.redistribution.ledger import Ledger
from hca_rllib.redistribution.regression import (
    FIRST_FEATURE,
    Fit,
    Sums,
    fit_late,
    fit_on_time,
    predict_on_time,
    sum_products,
)
from hca_rllib.redistribution.schedule import ANY_PAYMENT, Schedule
from hca_rllib.redistribution.steps import Steps

LEAST_UNEXPLAINED = 0.05
_MOSTLY_NOISE = 0.9  # unexplained
_CLEAR_GAIN = 50.0
_STEPS_AT_ONCE = 8192
_NUMBERS_SEARCHED = 2**24
_REFINEMENTS = 3
_BAND_PRICE, _BAND_SHARE = 4.0, 0.04


def most_steps_searched(feature_count: int) -> int:
    return _NUMBERS_SEARCHED // feature_count


class Candidate(NamedTuple):
    ledger: Ledger  # has seen the experience, so it can go on with the next batch
    sums: Sums
    late: Fit
    on_time: Fit

    @property
    def gain(self) -> float:
        """The log of the Bayes factor for late rewards, less a price for choosing each band.

        Sparse rewards overstate all evidence alike, so part of the price is a share of it.
        """
        gain, bands = (
            self.late.log_evidence - self.on_time.log_evidence,
            len(self.ledger.schedule.bands),
        )
        return gain - bands * (_BAND_PRICE + _BAND_SHARE * abs(gain))


class ScheduleSearch:
    """`features` [N, T, D] are those of `steps`."""

    def __init__(self, steps: Steps, features: Tensor, group_sizes: Sequence[int]) -> None:
        self._steps, self._features, self._group_sizes = steps, features, group_sizes
        self._posted: dict[Schedule, tuple[Ledger, Sums, Fit]] = {}
        self._tried: dict[Schedule, Candidate] = {}

    @cached_property
    def pays_only_at_ends(self) -> bool:
        return not self._steps.rewards[~self._steps.ended].any()

    @cached_property
    def unexplained(self) -> float:
        """The share of the rewards' variance that a step's own features leave unexplained."""
        rewards, ended = self._steps.rewards, self._steps.ended
        share = materiality.unexplained_share(rewards, self._residuals, ended)
        if share < LEAST_UNEXPLAINED:
            return share
        return materiality.unexplained_share(rewards, self._residuals - self._nonlinear, ended)

    @cached_property
    def _on_time(self) -> Tensor:
        rewards, ended = self._steps.rewards, self._steps.ended
        if self.pays_only_at_ends:
            # A last observation often gives away the score, which was still earned before it.
            return ended * rewards[ended].mean()
        *_, fit = self._post(Schedule())
        return predict_on_time(fit.weights.float(), self._features, ended, self._steps)

    @cached_property
    def _residuals(self) -> Tensor:
        return self._steps.rewards - self._on_time

    @cached_property
    def _nonlinear(self) -> Tensor:
        if self.pays_only_at_ends:
            return torch.zeros_like(self._residuals)
        return materiality.nonlinear_part(self._features, self._residuals, ~self._steps.ended)

    def run(self, current: Schedule | None = None, earned: Tensor | None = None) -> Candidate:
        """`current` is the schedule in use, and `earned` what its model makes of the steps."""
        steps = self._steps
        self._try(Schedule())
        if current is not None:
            self._try(current)
        ordinary = ~steps.ended
        columns = steps.rewards[ordinary], self._residuals[ordinary], steps.ended[ordinary]
        if not self.pays_only_at_ends and (
            materiality.unexplained_share(*columns) > LEAST_UNEXPLAINED
        ):
            if period := delays.propose_period(self._residuals, steps):
                self._try(Schedule(period=period))
            if (steps.rewards == 0).float().mean() > 0.5:
                self._try(Schedule(period=ANY_PAYMENT))
            if band := delays.propose_band(self._features, self._residuals, steps):
                self._try(Schedule((band,)))
            if self.unexplained > _MOSTLY_NOISE and self.best().gain < _CLEAR_GAIN:
                for band in delays.broad_bands(steps):
                    self._try(Schedule((band,)))
            best = self.best()
            self._refine(best, earned if best.ledger.schedule == current else None)
        return self.best()

    def best_material(self) -> Candidate | None:
        ranked = sorted(self._tried.values(), key=lambda candidate: -candidate.gain)
        return next((c for c in ranked if c.gain > 0 and self.is_material(c)), None)

    def is_material(self, candidate: Candidate) -> bool:
        schedule, steps = candidate.ledger.schedule, self._steps
        on_time = self._on_time + self._nonlinear
        paydays = schedule.paydays(steps)
        if steps.rewards[~paydays].any():
            # Where other rewards come on time, so may a payday's, such as the cost of a crash.
            on_time = on_time + materiality.nonlinear_part(
                self._features, steps.rewards - on_time, paydays
            )
        return materiality.is_material(schedule, *self._parts(candidate.late), on_time, steps)

    def best(self) -> Candidate:
        return max(self._tried.values(), key=lambda candidate: candidate.gain)

    def _refine(self, candidate: Candidate, earned: Tensor | None = None) -> None:
        """Fits the delay to the earnings and the earnings to the delay, in turn."""
        for _ in range(_REFINEMENTS):
            if candidate.gain <= 0 or not self.is_material(candidate):
                return
            now, linear = self._parts(candidate.late)
            earned = linear if earned is None else earned
            refined = self._try(delays.fit_bands(earned, self._steps.rewards - now, self._steps))
            if refined.gain <= candidate.gain:
                return
            candidate, earned = refined, None

    def _parts(self, fit: Fit) -> tuple[Tensor, Tensor]:
        """What each step is paid at once, and what it earns."""
        now, earned = fit.weights[FIRST_FEATURE:].view(2, -1).float()
        return self._features @ now, self._features @ earned

    def _try(self, schedule: Schedule) -> Candidate:
        if schedule not in self._tried:
            ledger, sums, on_time = self._post(schedule)
            late = fit_late(sums, self._group_sizes)
            self._tried[schedule] = Candidate(ledger, sums, late, on_time)
        return self._tried[schedule]

    def _post(self, schedule: Schedule) -> tuple[Ledger, Sums, Fit]:
        """The ledger and the sums after all steps, and the on-time model's fit to them."""
        if schedule in self._posted:
            return self._posted[schedule]
        ledger, (rows, length) = Ledger(schedule), self._steps.rewards.shape
        span, total = max(_STEPS_AT_ONCE // rows, 1), None
        for start in range(0, length, span):
            times = slice(start, start + span)
            steps, features = self._steps.times(times), self._features[:, times]
            earned = torch.cat([features, steps.corrections[..., None]], -1)
            sums = sum_products(features, ledger.post(earned, steps), steps, schedule)
            total = sums if total is None else Sums(*map(torch.add, total, sums, strict=True))
        assert total is not None
        self._posted[schedule] = ledger, total, fit_on_time(total, self._group_sizes)
        return self._posted[schedule]
