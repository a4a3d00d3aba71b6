"""Connects the agent's observations to the redistribution of rewards."""

from dataclasses import replace

import torch
from torch import Tensor

from hca_rllib.credit.trajectories import Trajectories
from hca_rllib.learning.fragment import Fragment
from hca_rllib.networks.agent import Agent
from hca_rllib.redistribution import Redistributor


def make_redistributor(agent: Agent, force: bool, gamma: float) -> Redistributor:
    spec = agent.spec
    size = spec.vector_size + agent.state_size
    return Redistributor(agent.actions, size, spec.image_shapes, force, gamma)


def redistributor_inputs(
    agent: Agent, fragment: Fragment, batch: Trajectories
) -> tuple[Trajectories, list[tuple[Tensor, Tensor]], Tensor]:
    """Raw observations, because an encoder's features would go stale in the replay."""
    memory = slice(batch.features.shape[-1] - agent.state_size, None)
    features = [batch.features[..., memory], batch.next_features[..., memory]]
    if "vector" in fragment.obs:
        vectors = _transitions(fragment, "vector")
        features = [torch.cat(pair, -1) for pair in zip(vectors, features, strict=True)]
    pictures = [_transitions(fragment, f"image{i}") for i in range(len(agent.spec.image_shapes))]
    observed = replace(batch, features=features[0], next_features=features[1])
    return observed, pictures, agent.applied(batch.actions)


def _transitions(fragment: Fragment, key: str) -> tuple[Tensor, Tensor]:
    """One part of the observation before and after each step."""
    after = fragment.obs[key][:, 1:].clone()
    after[fragment.terminated | fragment.truncated] = fragment.final_obs[key]
    return fragment.obs[key][:, :-1], after
