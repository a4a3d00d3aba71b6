"""Generalised advantage estimation: PPO's credit, and the baseline."""

import torch
from torch import Tensor

from hca_rllib.credit.estimator import Credit, Estimator
from hca_rllib.credit.trajectories import Trajectories
from hca_rllib.networks.moments import batch_moments, usable_scale


def td_errors(batch: Trajectories, gamma: float) -> Tensor:
    return batch.rewards + gamma * batch.bootstraps - batch.values


def generalized_advantage(
    batch: Trajectories, gamma: float, lambda_: float, n_step: int | None = None
) -> Tensor:
    """A_s = Σ (γλ)^(t-s) δ_t over the `n_step` steps from s (Schulman et al. 2016). [N, T].

    With λ = 1 this is the n-step advantage, and without `n_step` the Monte Carlo one.
    """
    advantage = batch.sum_ahead(td_errors(batch, gamma), gamma * lambda_)
    if n_step is None:
        return advantage
    goes_on = batch.times + n_step <= batch.last_times
    beyond = torch.where(goes_on, advantage.roll(-n_step, 1), 0.0)
    return advantage - (gamma * lambda_) ** n_step * beyond


def standardized(advantage: Tensor, value_targets: Tensor) -> Credit:
    _, mean, variance = batch_moments(advantage.flatten())
    weight = 1 / usable_scale(variance, mean)
    return Credit(advantage=advantage - mean, weight=weight, value_targets=value_targets)


class GAECredit(Estimator):
    ignores = frozenset(
        {
            "hindsight_lr",
            "hindsight_steps",
            "hindsight_replay",
            "hindsight_lag",
            "hindsight_threshold",
            "return_form",
            "credit_config",
        }
    )

    @property
    def trace_decay(self) -> float:
        return self.settings.trace_decay

    def credit(self, batch: Trajectories) -> Credit:
        settings = self.settings
        advantage = generalized_advantage(
            batch, settings.discount, self.trace_decay, settings.n_step
        )
        return standardized(advantage, advantage + batch.values)

    def explain(self, batch: Trajectories) -> Tensor:
        settings = self.settings
        weights = batch.pair_weights(settings.discount * self.trace_decay, settings.n_step)
        return weights * batch.rewards[:, None]
