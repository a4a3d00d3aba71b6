"""RLlib's config object, carrying the fields of `Settings`, `EnvSettings` and `RunSettings`."""

import copy
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig, NotProvided
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.util import log_once

from hca_rllib.credit import estimator_class
from hca_rllib.errors import UserError
from hca_rllib.experiment_files.schema import RUN_KEYS, checked_settings
from hca_rllib.experiment_files.yaml_input import merged
from hca_rllib.experiments.run_folder import settings_of
from hca_rllib.rllib import internals
from hca_rllib.rllib.callbacks import as_callback_class
from hca_rllib.rllib.env_runner import HCAEnvRunner
from hca_rllib.rllib.env_specs import portable_spec, register_if_missing
from hca_rllib.rllib.learner import HCALearner
from hca_rllib.rllib.module import HCAModule
from hca_rllib.rllib.refusals import refuse_ignored_settings
from hca_rllib.rllib.trackers import require_trackers
from hca_rllib.sampling.planner import FragmentPlanner
from hca_rllib.settings import EnvSettings, Settings
from hca_rllib.settings.run import RunSettings

# Spends RLlib's one-time notices about its own old API, which no user of ours can act on.
log_once("HCA_on_new_api_stack")
log_once("RLModule(config=[RLModuleConfig object])")

_ENV_EXTRAS = {f.name: f.default for f in fields(EnvSettings) if f.default is not MISSING}
_RUN_EXTRAS = ["steps", "stop_at", "init_from", "wandb", "mlflow"]
_RUN_EXTRAS += [name for name in RunSettings.model_fields if name.startswith("eval_")]
# RLlib has its own form of the first, and only `hca train` reads the others.
_NOT_ATTRIBUTES = ("callbacks", "checkpoint_every_s", "allow_env_change")
_ATTRIBUTES = [name for name in RUN_KEYS if name not in _NOT_ATTRIBUTES]
_OUR_OWN = ("job", "_run_seed", "_spaces", "_env_spec")


@dataclass(frozen=True)
class Job:
    """A run of `hca train`. It is one object, so that Tune does not look inside `env_config`."""

    location: str
    name: str  # its folder within `location`
    settings: dict[str, Any]
    until: int  # `steps`, or an earlier point at which it is to be judged
    env_spec: Any = None

    def __repr__(self) -> str:
        return "job"  # Tune makes folder names of this


class HCAConfig(AlgorithmConfig):
    """`HCAConfig().environment("CartPole-v1").training(credit="state").build_algo()`."""

    def __init__(self, algo_class: type | None = None) -> None:
        from hca_rllib.rllib.algorithm import HCA

        super().__init__(algo_class=algo_class or HCA)
        defaults = vars(Settings()) | _ENV_EXTRAS | dict(RunSettings.model_validate({}))
        for name in defaults.keys() & _ATTRIBUTES:
            setattr(self, name, defaults[name])
        self.seed: int | None = None
        self.steps: int | None = None
        self.job: Job | None = None
        self.env_runner_cls = HCAEnvRunner
        self.train_batch_size = 0
        self.shuffle_batch_per_epoch = True
        self.sample_timeout_s = None  # a slow env is not a failed one
        self.num_consecutive_env_runner_failures_tolerance = 3
        self.log_sys_usage = False
        setattr(self, internals.SKIP_STATE_SYNC, True)  # weights travel with each request
        # For runners and learners; see `for_workers`.
        self._run_seed = 0
        self._spaces: Any = None
        self._env_spec: Any = None

    def training(self, **settings: Any) -> Self:
        """Takes every field of `hca_rllib.settings.Settings`, beside RLlib's own arguments."""
        return super().training(**self._take(settings, [f.name for f in fields(Settings)]))

    def environment(self, env: Any = NotProvided, **settings: Any) -> Self:
        """Takes every field of `hca_rllib.settings.EnvSettings`, beside RLlib's own arguments."""
        return super().environment(env, **self._take(settings, list(_ENV_EXTRAS)))

    def env_runners(self, **settings: Any) -> Self:
        """Also takes `overlap_sampling`: the envs then play during the update."""
        return super().env_runners(**self._take(settings, ["overlap_sampling"]))

    def run(self, **settings: Any) -> Self:
        """Takes `steps`, `stop_at`, `init_from`, `wandb`, `mlflow` and the `eval_` settings."""
        if unknown := self._take(settings, _RUN_EXTRAS):
            raise UserError(f"run() takes {', '.join(_RUN_EXTRAS)}, not {min(unknown)}.")
        return self

    def _take(self, settings: dict[str, Any], names: list[str]) -> dict[str, Any]:
        for name in settings.keys() & names:
            setattr(self, name, settings.pop(name))
        return settings

    def update_from_dict(self, config_dict: Mapping[str, Any]) -> Self:
        if job := config_dict.get("job"):
            register_if_missing(job.env_spec)
            self.update_from_settings(job.settings)
        return super().update_from_dict(config_dict)

    def update_from_settings(self, settings: Mapping[str, Any]) -> Self:
        """`settings` are named as in an experiment file."""
        for name in settings.keys() & _ATTRIBUTES:
            setattr(self, name, settings[name])
        if callbacks := settings.get("callbacks"):
            self.callbacks([as_callback_class(each) for each in callbacks])
        return self

    def to_settings(self) -> dict[str, Any]:
        """The settings of an experiment file, checked and in their standard forms."""
        values = {name: getattr(self, name) for name in _ATTRIBUTES}
        # RLlib's property would turn "not set" into a number.
        if getattr(self, internals.BATCH_SIZE) is None and not self.train_batch_size:
            values["train_batch_size_per_learner"] = None
        unset = {
            name: values.pop(name) for name in ("env", "seed", "steps") if values[name] is None
        }
        return checked_settings(values) | unset

    @property
    def settings(self) -> Settings:
        return Settings(**settings_of(Settings, self.to_settings()))

    def env_settings(self, for_evaluation: bool = False) -> EnvSettings:
        register_if_missing(self._env_spec)
        settings = settings_of(EnvSettings, self.to_settings())
        if for_evaluation:
            if unknown := self.eval_env.keys() - settings.keys():
                raise UserError(
                    f"eval_env takes the env's settings ({', '.join(settings)}), not "
                    f"{min(unknown)}. Arguments of the env go under eval_env.env_config."
                )
            settings = checked_settings(merged(settings, self.eval_env))
        return EnvSettings(**settings)

    @property
    def vectorize_mode(self) -> str:
        return str(self.gym_env_vectorize_mode).removeprefix("VectorizeMode.").lower()

    @property
    def run_seed(self) -> int:
        """`seed`, also in the copies that `for_workers` made."""
        return self._run_seed if self.seed is None else self.seed

    @property
    def known_spaces(self) -> Any:
        """The JSON of the env's spaces, in the copies that `for_workers` made."""
        return self._spaces

    def for_workers(self, spaces: Any = None) -> Self:
        """A copy that hides its seed from RLlib.

        RLlib would give runners overlapping seeds, and turn on deterministic kernels for the whole
        process, which takes seconds and rules out the fastest convolutions.
        """
        config = copy.copy(self)
        setattr(config, internals.FROZEN, False)
        config.job = None
        config._run_seed, config.seed, config._spaces = self.run_seed, None, spaces
        config._env_spec = portable_spec(self.env)
        return config

    @property
    def total_envs(self) -> int:
        return self.num_envs_per_env_runner * max(1, self.num_env_runners)

    def build_planner(self, total_envs: int | None = None) -> FragmentPlanner:
        learners = max(1, self.num_learners)
        return FragmentPlanner(self.settings, total_envs or self.total_envs, learners)

    def validate(self) -> None:
        if self.env is None:
            raise UserError('No env is named. Call config.environment("CartPole-v1"), say.')
        refuse_ignored_settings(self, HCAConfig(), [*_ATTRIBUTES, *_OUR_OWN])
        estimator_class(self.settings.credit)
        self.env_settings(for_evaluation=True)
        if not self.in_evaluation:
            require_trackers(self.to_settings())
            self._validate_scale()
        super().validate()

    def _validate_scale(self) -> None:
        if self.total_envs < self.num_learners:
            raise UserError(
                f"num_learners={self.num_learners} needs at least as many envs, and there are "
                f"{self.total_envs}. Raise num_envs_per_env_runner."
            )
        self.build_planner()

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        recipe = {"settings": self.settings, "seed": self.run_seed, "spaces": self._spaces}
        return RLModuleSpec(module_class=HCAModule, model_config=recipe)

    def get_default_learner_class(self) -> type[HCALearner]:
        return HCALearner
