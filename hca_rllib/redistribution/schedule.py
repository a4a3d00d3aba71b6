"""When the reward that a step earned is paid."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from hca_rllib.redistribution.steps import Steps

MOST_BANDS = 8
ANY_PAYMENT = -1


class Band(NamedTuple):
    """A share of each step's earnings, paid evenly over the lags from `first` to `last`."""

    first: int
    last: int
    share: float


@dataclass(frozen=True)
class Schedule:
    """Earnings are paid over `bands`, and whatever is still owed is paid on the next payday.

    An episode's last step is a payday. So is every `period`-th step, or with `ANY_PAYMENT` every
    step whose reward is not zero. An env that never `settles` drops what it owes at the end.
    """

    bands: tuple[Band, ...] = ()
    period: int = 0
    settles: bool = True

    @property
    def longest_lag(self) -> int:
        return max((band.last for band in self.bands), default=0)

    @property
    def payday_share(self) -> float:
        """The share that waits for a payday however far that is."""
        share = 1 - sum(band.share for band in self.bands)
        return share if share > 1e-6 else 0.0

    def lag_shares(self) -> Tensor:
        """The share paid at each lag from 0 to `longest_lag`."""
        shares = torch.zeros(self.longest_lag + 1)
        for first, last, share in self.bands:
            shares[first : last + 1] += share / (last + 1 - first)
        return shares

    def mean_delay(self, waits: Tensor) -> float:
        """`waits` counts the steps since a payday, which on average is the wait for the next."""
        lagged = sum(share * (first + last) / 2 for first, last, share in self.bands)
        return lagged + self.payday_share * (float(waits.float().mean()) - 1)

    def is_like(self, other: Schedule) -> bool:
        return (bool(self.bands), self.period) == (bool(other.bands), other.period)

    def paydays(self, steps: Steps) -> Tensor:
        if self.period == ANY_PAYMENT:
            return steps.ended | (steps.rewards != 0)
        if self.period:
            return steps.ended | ((steps.ages + 1) % self.period == 0)
        return steps.ended

    def to_tensor(self) -> Tensor:
        """A fixed size, for checkpoints."""
        unused = [(0, 0, 0)] * (MOST_BANDS - len(self.bands))
        rows = [(len(self.bands), self.period, self.settles), *self.bands, *unused]
        return torch.tensor(rows, dtype=torch.float64)

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> Self:
        (count, period, settles), *rows = tensor.tolist()
        bands = (Band(int(first), int(last), share) for first, last, share in rows[: int(count)])
        return cls(tuple(bands), int(period), bool(settles))
