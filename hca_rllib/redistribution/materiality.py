"""Whether rewards that seem late are worth moving.

Features of earlier steps always mend a little of a linear model of rewards that are on time.
"""

import torch
from torch import Tensor

from hca_rllib.redistribution.ledger import Ledger
from hca_rllib.redistribution.schedule import Schedule
from hca_rllib.redistribution.steps import Steps, closes_stretch

_NEAR = 4  # steps
_LEAST_LATE_SIZE = 0.1  # of all that steps earn
_LEAST_LATE_VARIANCE = 0.25  # of what is explained on time, in rewards or in returns
_RANDOM_FEATURES = 96
_RIDGE = 10.0
_STEPS_FITTED = 8192


def unexplained_share(rewards: Tensor, residuals: Tensor, ended: Tensor) -> float:
    """Of the rewards' variance. That last rewards are larger than others is no part of it."""
    kinds = [rewards[kind] for kind in (ended, ~ended)]
    variation = sum((kind - kind.mean()).square().sum() for kind in kinds)
    return float(residuals.square().sum() / (variation + 1e-4 * rewards.square().sum() + 1e-30))


def nonlinear_part(features: Tensor, residuals: Tensor, among: Tensor) -> Tensor:
    """[N, T], what random features of the steps `among` explain of their residuals.

    The odd steps' fit predicts the even ones, and the other way round.
    """
    inputs, targets, part = features[among], residuals[among], torch.zeros_like(residuals)
    inputs /= inputs.square().mean(0).sqrt().clamp_min(1e-20)
    mixing = torch.randn(inputs.shape[1], _RANDOM_FEATURES).to(inputs) / inputs.shape[1] ** 0.5
    hidden, predictions = (
        torch.cat([inputs, (inputs @ mixing).abs_()], 1),
        torch.zeros_like(targets),
    )
    stride = 2 * max(len(targets) // _STEPS_FITTED, 1)
    for first in (0, 1):
        rows = hidden[first::stride].double()
        gram = rows.T @ rows + _RIDGE * torch.eye(rows.shape[1], device=rows.device)
        weights = torch.linalg.solve(gram, rows.T @ targets[first::stride].double())
        predictions[1 - first :: 2] = hidden[1 - first :: 2] @ weights.float()
    part[among] = predictions * ((targets - predictions).norm() < targets.norm())
    return part


def is_material(
    schedule: Schedule, now: Tensor, earned: Tensor, on_time: Tensor, steps: Steps
) -> bool:
    """`on_time` [N, T] is the best prediction of each reward from its own step."""
    paydays = schedule.paydays(steps)
    moved = earned * ~paydays
    if (
        moved.norm() * (1 - schedule.lag_shares()[:_NEAR].sum())
        <= _LEAST_LATE_SIZE * (now + earned).norm()
    ):
        return False
    payments = Ledger(schedule).post(earned[..., None], steps)
    predictions = [
        torch.zeros_like(now),
        on_time,
        now + earned * paydays,
        now + payments.paid[..., 0],
    ]
    errors = steps.rewards[..., None] - torch.stack(predictions, -1)
    for kind in (steps.ended, paydays & ~steps.ended, ~paydays):  # knowing the paydays is no merit
        errors[kind] -= errors[kind & payments.is_known].mean(0).nan_to_num()
    errors *= payments.is_known[..., None]
    # A last reward often follows a rule of its own, which a model of all steps only blurs.
    last = errors[steps.ended]
    errors[steps.ended, 1] = last[:, int(last[:, :2].square().sum(0).argmin())]
    errors = errors.flatten(0, 1)
    stretches = closes_stretch(steps).flatten().roll(1).cumsum(0)
    summed = errors.new_zeros(int(stretches[-1]) + 1, len(predictions)).index_add_(
        0, stretches, errors
    )
    blind, *rivals, late = torch.stack([errors.square().sum(0), summed.square().sum(0)], 1)
    rival = torch.minimum(*rivals)
    gains = rival - late
    return bool(gains[0] > 0 and (gains > _LEAST_LATE_VARIANCE * (blind - rival)).any())
