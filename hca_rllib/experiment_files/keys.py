"""Refuses an unknown key, and says which one was meant."""

import difflib
import re
from collections.abc import Iterable

from hca_rllib.errors import UserError

# What Stable-Baselines3 and its zoo, RLlib, CleanRL and Sample Factory call our settings.
_OTHER_NAMES = {
    "env": "env_id env_name gym_id environment task",
    "env_config": "env_kwargs env_args env_params make_kwargs",
    "wrappers": "env_wrapper env_wrappers wrapper wrapper_class wrapper_kwargs frame_stack",
    "steps": "n_timesteps total_timesteps timesteps timesteps_total total_steps num_timesteps "
    "max_timesteps max_steps train_for_env_steps num_env_steps_sampled_lifetime stop",
    "seed": "random_seed random_state",
    "seeds": "n_seeds num_seeds",
    "samples": "num_samples n_trials",
    "credit": "algo algorithm run estimator advantage_estimator use_gae",
    "lr": "learning_rate lr_schedule anneal_lr",
    "gamma": "discount discount_factor",
    "lambda_": "gae_lambda lambda lam",
    "entropy_coeff": "ent_coef entropy_coef entropy_cost entropy_coeff_schedule "
    "exploration_loss_coeff",
    "vf_loss_coeff": "vf_coef value_coef value_loss_coef value_loss_coeff",
    "clip_param": "clip_range clip_coef clip_ratio clip_eps ppo_clip_ratio",
    "grad_clip": "max_grad_norm gradient_clipping",
    "num_epochs": "n_epochs epochs update_epochs num_sgd_iter ppo_epochs",
    "minibatch_size": "batch_size sgd_minibatch_size mini_batch_size num_minibatches",
    "train_batch_size_per_learner": "train_batch_size",
    "rollout_fragment_length": "n_steps num_steps rollout rollout_length unroll_length",
    "num_envs_per_env_runner": "n_envs num_envs num_envs_per_worker",
    "num_env_runners": "num_workers num_rollout_workers n_workers workers num_actors",
    "num_learners": "num_learner_workers",
    "num_gpus_per_learner": "num_gpus num_gpus_per_learner_worker gpus gpu device cuda",
    "fcnet_hiddens": "net_arch policy_kwargs hidden_sizes hiddens hidden_layers model model_config",
    "recurrent": "use_lstm use_rnn lstm",
    "normalize_observations": "normalize norm_obs normalize_obs observation_filter normalize_input",
    "checkpoint_every_s": "checkpoint_freq checkpoint_frequency checkpoint_interval save_freq",
}
_OUR_NAME = {name: ours for ours, names in _OTHER_NAMES.items() for name in names.split()}
# Where copying the value across would be a mistake.
_DIFFERENCES = {
    "batch_size": "A whole batch is train_batch_size_per_learner.",
    "num_minibatches": "It is a size, not a count.",
    "num_steps": "The length of the whole run is steps.",
    "n_steps": "The length of the whole run is steps.",
    "anneal_lr": "It takes a schedule such as [[0, 3e-4], [1e6, 0]].",
    "max_steps": "An episode's limit is env_config.max_episode_steps.",
}
_NO_SETTING = {
    "policy": "The network is chosen from the observation space, so leave it out.",
    "framework": "The framework is always torch, so leave it out.",
    "config": "Write its settings at the top level.",
    "max_episode_steps": "It goes inside env_config.",
    "out": "The folder is given by --out.",
}


class BadKey(UserError):
    """An error that names the dotted key at fault, so that its line can be found."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key

    def __reduce__(self) -> tuple[type, tuple[str, str]]:  # for a way back from a worker
        return type(self), (self.key, str(self))


def check_key(key: object, valid: Iterable[str], path: str = "") -> None:
    valid = list(valid)
    if key not in valid:
        raise BadKey(f"{path}{key}", f"unknown key {key!r}. {hint_for(str(key), valid)}")


def hint_for(key: str, valid: list[str]) -> str:
    if "\xa0" in key:
        return "It has a no-break space, as pasted text may. YAML takes plain spaces only."
    plain = re.sub(r"[-\s]+|(?<=[a-z])(?=[A-Z])", "_", key.strip("- ")).lower()
    if "env" in valid and plain in _NO_SETTING:
        return _NO_SETTING[plain]
    others = {name: ours for name, ours in _OUR_NAME.items() if ours in valid and name not in valid}
    # Among all the settings a loose likeness misleads; among a few keys it is the best guess.
    near = difflib.get_close_matches(plain, [*valid, *others], 1, 0.7 if "env" in valid else 0)
    if not near:
        return "No setting has a name like it."
    if plain in others:
        return f"Here that setting is {others[plain]!r}. {_DIFFERENCES.get(plain, '')}".strip()
    return f"The nearest valid key is {others.get(near[0], near[0])!r}."
