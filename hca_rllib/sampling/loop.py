"""The training loop in one process, without Ray."""

import numpy as np
import torch

from hca_rllib.learning.update import Updater
from hca_rllib.networks.agent import Agent
from hca_rllib.sampling.envs import make_vector_env
from hca_rllib.sampling.planner import FragmentPlanner
from hca_rllib.sampling.sampler import Episodes, Sampler
from hca_rllib.settings import DEFAULT_ENVS, EnvSettings, Settings


class LocalTrainer:
    """The sampler and the updater that the RLlib algorithm uses, called in turn."""

    def __init__(
        self,
        env: EnvSettings,
        settings: Settings,
        seed: int = 0,
        num_envs: int = DEFAULT_ENVS,
        device: torch.device | str = "cpu",
    ) -> None:
        envs = make_vector_env(env, num_envs, seed=seed, networks=settings)
        self.agent = Agent(envs.spaces.spec, settings, seed).to(device)
        self.updater = Updater(self.agent, settings, seed)
        self.sampler = Sampler(envs, self.agent, np.random.SeedSequence(seed), env.name)
        self.planner = FragmentPlanner(settings, envs.num_envs)
        self.env_steps = 0

    def step(self) -> tuple[Episodes, dict[str, float]]:
        fragment, episodes = self.sampler.sample(self.planner.length)
        self.planner.observe([episodes])
        metrics = self.updater.update(fragment, env_steps=self.env_steps)
        self.env_steps += fragment.rewards.size
        return episodes, metrics

    def close(self) -> None:
        self.sampler.env.close()
