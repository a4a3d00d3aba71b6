"""Plays envs with an agent, and gives dense [N, T] fragments."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from hca_rllib.learning.fragment import Fragment
from hca_rllib.learning.frame_stacks import FrameStacks
from hca_rllib.networks.agent import Agent
from hca_rllib.sampling.envs import Envs
from hca_rllib.sampling.episodes import Episodes, EpisodeTracker
from hca_rllib.sampling.numpy_actor import NumpyActor, suits_numpy
from hca_rllib.sampling.reset_steps import ResetStepFilter
from hca_rllib.sampling.rollout import Actor, Rollout, play
from hca_rllib.sampling.torch_actor import TorchActor
from hca_rllib.sampling.workers import WorkerGroup

__all__ = ["Episodes", "Sampler"]


class Sampler:
    """Resets `env`, and then keeps each row the same copy. `name` is for error messages.

    Without `learning`, the agent must not change between fragments.
    """

    def __init__(
        self,
        env: Envs,
        agent: Agent,
        seed: int | np.random.SeedSequence | None = None,
        name: str | None = None,
        greedy: bool = False,
        learning: bool = True,
    ) -> None:
        self.env, self.agent, self.greedy, self.spaces = env, agent, greedy, env.spaces
        # Rows count up from the env's seed, so nearby seeds would share streams.
        env_seed, action_seed = np.random.default_rng(seed).integers(2**30, size=2).tolist()
        self._generator = torch.Generator().manual_seed(action_seed)
        self.tracker = EpisodeTracker(name or env.name, env.num_envs)
        self._state = np.zeros((env.num_envs, agent.state_size), np.float32)
        self._in_numpy = suits_numpy(agent.spec, agent.settings, env.num_envs)
        self._filter = None
        if env.groups[0].has_reset_steps:
            self._filter = ResetStepFilter(
                lambda *asked: self._start(*asked)(), self._state, learning
            )
        # A small network acts sooner on the CPU than a GPU can be asked.
        wants_gpu = agent.has_large_images and not self._filter
        stays = self._in_numpy or wants_gpu or not agent.initial_state(0).is_cuda
        self._acting_agent = agent if stays else copy.deepcopy(agent).cpu()
        self._actors: list[Actor] = [TorchActor(self._acting_agent) for _ in env.groups]
        for group in env.groups:
            group.reset(env_seed)

    def sample(self, steps: int) -> tuple[Fragment, Episodes]:
        """`steps` more steps of every env. Frames that went to a GPU to be acted on stay there."""
        self.begin(steps)
        return self.finish()

    def begin(self, steps: int) -> None:
        """Plays with the weights as they are now. Workers, if there are any, do so meanwhile."""
        if self._in_numpy:
            self._actors = [NumpyActor(self.agent)] * len(self.env.groups)
        elif self._acting_agent is not self.agent:
            self._acting_agent.load_state_dict(self.agent.state_dict())
        if self._filter:
            rollout = self._filter.take(steps)
            self._collect = lambda: rollout
        else:
            self._collect = self._start(steps, self._state)

    def finish(self) -> tuple[Fragment, Episodes]:
        rollout = self._collect()
        del self._collect
        self._state = rollout.states[:, -1]
        episodes, first_steps = self.tracker.follow(rollout)
        ends = sorted((e for e in rollout.endings if e.time >= 0), key=lambda e: (e.row, e.time))
        terminated, truncated = np.zeros((2, *rollout.rewards.shape), bool)
        final_obs = self.spaces.empty(len(ends))
        for index, end in enumerate(ends):
            terminated[end.row, end.time], truncated[end.row, end.time] = (
                end.terminated,
                end.truncated,
            )
            for key, part in end.final.items():
                final_obs[key][index] = part
        fragment = Fragment(
            obs=rollout.obs,
            final_obs=final_obs,
            policy=rollout.policy,
            actions=rollout.actions,
            rewards=rollout.rewards.astype(np.float32),
            terminated=terminated,
            truncated=truncated,
            first_steps=first_steps,
            first_state=rollout.states[:, 0].copy(),
        )
        return fragment, episodes

    def for_sending(self, fragment: Fragment) -> Fragment:
        """The fragment on the host, with each frame of Atari's stacks in it only once."""
        if self.env.groups[0].stacks_frames:
            stacks = FrameStacks.of(
                fragment.obs["image0"], fragment.terminated | fragment.truncated
            )
            return replace(fragment, obs={"image0": stacks})
        obs = {key: torch.as_tensor(part).cpu().numpy() for key, part in fragment.obs.items()}
        return replace(fragment, obs=obs)

    def _start(self, steps: int, state: np.ndarray) -> Callable[[], Rollout]:
        noise, group = None, self.env.groups[0]
        if not self.greedy:
            noise = self.agent.actions.noise(steps, len(state), generator=self._generator).numpy()
        if self._in_numpy and isinstance(group, WorkerGroup):
            return group.start_rollout(self._actors[0], noise, steps)
        rollout = play(self.env.groups, self._actors, state, noise, steps)
        return lambda: rollout
