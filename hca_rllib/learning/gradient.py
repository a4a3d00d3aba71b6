"""A minibatch's losses and their gradient, by the quickest means that the networks allow."""

import torch
from torch import Tensor, nn

from hca_rllib.credit import policy_loss
from hca_rllib.learning.minibatches import Columns
from hca_rllib.networks.agent import Agent
from hca_rllib.networks.observations import has_learned_features
from hca_rllib.optimization.cuda_graphs import CudaGraphed, Tensors
from hca_rllib.optimization.flat_adam import FlatAdam
from hca_rllib.optimization.tracing import Traced
from hca_rllib.settings import Settings

LOSSES = "policy_loss", "entropy", "value_loss"


class MinibatchGradient:
    """Gives the flat `gradient`, the `losses` in the order of `LOSSES`, and the new `policy`."""

    def __init__(self, agent: Agent, settings: Settings, optimizer: FlatAdam) -> None:
        self._agent, self._settings, self._optimizer = agent, settings, optimizer
        self.entropy_coeff = optimizer.mean.new_zeros(())
        self.is_small = not (self.entropy_coeff.is_cuda or has_learned_features(agent))
        self._replay = Traced(self._of) if self.is_small else CudaGraphed(self._of, agent)

    def __call__(self, minibatch: Columns) -> Tensors:
        return self._replay(minibatch)

    def _of(self, minibatch: Columns) -> Tensors:
        agent, settings = self._agent, self._settings
        features = agent.encode(minibatch)
        if agent.recurrent:
            features = agent.unroll(features, minibatch["state"], minibatch["starts"])
        policy = agent.policy(features, minibatch.get("mask"))
        losses = [self._policy_loss(policy, minibatch), agent.actions.entropy(policy).mean()]
        total = losses[0] - self.entropy_coeff * losses[1]
        if "targets" in minibatch:
            values = agent.critic.standard_value(features)[..., 0]
            losses.append(nn.functional.mse_loss(values, minibatch["targets"]))
            total = total + settings.vf_loss_coeff * losses[-1]
        return {
            "gradient": self._optimizer.gradient(total),
            "losses": torch.stack(losses).detach(),
            "policy": policy.detach(),
        }

    def _policy_loss(self, policy: Tensor, minibatch: Columns) -> Tensor:
        return policy_loss(
            self._agent.actions,
            policy,
            minibatch["old_policy"],
            minibatch["actions"],
            advantage=minibatch.get("advantage"),
            spread=minibatch.get("spread"),
            clip=self._settings.clip_param,
            clip_scale=minibatch.get("clip_scale"),
        )
