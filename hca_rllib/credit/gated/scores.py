"""Scores and policy gradients in the classifier's terms, for any family of actions."""

from functools import cached_property

import torch
from torch import Tensor

from hca_rllib.networks.actions import ActionFamily

_MASKED = -1e3  # logits below this belong to illegal actions
_SMALL_STEP = 0.02


class Scores:
    """For a policy [..., P]. An effect [..., P] is the classifier's f(x), in reward units."""

    def __init__(self, family: ActionFamily, policy: Tensor) -> None:
        self._family, self._policy = family, policy
        variance = family.score_variance(policy)
        # Scaled to at most a fair coin's, so that one prior suits every family.
        self._scale = (4 * variance).clamp_min(1).rsqrt()
        self.variance = variance * self._scale.square()

    def of(self, actions: Tensor) -> Tensor:
        return self._family.score(self._policy, actions) * self._scale

    def advantage(self, effect: Tensor, actions: Tensor) -> Tensor:
        """[...], how far the sampled action moves an outcome from its mean."""
        return (effect * self._overlap * self.of(actions)).sum(-1)

    def gradient(self, effect: Tensor) -> Tensor:
        """[..., P], E[score * advantage], which is the derivative of the expected score."""
        step = _SMALL_STEP / effect.abs().amax(-1, keepdim=True).clamp_min(1e-20)
        moved = self._policy + step * effect * self._overlap * self._scale
        return self._family.expected_score(self._policy, moved) / step

    def toward(self, log_odds: Tensor) -> Tensor:
        """[..., P], the policy with these odds - π, over the legal choices. A Gaussian gets 0."""
        is_legal = self.is_choice & (self._policy > _MASKED)
        target = torch.where(is_legal, log_odds / 2, self._policy)
        return self._family.expected_score(self._policy, target) * self.is_choice

    def chance_of_best(self, effect: Tensor) -> Tensor:
        """[...], π of the legal choice with the largest effect. A Gaussian gets 1."""
        relative = effect / effect.abs().amax(-1, keepdim=True).clamp_min(1e-20)
        # The floor keeps a legal choice above the masked ones.
        return 1 - self.toward((-_MASKED * relative).clamp_min(_MASKED / 2)).amax(-1)

    @cached_property
    def toward_uniform(self) -> Tensor:
        return self.toward(self._policy.new_zeros(()))

    @cached_property
    def _neutral_variance(self) -> Tensor:
        """[P], (1 - 1/n) / n for one of n choices, and at least 1 for a Gaussian's parameters."""
        return self._family.score_variance(self._policy.new_zeros(self._family.size))

    @property
    def is_choice(self) -> Tensor:
        return self._neutral_variance < 1 / 2

    @property
    def _overlap(self) -> Tensor:
        """[P], 1 - 1/n: each effect compares one choice with the others, which share in it."""
        share = (1 + (1 - 4 * self._neutral_variance).clamp_min(0).sqrt()) / 2
        return torch.where(self.is_choice, share, 1.0)
