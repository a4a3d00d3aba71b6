"""Turns a fragment into the trajectories that estimators read."""

import torch
from torch import Tensor

from hca_rllib.credit.trajectories import Trajectories
from hca_rllib.learning.fragment import Fragment
from hca_rllib.networks.agent import Agent, Observations
from hca_rllib.networks.observations import fixed_features, has_learned_features

# Bounds the memory of convolution activations.
_IMAGES_AT_ONCE = {"cpu": 256, "cuda": 8192}


def episode_starts(fragment: Fragment) -> Tensor:
    """[N, T + 1], where memory is cleared. `first_state` is already clear where it should be."""
    ended = fragment.terminated | fragment.truncated
    return torch.cat([torch.zeros_like(ended[:, :1]), ended], 1)


@torch.no_grad()
def to_trajectories(agent: Agent, fragment: Fragment) -> Trajectories:
    """Encodes each observation once. `fragment` holds tensors on the agent's device."""
    starts = episode_starts(fragment)
    flat = {key: obs.flatten(0, 1) for key, obs in fragment.obs.items()}
    encoded = _encode(agent, flat).unflatten(0, starts.shape)
    features = agent.unroll(encoded, fragment.first_state, starts)
    values = agent.critic(features)

    next_features, next_values = features[:, 1:].clone(), values[:, 1:].clone()
    ends = starts[:, 1:].nonzero(as_tuple=True)
    if len(ends[0]):
        state = features[ends][:, encoded.shape[-1] :]
        final_features, _ = agent.unroll_step(_encode(agent, fragment.final_obs), state)
        next_features[ends], next_values[ends] = final_features, agent.critic(final_features)

    return Trajectories(
        features=features[:, :-1],
        next_features=next_features,
        policy=fragment.policy,
        actions=fragment.actions,
        rewards=fragment.rewards,
        terminated=fragment.terminated,
        truncated=fragment.truncated,
        values=values[:, :-1],
        next_values=next_values,
        first_steps=fragment.first_steps,
        observations=fixed_features(agent, fragment.obs, encoded)
        if has_learned_features(agent)
        else None,
    )


def _encode(agent: Agent, obs: Observations) -> Tensor:
    if not agent.spec.image_shapes:
        return agent.encode(obs)
    chunks = zip(
        *(part.split(_IMAGES_AT_ONCE[part.device.type]) for part in obs.values()), strict=True
    )
    return torch.cat([agent.encode(dict(zip(obs, chunk, strict=True))) for chunk in chunks])
