"""Finds what is wrong with a trial's env, estimator or batch before Ray starts."""

from __future__ import annotations

import inspect
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym

import hca_envs
from hca_rllib.credit import estimator_class
from hca_rllib.errors import UserError
from hca_rllib.experiment_files.experiment import Trial
from hca_rllib.experiment_files.schema import ADJUSTABLE, check_key
from hca_rllib.experiments.run_folder import settings_of
from hca_rllib.launching.training import algorithm_config
from hca_rllib.networks.agent import Agent
from hca_rllib.sampling.envs import probe_env
from hca_rllib.settings import EnvSettings, Settings

# Trials that agree in these stand or fall together, so a large search is checked quickly.
_STRUCTURE = (
    *ADJUSTABLE,
    *("credit", "credit_config", "train_batch_size_per_learner", "rollout_fragment_length"),
)


def check_runnable(trials: Sequence[Trial]) -> None:
    spaces, checked = {}, set()
    for trial in trials:
        config, task = trial.config, trial.task
        settings = Settings(**settings_of(Settings, config))
        if task not in spaces:
            env = EnvSettings(**settings_of(EnvSettings, config))
            try:
                spaces[task] = probe_env(env)
            except UserError:
                _check_env_keys(env)
                raise
        if (kind := (task, json.dumps([config[key] for key in _STRUCTURE]))) not in checked:
            checked.add(kind)
            algorithm_config(config).validate()
            agent = Agent(spaces[task].spec, settings)
            estimator_class(settings.credit)(agent.actions, agent.feature_size, settings)


def _check_env_keys(env: EnvSettings) -> None:
    """A better message for an env that refused its config, where its arguments are known."""
    env_id = env.name.rpartition(":")[2]
    maker: Any = hca_envs.TASKS.get(env_id)
    with suppress(gym.error.Error, ImportError):
        entry = maker or gym.spec(env_id).entry_point
        maker = gym.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
    parameters = inspect.signature(maker).parameters if maker else None
    if parameters is not None and all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
        for key in env.env_config:
            check_key(key, [*parameters, "max_episode_steps"], "env_config.")
