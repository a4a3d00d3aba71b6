"""A bet that some outcomes carry an action's effect, and the estimate of what they leave out."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hca_rllib.credit.gated import rules
from hca_rllib.credit.gated.choice import Choice
from hca_rllib.credit.gated.classifier import LANDMARKS, TINY, Encoded, Fit, evaluate, z_scores
from hca_rllib.credit.gated.outcomes import FINAL, GAE, OUTCOME_COUNT, WHOLE, columns
from hca_rllib.credit.gated.thresholds import Thresholds

_LARGEST_Z = 5.0  # or overwhelming evidence at one state would open the gate at distant ones
_LEADS = 4  # the clearest outcomes, whose effects mark the states in which the bet applies


class Prediction(NamedTuple):
    """For some states [...]. Effects are [..., P], in units of the typical reward."""

    openness: Tensor
    effect: Tensor  # on the chosen outcomes
    rest: Tensor  # on all other rewards
    doubt: Tensor  # the share of the prior uncertainty about `rest` that remains
    distrust: Tensor  # from 0 to 1, how likely `rest` is to matter all the same
    baseline: Tensor  # the mean of the chosen outcomes


class Bet(nn.Module):
    chosen: Tensor  # [K], how much of each outcome is bet on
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

    def place(self, fit: Fit, held_out: Tensor, choice: Choice, confidence: Tensor) -> None:
        mix = self.chosen.copy_(choice.mix)
        if not mix.any():
            return
        rest = columns(WHOLE).to(mix) - mix
        surprises = fit.surprises @ rest
        self.rest_moments.copy_(fit.moments @ rest)
        self.rest_variance.copy_(fit.mean(surprises.square()))
        self.rest_is_clear.copy_(
            z_scores(held_out @ rest, surprises) > self.thresholds.rest_significance
        )

        best = (choice.lead_z * (mix > 0)).topk(_LEADS)
        self.confidence.copy_(confidence[best.indices].mul(best.values > 0).max())
        alone = torch.eye(OUTCOME_COUNT).to(mix)[best.indices] * (best.values > 0)[:, None]
        if self.rest_is_clear and mix[GAE].all():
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
        squares, effect = features.square(), features @ self.effect
        lead = torch.tensordot(features, self.leads, 1).abs().flatten(-2).amax(-1)
        local_z = (neighbours @ self.evidence).amax(-1).sqrt()
        openness = rules.openness(local_z, attention, self.thresholds.local_significance)
        blindness = self._blindness(effect, features, openness * attention * lead.square())
        # A fitted variance can come out too low, and even below zero.
        variance = evaluate(features, self.rest_variance).maximum(self.rest_variance[0] / 2)
        # With more actions, it is likelier that noise alone favours one of them.
        prior = self.thresholds.rest_prior * lead / max(1, math.log2(len(is_choice)))
        prior *= 1 + self.thresholds.caution * blindness
        ridge = rules.rest_ridge(prior, variance, self.rest_is_clear)[..., None]
        shrunk = features / (information + ridge)
        # A Gaussian drifts without end along any slope, so a faint one is left out.
        rest = shrunk @ self.rest_moments * (is_choice | self.rest_is_clear)
        return Prediction(
            openness=self.confidence * openness,
            effect=effect,
            rest=rest,
            doubt=((shrunk * ridge * features).sum(-1) / squares.sum(-1).clamp_min(TINY)).sqrt(),
            distrust=blindness.maximum(rules.is_overruled(effect, rest) * self._is_untested),
            baseline=evaluate(features, self.baseline),
        )

    @property
    def _is_untested(self) -> Tensor:
        """Whether the bet leaves out rewards whose effect has not shown yet. GAE blends them in."""
        return ~(self.rest_is_clear | self.chosen[WHOLE].any() | self.chosen[GAE].any())

    def _blindness(self, effect: Tensor, features: Tensor, stakes: Tensor) -> Tensor:
        flat = effect.flatten(0, -2), features.flatten(0, -2), stakes.flatten()
        # A final reward is no cost of something that comes later.
        return rules.blindness(*flat) * self._is_untested * (1 - self.chosen[FINAL.start])
