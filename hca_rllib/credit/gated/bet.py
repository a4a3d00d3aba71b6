"""A bet that some outcomes carry an action's effect, and the estimate of what they leave out."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hca_rllib.credit.gated import rules
from hca_rllib.credit.gated.classifier import LANDMARKS, TINY, Encoded, Fit, evaluate, z_scores
from hca_rllib.credit.gated.outcomes import GAE, OUTCOME_COUNT, WHOLE, columns
from hca_rllib.credit.gated.thresholds import Thresholds

_LARGEST_Z = 5.0  # or overwhelming evidence at one state would open the gate at distant ones
_LEADS = 4  # the clearest outcomes, whose effects mark the states in which the bet applies


class Prediction(NamedTuple):
    """For some states [...]. Effects are [..., P], in units of the typical reward."""

    openness: Tensor
    effect: Tensor  # on the chosen outcomes
    rest: Tensor  # on all other rewards
    doubt: Tensor  # the share of the prior uncertainty about `rest` that remains
    baseline: Tensor  # the mean of the chosen outcomes


class Bet(nn.Module):
    chosen: Tensor  # [K], 1 for the outcomes that are bet on
    confidence: Tensor
    leads: Tensor  # [H, _LEADS, P]
    evidence: Tensor  # [H, _LEADS * P], the leads' squared z scores at each landmark
    size: Tensor  # of the clearest outcome's effect, where it has one
    effect: Tensor  # [H, P]
    baseline: Tensor  # [1 + H]
    noise: Tensor  # of the chosen outcomes
    rest_moments: Tensor  # [H, P]
    rest_variance: Tensor  # [1 + H]
    rest_is_clear: Tensor

    def __init__(self, score_size: int, thresholds: Thresholds) -> None:
        super().__init__()
        self.thresholds = thresholds
        shapes = {
            "chosen": [OUTCOME_COUNT],
            "leads": [LANDMARKS, _LEADS, score_size],
            "evidence": [LANDMARKS, _LEADS * score_size],
            **dict.fromkeys(("effect", "rest_moments"), (LANDMARKS, score_size)),
            **dict.fromkeys(("baseline", "rest_variance"), (1 + LANDMARKS,)),
            **dict.fromkeys(("size", "noise", "confidence"), ()),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("rest_is_clear", torch.tensor(False))

    def place(
        self, fit: Fit, held_out: Tensor, chosen: Tensor, lead_z: Tensor, confidence: Tensor
    ) -> None:
        """`lead_z` [K] is 0 for outcomes that may not lead."""
        mix = self.chosen.copy_(chosen)
        if not chosen.any():
            return
        rest = columns(WHOLE).to(mix) - mix
        surprises = fit.surprises @ rest
        self.rest_moments.copy_(fit.moments @ rest)
        self.rest_variance.copy_(fit.mean(surprises.square()))
        self.rest_is_clear.copy_(
            z_scores(held_out @ rest, surprises) > self.thresholds.rest_significance
        )

        best = (lead_z * mix).topk(_LEADS)
        self.confidence.copy_(confidence[best.indices[0]])
        alone = torch.eye(OUTCOME_COUNT).to(mix)[best.indices] * (best.values > 0)[:, None]
        if self.rest_is_clear and chosen[GAE].all():
            # Where a cost cancels a discounted gain, GAE shows nothing and the rest decides.
            alone[-1] = rest
        self.leads.copy_(torch.stack([fit.coefficients(one) for one in alone], 1))
        local_z = torch.cat([fit.local_z(one) for one in alone], 1)
        self.evidence.copy_(local_z.abs().clamp_max(_LARGEST_Z).square())
        squares = (fit.features @ self.leads[:, 0]).square().amax(1)
        self.size.copy_((squares.square().sum() / squares.sum().clamp_min(TINY)).sqrt())
        self.effect.copy_(fit.coefficients(mix))
        self.baseline.copy_(fit.baseline @ mix)
        self.noise.copy_(fit.noise(mix))

    def forward(self, states: Encoded, attention: Tensor, is_choice: Tensor) -> Prediction:
        """`is_choice` [P] is false for the parameters of a Gaussian."""
        features, neighbours, information = states
        squares = features.square()
        leads = torch.tensordot(features, self.leads, 1).abs().amax(-1)
        # A fitted variance can come out too low, and even below zero.
        variance = evaluate(features, self.rest_variance).maximum(self.rest_variance[0] / 2)
        # With more actions, it is likelier that noise alone favours one of them.
        prior = self.thresholds.rest_prior * leads.amax(-1) / max(1, math.log2(len(is_choice)))
        ridge = rules.rest_ridge(prior, variance, self.rest_is_clear)[..., None]
        shrunk = features / (information + ridge)
        local_z = (neighbours @ self.evidence).amax(-1).sqrt()
        return Prediction(
            openness=self.confidence
            * rules.openness(local_z, attention, self.thresholds.local_significance),
            effect=features @ self.effect,
            # A Gaussian drifts without end along any slope, so a faint one is left out.
            rest=shrunk @ self.rest_moments * (is_choice | self.rest_is_clear),
            doubt=((shrunk * ridge * features).sum(-1) / squares.sum(-1).clamp_min(TINY)).sqrt(),
            baseline=evaluate(features, self.baseline),
        )
