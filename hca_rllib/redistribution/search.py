"""Finds the schedule that explains a stretch of experience best."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from hca_rllib.redistribution import delays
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
from hca_rllib.redistribution.steps import Steps, closes_stretch

_STEPS_AT_ONCE = 8192
_NUMBERS_SEARCHED = 2**24
_REFINEMENTS = 3
_LEAST_UNEXPLAINED = 0.05
_BAND_PRICE, _BAND_SHARE = 4.0, 0.04
_NEAR = 4  # steps
_LEAST_LATE_SIZE = 0.1  # of all that steps earn
_LEAST_LATE_VARIANCE = 0.25  # of what the on-time model explains, in rewards or in returns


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
        gain, bands = self.late.log_evidence - self.on_time.log_evidence, len(self.ledger.schedule.bands)
        return gain - bands * (_BAND_PRICE + _BAND_SHARE * abs(gain))


class ScheduleSearch:
    """`features` [N, T, D] are those of `steps`."""

    def __init__(self, steps: Steps, features: Tensor, group_sizes: Sequence[int]) -> None:
        self._steps, self._features, self._group_sizes = steps, features, group_sizes
        self._posted: dict[Schedule, tuple[Ledger, Sums]] = {}
        self._tried: dict[Schedule, Candidate] = {}

    def has_late_rewards(self) -> bool:
        """False if what happens in a step explains nearly all of its reward."""
        rewards = self._steps.rewards
        variation = rewards.var(correction=0) + 1e-4 * rewards.square().mean()
        return bool(self._residuals.square().mean() > _LEAST_UNEXPLAINED * variation)

    @cached_property
    def _residuals(self) -> Tensor:
        on_time = fit_on_time(self._post(Schedule())[1], self._group_sizes)
        return self._steps.rewards - self._parts(on_time)[0]

    def run(self, current: Schedule | None = None, earned: Tensor | None = None) -> Candidate:
        """`current` is the schedule in use, and `earned` what its model makes of the steps."""
        steps = self._steps
        self._try(Schedule())
        if current is not None:
            self._try(current)
        if steps.rewards[~steps.ended].any():
            if period := delays.propose_period(self._residuals, steps):
                self._try(Schedule(period=period))
            if (steps.rewards == 0).float().mean() > 0.5:
                self._try(Schedule(period=ANY_PAYMENT))
            if band := delays.propose_band(self._features, self._residuals, steps):
                self._try(Schedule((band,)))
            best = self.best()
            self._refine(best, earned if best.ledger.schedule == current else None)
        return self.best()

    def best_material(self) -> Candidate | None:
        ranked = sorted(self._tried.values(), key=lambda candidate: -candidate.gain)
        return next((c for c in ranked if c.gain > 0 and self.is_material(c)), None)

    def is_material(self, candidate: Candidate) -> bool:
        """Whether the late rewards are late enough, and large enough beside those on time.

        Features of earlier steps always mend a little of a linear model of on-time rewards.
        """
        steps, schedule = self._steps, candidate.ledger.schedule
        now, earned = self._parts(candidate.late)
        paydays = schedule.paydays(steps)
        moved = earned * ~paydays * (1 - schedule.lag_shares()[:_NEAR].sum())
        if moved.norm() <= _LEAST_LATE_SIZE * (now + earned).norm():
            return False
        payments = Ledger(schedule).post(earned[..., None], steps)
        usual = torch.zeros_like(now)
        for kind in (steps.ended, paydays & ~steps.ended, ~paydays):
            usual[kind] = steps.rewards[kind].mean()
        on_time = predict_on_time(candidate.on_time.weights.float(), self._features, paydays, steps)
        predictions = torch.stack([usual, on_time, now + payments.paid[..., 0]], -1)
        errors = ((steps.rewards[..., None] - predictions) * payments.is_known[..., None]).flatten(0, 1)
        stretches = closes_stretch(steps).flatten().roll(1).cumsum(0)
        summed = errors.new_zeros(int(stretches[-1]) + 1, 3).index_add_(0, stretches, errors)
        blind, on_time, late = torch.stack([errors.square().sum(0), summed.square().sum(0)], 1)
        return bool((on_time - late > _LEAST_LATE_VARIANCE * (blind - on_time).clamp_min(0)).any())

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
            ledger, sums = self._post(schedule)
            fits = fit_late(sums, self._group_sizes), fit_on_time(sums, self._group_sizes)
            self._tried[schedule] = Candidate(ledger, sums, *fits)
        return self._tried[schedule]

    def _post(self, schedule: Schedule) -> tuple[Ledger, Sums]:
        if schedule in self._posted:
            return self._posted[schedule]
        ledger, (rows, length) = Ledger(schedule), self._steps.rewards.shape
        span, total = max(_STEPS_AT_ONCE // rows, 1), None
        for start in range(0, length, span):
            times = slice(start, start + span)
            steps, features = self._steps.times(times), self._features[:, times]
            earned = torch.cat([features, steps.corrections[..., None]], -1)
            sums = sum_products(features, ledger.post(earned, steps), steps, schedule)
            total = sums if total is None else Sums(*map(torch.add, total, sums))
        assert total is not None
        self._posted[schedule] = ledger, total
        return ledger, total
