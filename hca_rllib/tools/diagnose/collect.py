"""The policies that a diagnosis plays, and the recording of their episodes."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from hca_rllib.credit.recording import MIN_EPISODES, Recording, in_whole_episodes
from hca_rllib.learning.prepare import to_trajectories
from hca_rllib.networks.agent import Agent
from hca_rllib.sampling.envs import Envs
from hca_rllib.sampling.sampler import Sampler
from hca_rllib.settings import Settings

_RANDOM_POLICIES = 3
_CHUNK_STEPS = 128  # bounds the raw observations held at once
_WIDEST = 64
_SHORTEST_PIECE = 10


def initial_policies(envs: Envs, seed: int) -> Iterator[tuple[str, Agent]]:
    """The uniform policy, then untrained networks whose outputs are scaled to a size of 1."""
    for index in range(1 + _RANDOM_POLICIES):
        agent = Agent(envs.spaces.spec, Settings(), seed + index)
        sample, _ = Sampler(envs, agent, seed).sample(_CHUNK_STEPS)
        fragment = sample.to("cpu")
        agent.update_obs_stats(fragment.obs)
        with torch.no_grad():
            size = agent.actor(to_trajectories(agent, fragment).features).square().mean().sqrt()
            agent.actor.output.weight.mul_(1 / size if index and size else 0.0)
        yield f"random {index}" if index else "uniform", agent


def record(envs: Envs, agent: Agent, steps: int, seed: int) -> tuple[Recording, bool]:
    """The whole episodes, and True. If too few ended: all steps, ending each copy's last."""
    sampler, chunks = Sampler(envs, agent, seed, learning=False), []
    length = -(-steps // envs.num_envs)
    # A random projection keeps wide features apart, in memory that their width does not change.
    projection = torch.randn(
        agent.feature_size, _WIDEST, generator=torch.Generator().manual_seed(seed)
    )
    for start in range(0, length, _CHUNK_STEPS):
        fragment, _ = sampler.sample(min(_CHUNK_STEPS, length - start))
        batch = to_trajectories(agent, fragment.to("cpu"))
        features = batch.features @ projection if agent.feature_size > _WIDEST else batch.features
        chunks.append((features, batch.actions, batch.rewards, batch.ended, batch.policy))
    features, actions, rewards, ended, policy = (
        torch.cat(parts, 1) for parts in zip(*chunks, strict=True)
    )
    if not (has_episodes := int(ended.sum()) >= MIN_EPISODES):
        ended[:, -1] = True
    whole = in_whole_episodes(ended)
    columns = features[whole], actions[whole], rewards[whole], ended[whole], policy[whole]
    return Recording(*columns, agent.actions), has_episodes


def in_pieces(recording: Recording) -> tuple[Recording, int]:
    """Cuts long episodes into pieces that can stand in for episodes, and gives their length."""
    length = max(int(recording.lengths.max()) // MIN_EPISODES, _SHORTEST_PIECE)
    ended = recording.ended | (recording.steps % length == length - 1)
    return replace(recording, ended=ended), length
