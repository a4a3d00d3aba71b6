"""An algorithm's runners and learners, in this process or in others."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import ray
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME

from hca_rllib.rllib import internals
from hca_rllib.rllib.config import HCAConfig
from hca_rllib.rllib.learner import Shard
from hca_rllib.rllib.learner_group import gpus_for_each_learner, start_learners
from hca_rllib.rllib.remote import RemoteSampling, all_or_first_error, split_rows
from hca_rllib.sampling.envs import probe_env
from hca_rllib.sampling.episodes import Episodes
from hca_rllib.sampling.layout import available_cores
from hca_rllib.sampling.space_json import spaces_to_json


class Workers:
    """`restore` revives a group's failed runners, and `announce` is given their indices."""

    def __init__(
        self, restore: Callable[[Any], list[int]], announce: Callable[[list[int]], None]
    ) -> None:
        self._restore, self._announce = restore, announce
        self._started = ExitStack()
        self._sampling: RemoteSampling | None = None
        self.evaluation_runners: Any = None

    def start(self, config: HCAConfig, is_trial: bool) -> None:
        """All processes start at once, since each spends seconds on its imports."""
        self._config = config
        cores = int(config.num_cpus_for_main_process) if is_trial else available_cores()
        if config.num_env_runners:
            self.spaces = probe_env(config.env_settings())
            shared = config.for_workers(spaces_to_json(self.spaces))
            self._runner = config.env_runner_cls(config=shared)
        else:
            self._runner = config.env_runner_cls(config=config.for_workers(), cores=cores)
            self.spaces = self._runner.env.spaces
            shared = config.for_workers(spaces_to_json(self.spaces))
        self._gpus = shared.num_gpus_per_learner = gpus_for_each_learner(config, self.spaces.spec)
        self.runners = self._start_group(shared, self._runner, 0)

        self.evaluation_config = evaluation = shared.get_evaluation_config_object()
        evaluation.validate()
        evaluation.freeze()
        if config.evaluation_interval or config.evaluation_num_env_runners:
            local = config.env_runner_cls(config=evaluation)
            self.evaluation_runners = self._start_group(evaluation, local, config.num_env_runners)

        spec = shared.get_multi_rl_module_spec(spaces=self._runner.get_spaces())
        self.learners = start_learners(shared, spec)
        self._started.callback(self.learners.shutdown)
        self._learner = internals.local_learner(self.learners)
        if self._learner and not config.num_env_runners:
            self._runner.module = self._learner.module[DEFAULT_MODULE_ID]
        if self._learner and cores > 1 and not config.overlap_sampling:
            self._learner.updater.use_spare_core()

        # A user's own vector env decides its number of envs.
        actors = internals.runner_actors(self.runners).actors().values()
        counts = all_or_first_error([actor.count_envs.remote() for actor in actors])
        self.envs_each = counts[0] if counts else self._runner.count_envs()
        self.total_envs = self.envs_each * max(1, config.num_env_runners)

    def _start_group(self, config: HCAConfig, local_runner: Any, first_bundle: int) -> Any:
        group = internals.start_runners(config, local_runner, first_bundle)
        self._started.callback(internals.stop_runners, group)
        return group

    def stop(self) -> None:
        self._sampling = None
        self._started.close()

    @property
    def layout(self) -> str:
        config = self._config
        envs = f"{self.total_envs} envs in Ray runners of {self.envs_each}"
        envs = envs if config.num_env_runners else self._runner.env.layout
        learners = f"in {config.num_learners} processes " if config.num_learners > 1 else ""
        return f"{envs}; learning {learners}on the {'GPU' if self._gpus else 'CPU'}."

    def request(self, steps: int, env_steps: int) -> None:
        """Has the next batch begun, with the present weights."""
        if not self._config.num_env_runners:
            self.current_module()
            self._runner.begin(steps, env_steps)
            return
        if self._learner:
            weights = ray.put(self._learner.get_policy_weights())
        else:
            weights = internals.learner_actors(self.learners)[0].get_policy_weights.remote()
            ray.wait([weights], fetch_local=False)
        self._sampling = RemoteSampling(self.runners, steps, env_steps, weights)

    def sample(self, steps: int, env_steps: int) -> tuple[int, Sequence[Any], Sequence[Episodes]]:
        """The batch that was requested, or else a new one: its length, fragments and episodes."""
        config, error = self._config, None
        if not config.num_env_runners:
            self.current_module()
            fragment, episodes = self._runner.collect(steps, env_steps)
            return fragment.rewards.shape[1], [fragment], [episodes]
        for _ in range(config.num_consecutive_env_runner_failures_tolerance + 1):
            if not self._sampling:
                self.request(steps, env_steps)
            sampling, self._sampling = self._sampling, None
            assert sampling
            results = sampling.results(config)
            if len(results) * self.envs_each >= (config.num_learners or 1):
                return sampling.steps, [pair[0] for pair in results], [pair[1] for pair in results]
            error = sampling.error or error
            self._await_a_runner()
        raise RuntimeError(f"The env runners keep failing. The last error: {error}") from error

    def _await_a_runner(self) -> None:
        """Until Ray has noticed that a runner died, a probe fails at once instead of waiting."""
        deadline = time.monotonic() + self._config.env_runner_health_probe_timeout_s
        while not (restored := self._restore(self.runners)) and time.monotonic() < deadline:
            time.sleep(0.1)
        if restored:
            self._announce(restored)

    def restart_episodes(self) -> None:
        self._sampling = None
        self.runners.foreach_env_runner(lambda runner: runner.restart_episodes())

    def update(self, fragments: Sequence[Any], env_steps: int) -> dict[str, float]:
        total_rows = len(fragments) * self.envs_each
        timesteps = {NUM_ENV_STEPS_SAMPLED_LIFETIME: env_steps}
        calls = [
            {"training_data": Shard(rows=rows, total_rows=total_rows), "timesteps": timesteps}
            for rows in split_rows(fragments, self.envs_each, self._config.num_learners or 1)
        ]
        return self._call_learners("update", calls)[0][DEFAULT_MODULE_ID]

    def ask_a_learner(self, method: str) -> Any:
        return self._call_learners(method, [{}])[0]

    def set_learned_state(self, arrays: Any) -> None:
        self._call_learners("set_arrays", [{"arrays": arrays}] * (self._config.num_learners or 1))

    def _call_learners(self, method: str, calls: list[dict[str, Any]]) -> list[Any]:
        """Calls as many learners as there are sets of arguments."""
        if self._learner:
            return [getattr(self._learner, method)(**calls[0])]
        pairs = zip(internals.learner_actors(self.learners), calls, strict=False)
        return all_or_first_error([getattr(actor, method).remote(**call) for actor, call in pairs])

    def current_module(self) -> Any:
        module = self._runner.module
        if not (self._learner and module is self._learner.module[DEFAULT_MODULE_ID]):
            module.set_state(self.ask_a_learner("get_policy_weights"))
        return module
