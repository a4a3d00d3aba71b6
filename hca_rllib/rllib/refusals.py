"""RLlib's settings that work here. Any other must keep its default, so none is ignored."""

from collections.abc import Collection
from difflib import get_close_matches

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from hca_rllib.errors import UserError
from hca_rllib.rllib import internals
from hca_rllib.rllib.env_runner import HCAEnvRunner
from hca_rllib.rllib.learner import HCALearner

WORKING = {internals.BATCH_SIZE, internals.LEARNER_CLASS, *internals.BOOKKEEPING}.union(
    """
    algo_class placement_strategy num_cpus_for_main_process custom_resources_for_main_process
    clip_rewards disable_env_checking train_batch_size seed log_level log_sys_usage

    env_runner_cls gym_env_vectorize_mode num_cpus_per_env_runner num_gpus_per_env_runner
    custom_resources_per_env_runner sample_timeout_s episodes_to_numpy
    num_cpus_per_learner custom_resources_per_learner local_gpu_idx learner_config_dict

    callbacks_class callbacks_on_algorithm_init callbacks_on_train_result
    callbacks_on_evaluate_start callbacks_on_evaluate_end callbacks_on_checkpoint_loaded
    callbacks_on_env_runners_recreated

    in_evaluation evaluation_interval evaluation_duration evaluation_duration_unit
    evaluation_config evaluation_num_env_runners evaluation_parallel_to_training
    evaluation_sample_timeout_s evaluation_unhealthy_workers_timeout_s
    evaluation_auto_duration_min_env_steps_per_sample
    evaluation_auto_duration_max_env_steps_per_sample
    evaluation_error_after_n_consecutive_skips custom_evaluation_function

    metrics_num_episodes_for_smoothing min_time_s_per_iteration
    min_sample_timesteps_per_iteration stats_cls_lookup

    restart_failed_env_runners ignore_env_runner_failures max_num_env_runner_restarts
    num_consecutive_env_runner_failures_tolerance env_runner_health_probe_timeout_s
    env_runner_restore_timeout_s
    """.split()  # noqa: SIM905
)
# Evaluation configs set the first themselves, and may set the second.
_WORKING_IN_EVALUATION = {"batch_mode", "explore"}
_SAMPLING_HOOKS = (
    "on_environment_created",
    "on_episode_created",
    "on_episode_start",
    "on_episode_step",
    "on_episode_end",
    "on_sample_end",
)
_USE_A_WRAPPER = "Use a Gymnasium wrapper: config.environment(wrappers=['module:Wrapper'])."

# What to do instead of the settings that people most often reach for.
_ADVICE = {
    f"It runs no connectors and builds no episode objects. {_USE_A_WRAPPER}": (
        "env_to_module_connector module_to_env_connector learner_connector "
        "add_default_connectors_to_env_to_module_pipeline "
        "add_default_connectors_to_module_to_env_pipeline "
        "add_default_connectors_to_learner_pipeline render_env compress_observations "
        "observation_space action_space action_mask_key "
        + " ".join(f"callbacks_{hook}" for hook in _SAMPLING_HOOKS)
    ),
    "Observations are normalised already; see training(normalize_observations=).": (
        "observation_filter"
    ),
    "The env always receives actions within its space.": "normalize_actions clip_actions",
    "Shape the networks with training(fcnet_hiddens=, recurrent=), or give your own with "
    "training(encoder=).": "model_config model rl_module_spec",
    "The optimiser is Adam on shuffled minibatches, with gradients clipped by their global norm. "
    "`lr` takes a schedule.": (
        "optimizer grad_clip_by shuffle_batch_per_epoch torch_lr_scheduler_classes "
        "torch_grad_scaler_class torch_skip_nan_gradients log_gradients"
    ),
    "The updater captures and averages its own gradient steps.": (
        "torch_compile_learner torch_compile_worker torch_ddp_kwargs "
        "num_aggregator_actors_per_learner use_env_runner_state_server"
    ),
    "Use learners(num_gpus_per_learner=).": "num_gpus",
    "Use reporting(min_sample_timesteps_per_iteration=).": "min_train_timesteps_per_iteration",
    "Use env_runners(gym_env_vectorize_mode='async') for a process per env.": "remote_worker_envs",
    "An env that fails is always replaced.": "restart_failed_sub_environments",
    "It trains one agent, online, on RLlib's new API stack with torch.": (
        "framework_str enable_rl_module_and_learner enable_env_runner_and_connector_v2 "
        "input output policies_to_train algorithm_config_overrides_per_module "
        "offline_evaluation_interval off_policy_estimation_methods create_local_env_runner"
    ),
    "By default a fragment is long enough for whole episodes; see rollout_fragment_length.": (
        "batch_mode"
    ),
    "Training needs sampled actions. For greedy evaluation set it in evaluation_config.": "explore",
}


def refuse_ignored_settings(
    config: AlgorithmConfig, defaults: AlgorithmConfig, ours: Collection[str]
) -> None:
    if config.is_multi_agent:
        raise UserError("HCA does not support multi_agent(). It trains one agent.")
    working = {*WORKING, *ours, *(_WORKING_IN_EVALUATION if config.in_evaluation else ())}
    known = vars(defaults)
    for name, value in vars(config).items():
        if name in known and name not in working and value != known[name]:
            raise UserError(f"HCA does not support the setting {name.strip('_')}. {_advice(name)}")
        # A dict, such as Tune's search space, can set any attribute at all.
        if name not in (*known, "class", "worker_index") and not name.startswith("_"):
            nearest = get_close_matches(name, known, n=1, cutoff=0)[0].strip("_")
            raise UserError(f"HCA has no setting {name!r}. The nearest is {nearest!r}.")
    for callbacks in force_list(config.callbacks_class):
        refuse_sampling_hooks(callbacks)
    for name, base in (("env_runner_cls", HCAEnvRunner), ("learner_class", HCALearner)):
        if not (isinstance(given := getattr(config, name), type) and issubclass(given, base)):
            raise UserError(f"{name} must be a subclass of {base.__module__}.{base.__name__}.")
    if config.vectorize_mode not in ("sync", "async"):
        raise UserError(
            "gym_env_vectorize_mode must be 'sync' or 'async'. With 'sync', an env's own vector "
            "env is used where it has one."
        )


def refuse_sampling_hooks(callbacks: type) -> None:
    for hook in _SAMPLING_HOOKS:
        if getattr(callbacks, hook, None) not in (None, getattr(RLlibCallback, hook)):
            raise UserError(f"HCA never calls {callbacks.__name__}.{hook}. {_USE_A_WRAPPER}")


def _advice(name: str) -> str:
    found = (advice for advice, names in _ADVICE.items() if name.strip("_") in names.split())
    return next(found, "It would have no effect, so leave it out. docs/rllib.md lists what works.")
