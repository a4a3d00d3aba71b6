"""Turns earnings into the payments that a schedule predicts, across the cuts between batches."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from hca_rllib.redistribution.schedule import Schedule
from hca_rllib.redistribution.steps import Steps

_LONG_AGO = -(2**40)


class Payments(NamedTuple):
    paid: Tensor  # [N, T, D]
    settled: Tensor  # [E, D], what was still owed on each payday, in row-major order
    paydays: Tensor  # [N, T] bool
    is_known: Tensor  # [N, T] bool; false where the ledger missed earnings that may be paid here
    waits: Tensor  # [N, T], the steps since the last payday or the episode's start, this included


class Ledger:
    """Keeps D columns of earnings for N envs. Successive calls continue the same rows."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._next_ages: Tensor | None = None

    def post(self, earned: Tensor, steps: Steps, cuts: Tensor | None = None) -> Payments:
        """`earned` is [N, T, D]. `cuts` [N, T] marks steps that do not follow the one before."""
        schedule, ages = self.schedule, steps.ages
        rows, length, columns = earned.shape
        if self._next_ages is None or len(self._next_ages) != rows:
            self._next_ages = ages.new_full((rows,), -1)
            self._start, self._opened = ages.new_zeros(2, rows, 1)
            self._history = earned.new_zeros(rows, schedule.longest_lag, columns)
            self._owed = earned.new_zeros(rows, columns)
        times = torch.arange(length, device=ages.device)
        paydays = schedule.paydays(steps)
        expected = torch.cat([self._next_ages[:, None], ages[:, :-1] + 1], 1)
        starts = (ages == 0) | (ages != expected)
        starts = starts if cuts is None else starts | cuts
        start = _latest(starts, times, self._start)
        opened = _latest(starts | pad(paydays[:, :-1], (1, 0)), times, self._opened)

        paid = self._pay_bands(earned, times, start)
        balance = pad((earned - paid).cumsum(1), (0, 0, 1, 0))

        def owed_after(row: Tensor, time: Tensor) -> Tensor:
            since = opened[row, time]
            carried = self._owed[row] * (since < 0)[:, None]
            return balance[row, time + 1] - balance[row, since.clamp_min(0)] + carried

        due = paydays.nonzero(as_tuple=True)
        settled = owed_after(*due)
        if schedule.settles:
            paid = paid.index_put(due, settled, accumulate=True)

        missed_the_start = ages > times - start
        may_be_earlier = times - start < schedule.longest_lag
        if schedule.payday_share:
            may_be_earlier = may_be_earlier | (paydays & (opened == start))

        every_row = torch.arange(rows, device=ages.device)
        self._owed = owed_after(every_row, times[-1].expand(rows)).detach()
        self._start = start[:, -1:] - length
        self._opened = torch.where(paydays[:, -1:], 0, opened[:, -1:] - length)
        self._next_ages = ages[:, -1] + 1
        is_known = ~(missed_the_start & may_be_earlier)
        return Payments(paid, settled, paydays, is_known, times + 1 - opened)

    def _pay_bands(self, earned: Tensor, times: Tensor, start: Tensor) -> Tensor:
        """A band's payment is a difference of two running totals, whatever its width."""
        paid, reach = torch.zeros_like(earned), self.schedule.longest_lag
        if not reach:
            return paid
        recent = torch.cat([self._history, earned], 1)
        self._history = recent[:, -reach:].detach()
        totals = pad(recent.cumsum(1), (0, 0, 1, 0))
        offsets = totals.shape[1] * torch.arange(len(earned), device=start.device)[:, None] + reach

        def total_before(time: Tensor) -> Tensor:
            places = (torch.maximum(time, start) + offsets).flatten()
            return totals.flatten(0, 1).index_select(0, places).view_as(earned)

        for first, last, share in self.schedule.bands:
            in_band = total_before(times - first + 1) - total_before(times - last)
            paid = paid.add(in_band, alpha=share / (last + 1 - first))
        return paid


def _latest(marks: Tensor, times: Tensor, before: Tensor) -> Tensor:
    """[N, T], the time of the latest mark, or `before` [N, 1] until there is one."""
    return torch.maximum(torch.where(marks, times, _LONG_AGO).cummax(1).values, before)
