"""Return-conditional hindsight (Harutyunyan et al. 2019, Section 3.2). It needs no critic."""

import torch
from torch import Tensor

from hca_rllib.credit.estimator import Credit, Metrics, share_of_score, unit_weight
from hca_rllib.credit.fitted import FittedEstimator, in_bits
from hca_rllib.credit.trajectories import Trajectories
from hca_rllib.networks.actions import ActionFamily
from hca_rllib.networks.hindsight import ReturnClassifier
from hca_rllib.networks.moments import Moments
from hca_rllib.settings import CreditSettings

# Bounds π / h in Equation 6, where a learned h near zero would swamp the batch.
_LARGEST_LOG_RATIO = 5.0


def all_actions_credit(
    family: ActionFamily, policy: Tensor, hindsight: Tensor, returns: Tensor
) -> Tensor:
    """g = Z (h(·|x, Z) - π), [..., P]. Unbiased under the true h."""
    return returns[..., None] * family.expected_score(policy, hindsight)


def equation_6_advantage(
    family: ActionFamily, policy: Tensor, hindsight: Tensor, actions: Tensor, returns: Tensor
) -> Tensor:
    """A = (1 - π(a|x) / h(a|x, Z)) Z, [...]. Biased if some return cannot follow some action."""
    log_ratios = family.log_prob(policy, actions) - family.log_prob(hindsight, actions)
    return (1 - log_ratios.clamp(max=_LARGEST_LOG_RATIO).exp()) * returns


class ReturnCredit(FittedEstimator):
    ignores = frozenset(
        {"lambda_", "n_step", "hindsight_lag", "hindsight_threshold", "credit_config"}
    )

    def __init__(self, actions: ActionFamily, feature_size: int, settings: CreditSettings) -> None:
        super().__init__(actions, feature_size, settings)
        self.classifier = ReturnClassifier(feature_size, actions.size)
        self.standard_returns = Moments(memory=0.9)
        self.prepare()

    def hindsight(self, policy: Tensor, features: Tensor, returns: Tensor) -> Tensor:
        shift = self.classifier(self.standard_features(features), self.standard_returns(returns))
        return self.actions.shifted(policy, shift)

    @torch.no_grad()
    def credit(self, batch: Trajectories) -> Credit:
        returns = batch.sum_ahead(batch.rewards, self.settings.discount)
        hindsight = self.hindsight(batch.policy, batch.features, returns)
        weight = unit_weight(returns)
        if self.settings.return_form == "equation_6":
            advantage = equation_6_advantage(
                self.actions, batch.policy, hindsight, batch.actions, returns
            )
            return Credit(advantage=advantage, weight=weight)
        # The true h averages to π, so a constant baseline only removes a learned h's errors.
        centred = returns - self.standard_returns.centre
        spread = all_actions_credit(self.actions, batch.policy, hindsight, centred)
        return Credit(spread=spread, weight=weight)

    @torch.no_grad()
    def learn(self, batch: Trajectories, credit: Credit) -> Metrics:
        def loss_of(features: Tensor, policy: Tensor, returns: Tensor, actions: Tensor) -> Tensor:
            return -self.actions.log_prob(self.hindsight(policy, features, returns), actions).mean()

        returns = batch.sum_ahead(batch.rewards, self.settings.discount)
        columns = batch.features, batch.policy, returns, batch.actions
        gain = -loss_of(*columns) - self.actions.log_prob(batch.policy, batch.actions).mean()
        self.standard_features.update(batch.features)
        self.standard_returns.update(returns)
        return {"hindsight_bits": in_bits(gain), "hindsight_loss": self.fit(loss_of, *columns)}

    @torch.no_grad()
    def explain(self, batch: Trajectories) -> Tensor:
        returns = batch.sum_ahead(batch.rewards, self.settings.discount)
        hindsight = self.hindsight(batch.policy, batch.features, returns)
        if self.settings.return_form == "equation_6":
            ones = torch.ones_like(returns)
            share = equation_6_advantage(self.actions, batch.policy, hindsight, batch.actions, ones)
        else:
            expected = self.actions.expected_score(batch.policy, hindsight)
            share = share_of_score(expected, self.actions.score(batch.policy, batch.actions))
        return (
            share[..., None] * batch.pair_weights(self.settings.discount) * batch.rewards[:, None]
        )
