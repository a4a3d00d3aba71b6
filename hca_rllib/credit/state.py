"""State-conditional hindsight (Harutyunyan et al. 2019, Theorem 3 and Algorithm 1)."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from hca_rllib.credit.estimator import Credit, Metrics, share_of_score, unit_weight
from hca_rllib.credit.fitted import FittedEstimator, in_bits, unusualness
from hca_rllib.credit.gae import generalized_advantage
from hca_rllib.credit.pairs import draw_rewards, paying_pairs
from hca_rllib.credit.trajectories import Trajectories, at_times
from hca_rllib.errors import UserError
from hca_rllib.networks.actions import ActionFamily, Categorical
from hca_rllib.networks.hindsight import PairClassifier
from hca_rllib.networks.layers import MLP
from hca_rllib.networks.moments import Moments
from hca_rllib.settings import CreditSettings

# (policy [N, S, A], features [N, S, F], outcomes [N, U, E], lags [N, S, U]) -> logits [N, S, A, U]
Hindsight = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def state_credit(
    batch: Trajectories,
    hindsight: Hindsight,
    reward_estimates: Tensor,
    gamma: float,
    n_step: int | None = None,
    encode_outcome: Callable[[Tensor], Tensor] = lambda features: features,
    later: Trajectories | None = None,
) -> Tensor:
    """g_s = π (r̂ - E_π r̂) + Σ_{s<t<T} γ^(t-s) r_t (h(·|x_s, x_t) - π)
    + γ^(T-s) V(x_T) (h(·|x_s, x_T) - π)

    T is where the window of s stops: after `n_step` steps, or at a cut. The result and
    `reward_estimates` r̂ are [N, T, A]. `later` is the batch with other outcomes as its features.
    """
    later = later or batch
    probs = batch.policy.softmax(-1)
    credit = immediate_credit(probs, reward_estimates)

    outcomes = encode_outcome(later.features)
    for steps, times, lags, payoffs in paying_pairs(batch, gamma, n_step):
        decisions = batch.policy[:, steps], batch.features[:, steps]
        posterior = hindsight(*decisions, at_times(outcomes, times), lags).softmax(2)
        credit[:, steps] += (posterior * payoffs[:, :, None]).sum(-1)
        credit[:, steps] -= probs[:, steps] * payoffs.sum(-1, keepdim=True)

    last_features, lags, payoffs = bootstrap_outcomes(later, gamma, n_step)
    logits = one_outcome_each(
        hindsight, batch.policy, batch.features, encode_outcome(last_features), lags
    )
    return credit + payoffs[..., None] * (logits.softmax(-1) - probs)


def immediate_credit(probs: Tensor, reward_estimates: Tensor) -> Tensor:
    """π (r̂ - E_π r̂), the credit for a step's own reward."""
    return probs * (reward_estimates - (probs * reward_estimates).sum(-1, keepdim=True))


def bootstrap_outcomes(
    batch: Trajectories, gamma: float, n_step: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """For each step: x_T, its lag, and γ^lag V(x_T)."""
    ends = batch.window_ends(n_step)
    lags = ends + 1 - batch.times
    payoffs = gamma ** lags.to(batch.rewards.dtype) * batch.bootstraps.gather(1, ends)
    return at_times(batch.next_features, ends), lags, payoffs


def one_outcome_each(
    hindsight: Hindsight, policy: Tensor, features: Tensor, outcomes: Tensor, lags: Tensor
) -> Tensor:
    """Logits shaped like `policy`, where every decision has an outcome of its own."""
    alone = (part.reshape(-1, 1, part.shape[-1]) for part in (policy, features, outcomes))
    return hindsight(*alone, lags.reshape(-1, 1, 1)).reshape(policy.shape)  # type: ignore[call-arg]


class StateCredit(FittedEstimator):
    ignores = frozenset({"lambda_", "return_form", "credit_config"})
    outcome_size: int | None = None  # of the features of `outcomes`, if they are not the state's

    def __init__(self, actions: ActionFamily, feature_size: int, settings: CreditSettings) -> None:
        if type(actions) is not Categorical:
            raise UserError(
                "credit=state and credit=reward need Discrete actions, because they sum a reward "
                "model over every action. Use gated, gae or return for other actions."
            )
        super().__init__(actions, feature_size, settings)
        outcome_size = self.outcome_size or feature_size
        self.classifier = PairClassifier(
            feature_size, outcome_size, actions.size, settings.hindsight_lag
        )
        self.reward_model = MLP(feature_size, [64], actions.size, gain=0.0)
        self.standard_rewards = Moments(memory=0.99)
        self.prepare()
        if self.outcome_size:
            self._standard_outcomes = Moments(outcome_size, memory=0.99)

    @property
    def standard_outcomes(self) -> Moments:
        return self._standard_outcomes if self.outcome_size else self.standard_features

    def outcomes(self, batch: Trajectories) -> Trajectories:
        """The batch with what hindsight knows of each later step as its features."""
        return batch

    def hindsight(self, policy: Tensor, features: Tensor, outcomes: Tensor, lags: Tensor) -> Tensor:
        logits = self._logits(policy, features, outcomes, lags)
        if not (threshold := self.settings.hindsight_threshold):
            return logits
        # Each of many noisy rewards multiplies h's error, so a faint shift mostly does harm.
        shift = logits - policy[..., None]
        is_clear = shift.amax(2, keepdim=True) - shift.amin(2, keepdim=True) > threshold
        return torch.where(is_clear, logits, policy[..., None])

    def _logits(self, policy: Tensor, features: Tensor, outcomes: Tensor, lags: Tensor) -> Tensor:
        return self.classifier(policy, self.standard_features(features), outcomes, lags)

    def encode_outcome(self, features: Tensor) -> Tensor:
        return self.classifier.outcome(self.standard_outcomes(features))

    def reward_estimates(self, features: Tensor) -> Tensor:
        standard = self.reward_model(self.standard_features(features))
        return standard * self.standard_rewards.scale + self.standard_rewards.centre

    @torch.no_grad()
    def credit(self, batch: Trajectories) -> Credit:
        gamma, n_step = self.settings.discount, self.settings.n_step
        estimates = self.reward_estimates(batch.features)
        plain = generalized_advantage(batch, gamma, 1.0, n_step)
        return Credit(
            spread=state_credit(
                batch,
                self.hindsight,
                estimates,
                gamma,
                n_step,
                self.encode_outcome,
                self.outcomes(batch),
            ),
            weight=unit_weight(plain),
            value_targets=plain + batch.values,
        )

    @torch.no_grad()
    def learn(self, batch: Trajectories, credit: Credit) -> Metrics:
        self.standard_rewards.update(batch.rewards)
        later = self.outcomes(batch)
        self.standard_features.update(batch.features)
        if self.outcome_size:
            self.standard_outcomes.update(later.features)
        pairs = batch.policy, batch.actions, *self._draw_outcomes(later)
        surprise = -self.actions.log_prob(batch.policy, batch.actions)
        gain = (surprise * pairs[-1]).mean() - self._cross_entropy(batch.features, *pairs)

        def loss_of(features: Tensor, rewards: Tensor, *pairs: Tensor) -> Tensor:
            estimates = self.reward_estimates(features).gather(-1, pairs[1][:, None])[:, 0]
            errors = (estimates - rewards) / self.standard_rewards.scale
            return self._cross_entropy(features, *pairs) + errors.square().mean()

        loss = self.fit(loss_of, batch.features, batch.rewards, *pairs)
        return {"hindsight_bits": in_bits(gain), "hindsight_loss": loss}

    def _draw_outcomes(self, later: Trajectories) -> tuple[Tensor, Tensor, Tensor]:
        """One outcome for each step, with its lag and weight: in expectation, all pairs weighted
        by the size of their payoff, at a cost that is linear in T.

        Rare outcomes weigh more. That depends on the outcome alone, so it leaves h as it is.
        """
        gamma, n_step = self.settings.discount, self.settings.n_step
        emphasis = unusualness(self.standard_outcomes, later.features).sqrt()
        emphasis = emphasis / emphasis.mean()
        times, paid = draw_rewards(replace(later, rewards=later.rewards * emphasis), gamma, n_step)
        last_features, last_lags, bootstraps = bootstrap_outcomes(later, gamma, n_step)
        weights = paid + bootstraps.abs()
        is_reward = torch.rand(paid.shape).to(paid) * weights < paid
        return (
            torch.where(is_reward[..., None], at_times(later.features, times), last_features),
            torch.where(is_reward, times - later.times, last_lags),
            weights / weights.mean().clamp_min(1e-30),
        )

    def _cross_entropy(
        self,
        features: Tensor,
        policy: Tensor,
        actions: Tensor,
        outcomes: Tensor,
        lags: Tensor,
        weights: Tensor,
    ) -> Tensor:
        encoded = self.encode_outcome(outcomes)
        logits = one_outcome_each(self._logits, policy, features, encoded, lags)
        return -(weights * self.actions.log_prob(logits, actions)).mean()

    @torch.no_grad()
    def explain(self, batch: Trajectories) -> Tensor:
        probs, score = batch.policy.softmax(-1), self.actions.score(batch.policy, batch.actions)
        immediate = immediate_credit(probs, self.reward_estimates(batch.features))
        credits = torch.diag_embed(share_of_score(immediate, score))
        outcomes = self.encode_outcome(self.outcomes(batch).features)
        for steps, times, lags, payoffs in paying_pairs(
            batch, self.settings.discount, self.settings.n_step
        ):
            decisions = batch.policy[:, steps], batch.features[:, steps]
            posterior = self.hindsight(*decisions, at_times(outcomes, times), lags).softmax(2).mT
            shares = share_of_score(posterior - probs[:, steps, None], score[:, steps, None])
            credits[:, steps].scatter_add_(2, times[:, None].expand_as(lags), shares * payoffs)
        return credits
