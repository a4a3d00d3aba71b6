"""The interface that every estimator implements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hca_rllib.credit.trajectories import Trajectories
from hca_rllib.errors import UserError
from hca_rllib.networks.actions import ActionFamily
from hca_rllib.networks.moments import batch_moments, usable_scale
from hca_rllib.settings import CreditSettings

Metrics = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Credit:
    """A gradient for each step's policy parameters: advantage * score + spread, in reward units."""

    advantage: Tensor | None = None  # [N, T], credit that sits on the sampled action
    spread: Tensor | None = None  # [N, T, P], credit that is spread over all actions
    weight: Tensor  # one number or [N, T]; positive, and makes the credit free of units
    value_targets: Tensor | None = None  # [N, T]; None trains no critic
    step_share: Tensor | None = None  # a factor for the policy's learning rate on this batch
    clip_scale: Tensor | None = None  # [N, T], of PPO's clip, where the credit deserves more trust

    def gradient(self, actions: ActionFamily, batch: Trajectories) -> Tensor:
        """[N, T, P], before `weight`."""
        total = torch.zeros_like(batch.policy) if self.spread is None else self.spread
        if self.advantage is None:
            return total
        return total + self.advantage[..., None] * actions.score(batch.policy, batch.actions)

    def weighted(self) -> dict[str, Tensor]:
        """The `advantage`, `spread` and `clip_scale` of `policy_loss`, whichever exist."""
        terms = {}
        if self.advantage is not None:
            terms["advantage"] = self.advantage * self.weight
        if self.spread is not None:
            terms["spread"] = self.spread * self.weight[..., None]
        if self.clip_scale is not None:
            terms["clip_scale"] = self.clip_scale
        return terms


class Estimator(nn.Module, ABC):
    """Call `credit` on a batch first and `learn` after it.

    In the other order hindsight would remember the batch's actions, and their noise would return.
    Whatever `state_dict` holds is checkpointed.
    """

    handles_unset = False  # takes None for `gamma` and `lambda_`
    reads_observations = False  # in place of `features`, where a batch has them
    ignores: frozenset[str] = frozenset()  # fields of `CreditSettings` that it never reads

    def __init__(self, actions: ActionFamily, feature_size: int, settings: CreditSettings) -> None:
        super().__init__()
        self.actions = actions
        self.feature_size = feature_size
        self.settings = settings

    @abstractmethod
    def credit(self, batch: Trajectories) -> Credit:
        """Changes nothing in the estimator."""

    def learn(self, batch: Trajectories, credit: Credit) -> Metrics:
        """Trains the estimator's own models, and gives its scalars for TensorBoard."""
        return {}

    def explain(self, batch: Trajectories) -> Tensor:
        """[N, T, T], how much of the reward at step t went to the action taken at step s."""
        raise UserError(f"{type(self).__name__} has no `explain` method, so it draws no map.")


def unit_weight(plain_advantage: Tensor) -> Tensor:
    """One over the spread of an ordinary advantage.

    The credit's own spread would not do: where little is credited it would blow noise up.
    """
    _, mean, variance = batch_moments(plain_advantage.flatten())
    return 1 / usable_scale(variance, mean)


def share_of_score(expected_score: Tensor, score: Tensor) -> Tensor:
    """How much of the sampled action's score hindsight keeps: 0 if it knows nothing, 1 if all."""
    return (expected_score * score).sum(-1) / score.square().sum(-1).clamp_min(1e-12)
