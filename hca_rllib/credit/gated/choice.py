"""Which outcomes to bet on, given what the classifier predicts for held-out decisions."""

from typing import NamedTuple

import torch
from torch import Tensor

from hca_rllib.credit.gated import rules
from hca_rllib.credit.gated.classifier import Fit, z_scores
from hca_rllib.credit.gated.outcomes import NEAR, WHOLE
from hca_rllib.credit.gated.thresholds import Thresholds


class Choice(NamedTuple):
    """Both [K]."""

    mix: Tensor  # how much of each outcome is bet on, from 0 to 1
    lead_z: Tensor  # 0 for outcomes that may not open a gate


def choose_outcomes(fit: Fit, held_out: Tensor, z: Tensor, thresholds: Thresholds) -> Choice:
    """The clearest split's significant outcomes, and another split's if they tell more.

    A cost may show best by its lag and a rare loss by its size, and the bet needs both.
    """

    def is_significant(scores: Tensor) -> Tensor:
        return rules.confidence(scores, thresholds.significance) > 0

    missed = rules.beyond_gae(held_out, fit.noises, thresholds.lead_over_gae)
    significant = is_significant(z)
    leads = significant & is_significant(z_scores(missed, fit.surprises))
    leads[NEAR] = False
    first = rules.clearest_split(z, significant, leads).to(z)
    if not first.any():
        return Choice(first, z * leads)

    slopes = fit.outcome_covariance(first[:, None])[:, 0] / fit.noise(first).square()
    z_added = z_scores(*(part - (part @ first).outer(slopes) for part in (held_out, fit.surprises)))
    adds = is_significant(z_added) & (first == 0)
    adds[WHOLE] = False  # that is the estimate of the other rewards, which every bet has
    second = rules.clearest_split(z_added, adds, adds).to(z)
    if not second.any():
        return Choice(first, z * leads)
    both = torch.stack([first, second], 1)
    shares = rules.union(both.T @ fit.outcome_covariance(both))
    return Choice(both @ shares, torch.where(second > 0, z_added, z * leads))
