"""Keeps the meaning of a `gamma`: a reward that is paid later is worth less."""

import torch
from torch import Tensor, nn

from hca_rllib.redistribution.ledger import Payments
from hca_rllib.redistribution.schedule import Schedule

_PAYDAYS_REMEMBERED = 64


class DelayDiscounts(nn.Module):
    gaps: Tensor  # the steps between recent paydays

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.register_buffer("gaps", torch.zeros(_PAYDAYS_REMEMBERED, dtype=torch.long))

    def update(self, payments: Payments) -> None:
        gaps = payments.waits[payments.paydays & payments.is_known]
        self.gaps.copy_(torch.cat([self.gaps, gaps])[-_PAYDAYS_REMEMBERED:])

    def forward(self, schedule: Schedule, waits: Tensor) -> Tensor | float:
        """[N, T], E[γ^delay] for steps that come `waits` steps after a payday."""
        if self.gamma == 1:
            return 1.0
        shares = schedule.lag_shares()
        in_bands = float(shares @ self.gamma ** torch.arange(len(shares)).float())
        steps_left = self.gaps - waits[..., None]
        is_possible = steps_left >= 0
        total = (self.gamma ** steps_left.clamp_min(0) * is_possible).sum(-1)
        at_payday = torch.where(is_possible.any(-1), total / is_possible.sum(-1), 1.0)
        return in_bands + schedule.payday_share * at_payday
