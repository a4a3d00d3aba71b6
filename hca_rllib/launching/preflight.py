"""Finds what is wrong with a trial's env, estimator or batch before anything is trained."""

import inspect
import logging
from contextlib import suppress
from dataclasses import fields
from typing import Any

import gymnasium as gym

import hca_envs
from hca_rllib.credit import estimator_class
from hca_rllib.errors import UserError
from hca_rllib.experiment_files.experiment import Experiment
from hca_rllib.experiment_files.keys import check_key
from hca_rllib.experiment_files.sweeps import Trial
from hca_rllib.experiments.lossless import as_text
from hca_rllib.experiments.run_folder import settings_of
from hca_rllib.experiments.warm_start import starting_weights
from hca_rllib.launching.search import Search
from hca_rllib.networks.agent import Agent
from hca_rllib.policy import Policy
from hca_rllib.rllib import HCAConfig
from hca_rllib.rllib.ignored import ignored_settings
from hca_rllib.sampling.envs import probe_env
from hca_rllib.sampling.spaces import Spaces
from hca_rllib.settings import EnvSettings, Settings
from hca_rllib.settings.networks import NetworkSettings
from hca_rllib.settings.run import ADJUSTABLE

log = logging.getLogger(__name__)

# Trials that agree in these stand or fall together, so a large search is checked quickly.
_STRUCTURE = (
    *ADJUSTABLE,
    *(field.name for field in fields(NetworkSettings)),
    *("credit", "credit_config", "train_batch_size_per_learner", "rollout_fragment_length"),
    "init_from",
)


class Preflight:
    """`is_new` says that nothing resumes, so that `init_from` is still needed."""

    def __init__(self, experiment: Experiment, is_new: bool) -> None:
        self._spaces: dict[str, Spaces] = {}
        self._notes: dict[str, None] = {}
        checked = set()
        for trial in experiment.trials:
            spaces = self.spaces_of(trial)
            if (
                kind := (trial.task, as_text([trial.config.get(k) for k in _STRUCTURE]))
            ) not in checked:
                checked.add(kind)
                _check_trial(trial.config, spaces, is_new)
            self._notes |= dict.fromkeys([*spaces.notes, *ignored_settings(trial.config)])
        if experiment.sweep.searcher != "random" and isinstance(experiment.sweep.searcher, str):
            Search(experiment.sweep, 0)

    def spaces_of(self, trial: Trial) -> Spaces:
        if trial.task not in self._spaces:
            self._spaces[trial.task] = _probe(EnvSettings(**settings_of(EnvSettings, trial.config)))
        return self._spaces[trial.task]

    def say_notes(self) -> None:
        for note in self._notes:
            log.warning("%s", note)


def _check_trial(settings: dict[str, Any], spaces: Spaces, is_new: bool) -> None:
    config = HCAConfig().update_from_settings(settings)
    config.validate()
    learning = Settings(**settings_of(Settings, settings))
    agent = Agent(spaces.spec, learning, seed=0)
    estimator_class(learning.credit)(agent.actions, agent.feature_size, learning)
    if config.init_from and is_new:
        starting_weights(config.init_from, agent, spaces)
    if config.eval_env:
        other = _probe(config.env_settings(for_evaluation=True))
        Policy(agent, spaces).require_fit(other, "eval_env")


def _probe(env: EnvSettings) -> Spaces:
    try:
        return probe_env(env)
    except UserError:
        _check_env_keys(env)
        raise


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
