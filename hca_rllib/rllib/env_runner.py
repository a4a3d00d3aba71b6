"""The sampler as an RLlib EnvRunner."""

from dataclasses import replace
from typing import Any

import numpy as np
import ray
from gymnasium.vector.utils import batch_space
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import metrics as names
from ray.rllib.utils.checkpoints import Checkpointable
from ray.rllib.utils.framework import get_device

from hca_rllib.errors import UserError
from hca_rllib.learning.fragment import Fragment
from hca_rllib.rllib.episodes import to_episodes
from hca_rllib.rllib.internals import is_selected
from hca_rllib.rllib.module import Arrays
from hca_rllib.sampling.envs import Envs, make_vector_env
from hca_rllib.sampling.episodes import Episodes
from hca_rllib.sampling.player import first_episodes
from hca_rllib.sampling.sampler import Sampler
from hca_rllib.sampling.space_json import spaces_from_json, spaces_to_json


class HCAEnvRunner(EnvRunner, Checkpointable):
    """`collect` gives the dense arrays that training uses, and `sample` gives RLlib's episodes.

    Where the config knows the spaces, the envs are made at their first use.
    """

    def __init__(self, *, config: Any, cores: int = 1, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.worker_index = kwargs.get("worker_index") or 0
        self._cores = max(int(config.num_cpus_per_env_runner), 1) if self.worker_index else cores
        self._sampler: Sampler | None = None
        self._has_begun = False
        self._samples = 0
        self.env: Any = None
        self.config: Any
        if config.known_spaces:
            self.spaces = spaces_from_json(config.known_spaces)
        else:
            self.spaces = self._open_envs().spaces
            self.config = self.config.for_workers(spaces_to_json(self.spaces))
        self.make_module()

    def make_env(self) -> None:
        self.stop()
        config = self.config
        self.env = make_vector_env(
            config.env_settings(),
            config.num_envs_per_env_runner,
            config.vectorize_mode == "async",
            seed=config.run_seed,
            worker_index=self.worker_index,
            num_workers=config.num_env_runners,
            cores=self._cores,
            steps=config.steps or 0,
            networks=config.settings,
        )

    def make_module(self) -> None:
        spec = self.config.get_rl_module_spec(spaces=self.get_spaces(), inference_only=True)
        gpus = self.config.num_gpus_per_env_runner if self.worker_index else 0
        self.module = spec.build().to(get_device(self.config, gpus))

    def _open_envs(self) -> Envs:
        if self.env is None:
            self.make_env()
        return self.env

    def count_envs(self) -> int:
        return self._open_envs().num_envs

    def begin(self, steps: int, env_steps: int) -> None:
        """Starts `steps` more steps of every env, at the point `env_steps` of the run."""
        if not self._sampler:
            self._sampler = Sampler(self._open_envs(), self.module.agent, self._stream(env_steps))
        self._sampler.begin(steps)
        self._has_begun = True

    def collect(
        self, steps: int, env_steps: int, weights: Arrays | None = None
    ) -> tuple[Fragment, Episodes]:
        """Finishes what `begin` started, or else does both."""
        if weights is not None:
            self.module.set_state(weights)
        try:
            if not self._has_begun:
                self.begin(steps, env_steps)
            assert self._sampler
            self._has_begun = False
            fragment, episodes = self._sampler.finish()
        except Exception:
            self.stop()  # the next request gets new envs
            raise
        if self.worker_index:
            fragment = self._sampler.for_sending(fragment)
        if limit := self.config.clip_rewards:
            paid = fragment.rewards
            clipped = np.sign(paid) if limit is True else paid.clip(-limit, limit)
            fragment = replace(fragment, rewards=clipped)
        return fragment, episodes

    def restart_episodes(self) -> None:
        if self._has_begun:
            self.collect(0, 0)
        self._sampler = None

    def sample(
        self,
        *,
        num_timesteps: int | None = None,
        num_episodes: int | None = None,
        explore: bool | None = None,
        random_actions: bool = False,
        force_reset: bool = False,
    ) -> list[SingleAgentEpisode]:
        """Always plays from fresh resets, and logs the finished episodes for `get_metrics`."""
        if random_actions:
            raise UserError("HCA does not support random_actions. An untrained policy is uniform.")
        self.restart_episodes()
        greedy = not (self.config.explore if explore is None else explore)
        if num_episodes is None:
            each = self.config.build_planner().length
            each = each if num_timesteps is None else max(1, -(-num_timesteps // self.count_envs()))
            fragment = self._start_afresh(greedy).sample(each)[0]
            episodes = [one for row in to_episodes([fragment], self.spaces) for one in row]
        else:
            episodes = self._whole_episodes(num_episodes, greedy)
        self._log(episodes if num_episodes else [one for one in episodes if one.is_done])
        self.metrics.log_value(names.NUM_ENV_STEPS_SAMPLED, sum(map(len, episodes)), reduce="sum")
        return [one.to_numpy() for one in episodes] if self.config.episodes_to_numpy else episodes

    def _whole_episodes(self, count: int, greedy: bool) -> list[SingleAgentEpisode]:
        """Each env's first episode counts, since the first ones to end would be the shortest."""
        episodes: list[SingleAgentEpisode] = []
        faults: list[str] = []
        while wanted := min(self.count_envs(), count - len(episodes)):
            sampler = self._start_afresh(greedy)
            fragments, ended = zip(
                *first_episodes(sampler, self.config.eval_max_steps, wanted), strict=True
            )
            scored = {pair for each in ended for pair in zip(each.rows, each.lengths, strict=True)}
            for row, (first, *_) in enumerate(to_episodes(fragments, self.spaces)[:wanted]):
                if (row, len(first)) in scored or not first.is_done:  # not lost to a fault
                    episodes.append(first)
            faults += [fault for each in ended for fault in each.faults]
            if len(faults) > count + len(episodes) + wanted:
                raise UserError(f"{self.env.name} failed in {len(faults)} episodes. {faults[-1]}")
        return episodes

    def _log(self, episodes: list[SingleAgentEpisode]) -> None:
        for episode in episodes:
            for name, value in (("return", episode.get_return()), ("len", len(episode))):
                for reduce in ("mean", "min", "max"):
                    self.metrics.log_value(f"episode_{name}_{reduce}", value, reduce=reduce)
        self.metrics.log_value(names.NUM_EPISODES, len(episodes), reduce="sum")

    def _stream(self, env_steps: int, sample: int = 0) -> np.random.SeedSequence:
        """Its own for each runner, resume and `sample`. The first is `LocalTrainer`'s."""
        key = (self.worker_index, env_steps, sample)
        return np.random.SeedSequence(self.config.run_seed, spawn_key=key if any(key) else ())

    def _start_afresh(self, greedy: bool) -> Sampler:
        self._samples += 1
        stream = self._stream(0, self._samples)
        return Sampler(self._open_envs(), self.module.agent, stream, greedy=greedy, learning=False)

    def get_metrics(self) -> dict[str, Any]:
        return self.metrics.reduce()

    def get_spaces(self) -> dict[str, Any]:
        single = self.spaces.observation_space, self.spaces.action_space
        count = self.config.num_envs_per_env_runner
        batched = tuple(batch_space(space, count) for space in single)
        return {
            INPUT_ENV_SPACES: batched,
            INPUT_ENV_SINGLE_SPACES: single,
            DEFAULT_MODULE_ID: single,
        }

    def get_state(self, components: Any = None, *, not_components: Any = None, **_: Any) -> Any:
        if is_selected(self, COMPONENT_RL_MODULE, components, not_components):
            return {COMPONENT_RL_MODULE: self.module.get_state()}
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        if COMPONENT_RL_MODULE in state:
            weights = state[COMPONENT_RL_MODULE]
            weights = ray.get(weights) if isinstance(weights, ray.ObjectRef) else weights
            self.module.set_state(weights.get(DEFAULT_MODULE_ID, weights))

    def set_weights(self, weights: dict[str, Arrays]) -> None:
        self.set_state({COMPONENT_RL_MODULE: weights})

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config}

    def assert_healthy(self) -> None:
        assert self.count_envs()

    def stop(self) -> None:
        if self.env is not None:
            env, self.env, self._sampler, self._has_begun = self.env, None, None, False
            env.close()
