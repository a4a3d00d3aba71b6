"""Every private name of Ray that this package touches. Check this file when Ray is upgraded.

RLlib's own `setup` and worker groups cannot be used as they are: they start Ray even for a run in
one process, start runners and learners one after the other, and let learners meet on a port that
is open to the network.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants
from ray._private.auto_init_hook import auto_init_ray
from ray._private.runtime_env.packaging import _dir_travel
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core import COMPONENT_LEARNER, COMPONENT_RL_MODULE
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.utils.actor_manager import FaultTolerantActorManager
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from ray.tune import registry
from ray.util.metrics import Histogram

CLOSE_ENVS_S = 10

# Attributes of `AlgorithmConfig`.
BATCH_SIZE = "_train_batch_size_per_learner"
LEARNER_CLASS = "_learner_class"
SKIP_STATE_SYNC = "_dont_auto_sync_env_runner_states"
FROZEN = "_is_frozen"
BOOKKEEPING: tuple[str, ...] = (
    FROZEN,
    "_is_atari",
    "_per_module_overrides",
    "_prior_exploration_config",
)
BOOKKEEPING += ("policies", "simple_optimizer")  # RLlib rewrites these itself


class AlgorithmBase(Algorithm):
    """An Algorithm whose subclass builds its own runners and learners."""

    def reset_rllib_state(self, config: Any) -> None:
        self.metrics = MetricsLogger(root=True, stats_cls_lookup=config.stats_cls_lookup)
        self.env_runner_group = self.eval_env_runner_group = self.learner_group = None
        self.env_to_module_connector = self.module_to_env_connector = None
        self.offline_data = self.evaluation_dataset = None
        self.reward_estimators: dict[str, Any] = {}
        self._counters.clear()
        self._set_up_metrics()

    @property
    def is_tune_trial(self) -> bool:
        return self._storage is not None

    def set_iteration(self, iteration: int) -> None:
        self._iteration = iteration

    def announce_restored(self, indices: list[int]) -> None:
        self._make_on_env_runners_recreated_callbacks(
            config=self.config,
            env_runner_group=self.env_runner_group,
            restored_env_runner_indices=indices,
        )

    @staticmethod
    def _get_env_id_and_creator(env_specifier: Any, config: Any) -> tuple[Any, None]:
        """RLlib's would refuse a factory or an instance. Our runners make the envs themselves."""
        return env_specifier, None

    def _setup_logdir(self) -> None:
        if self.is_tune_trial:
            super()._setup_logdir()
        else:
            self._logdir = tempfile.gettempdir()  # not an empty folder in ~/ray_results each time


class LearnerBase(TorchLearner):
    """Names the hooks of a learner that keeps an optimiser of its own."""

    def build_on(self, device: Any) -> None:
        """Without TorchLearner's DDP wrapper."""
        self._device = device
        Learner.build(self)

    def _get_optimizer_state(self) -> Any:
        return self.get_training_state()

    def _set_optimizer_state(self, state: Any) -> None:
        self.set_training_state(state)


class LocalRunnerGroup(EnvRunnerGroup):
    """One runner in this process. RLlib's group would start Ray to store a config and weights."""

    def __init__(self, runner: Any) -> None:
        self._local_env_runner = runner
        self._remote_config = self._local_config = runner.config
        self._worker_manager = FaultTolerantActorManager()
        self._ignore_ray_errors_on_env_runners = False
        self._num_env_runners_dropped_lifetime = 0

    def sync_weights(
        self, policies: Any = None, from_worker_or_learner_group: Any = None, **_: Any
    ) -> None:
        source = from_worker_or_learner_group
        if isinstance(source, LearnerGroup):
            state = source.get_state(f"{COMPONENT_LEARNER}/{COMPONENT_RL_MODULE}")
            self.local_env_runner.set_state(state[COMPONENT_LEARNER])
        elif source is not None:
            self.local_env_runner.set_state(source.get_state())


def start_runners(config: Any, local_runner: Any, first_bundle: int = 0) -> EnvRunnerGroup:
    """Returns at once, while the remote runners are still starting."""
    if not config.num_env_runners:
        return LocalRunnerGroup(local_runner)
    group = EnvRunnerGroup(config=config, pg_offset=first_bundle, _setup=False)
    group._local_env_runner, group._ds_shards = local_runner, None
    group._remote_config_obj_ref = config  # by reference, Ray warns that restarts may fail
    group.add_workers(config.num_env_runners)
    return group


def stop_runners(group: EnvRunnerGroup) -> None:
    """RLlib's `stop` would wait for ever on a runner whose env hangs."""
    group.local_env_runner.stop()
    if group.num_remote_env_runners() and ray.is_initialized():
        calls = [actor.stop.remote() for actor in runner_actors(group).actors().values()]
        ray.wait(calls, num_returns=len(calls), timeout=CLOSE_ENVS_S)
        runner_actors(group).clear()


def runner_actors(group: EnvRunnerGroup) -> FaultTolerantActorManager:
    return group._worker_manager


class RemoteLearnerGroup(LearnerGroup):
    """A group of learner actors that were started elsewhere."""

    def __init__(self, config: Any, actors: Sequence[Any]) -> None:
        self.config = config
        self._learner = None
        self._workers = list(actors)
        self._worker_manager = FaultTolerantActorManager(self._workers)
        self._is_shut_down = False
        self._metrics_update_time = Histogram(
            "rllib_learner_group_update_time", boundaries=[0.01, 0.1, 1, 10]
        )

    def shutdown(self) -> None:
        for actor in self._workers if ray.is_initialized() else ():
            ray.kill(actor)
        self._workers = []
        super().shutdown()


def local_learner(group: LearnerGroup) -> Any:
    """None where the learners are remote."""
    return group._learner


def learner_actors(group: LearnerGroup) -> list[Any]:
    return group._workers


def auto_start_ray() -> None:
    """Starts Ray as any first remote call would, and so honours RAY_ENABLE_AUTO_CONNECT."""
    auto_init_ray()


@contextmanager
def loopback_address() -> Iterator[None]:
    """RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0, for a process that has imported Ray already."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@contextmanager
def keeping_registration(env: Any) -> Iterator[None]:
    """A name from `tune.register_env` moves into the Ray that starts next, and ends with it."""
    names = registry._global_registry
    is_named = isinstance(env, str) and names.contains(registry.ENV_CREATOR, env)
    creator = names.get(registry.ENV_CREATOR, env) if is_named else None
    try:
        yield
    finally:
        if creator:
            registry.register_env(env, creator)


def trial_actor(trial: Any) -> Any:
    return trial.temporary_state.ray_actor


def is_selected(owner: Any, name: str, components: Any, not_components: Any) -> bool:
    """Whether a call to `get_state` asks for the component `name`."""
    return owner._check_component(name, components, not_components)


def walk_as_ray_uploads(folder: Path, skip: Callable[[Path], bool]) -> list[Path]:
    """Ray's own walk, so that .gitignore and .rayignore mean what they mean to `ray job submit`."""
    found: list[Path] = []
    _dir_travel(folder, [skip], found.append, include_gitignore=True)
    return found
