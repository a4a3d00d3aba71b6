"""Sizes past which a run is refused at once, instead of filling the memory or never starting."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from hca_rllib.experiment_files.keys import BadKey

MAX_ENVS = 100_000
MAX_BATCH_STEPS = 100_000_000
MAX_LAYERS = 100
MAX_WEIGHTS = 500_000_000
# For a list or a mapping, the limit is on each number in it.
LARGEST = {
    "steps": 10**15,
    "num_envs_per_env_runner": MAX_ENVS,
    "num_env_runners": 10_000,
    "num_learners": 1_000,
    "rollout_fragment_length": 1_000_000,
    "train_batch_size_per_learner": MAX_BATCH_STEPS,
    "num_epochs": 10_000,
    "hindsight_steps": 10_000,
    "n_step": 1_000_000,
    "reward_delay": 1_000_000,
    "fcnet_hiddens": 65_536,
}


def check_limits(settings: Mapping[str, Any]) -> None:
    for key, limit in LARGEST.items():
        _require(key, f"{key} has the value", _largest(settings.get(key)), limit)

    def count(key: str) -> int:
        return max(_largest(settings.get(key)), 1)

    envs = count("num_envs_per_env_runner") * count("num_env_runners")
    _require("num_envs_per_env_runner", "the number of envs on all runners is", envs, MAX_ENVS)
    batch = envs * count("rollout_fragment_length")
    _require("rollout_fragment_length", "the number of steps in a batch is", batch, MAX_BATCH_STEPS)
    widths = settings.get("fcnet_hiddens") or ()
    _require("fcnet_hiddens", "the number of layers is", len(widths), MAX_LAYERS)
    weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    _require("fcnet_hiddens", "the number of weights in these layers is", weights, MAX_WEIGHTS)


def _largest(value: Any) -> int:
    if isinstance(value, dict | list):
        return max(map(_largest, value.values() if isinstance(value, dict) else value), default=0)
    return value if isinstance(value, int) else 0


def _require(key: str, subject: str, size: int, limit: int) -> None:
    if size > limit:
        raise BadKey(key, f"{subject} {size:,}, and the limit is {limit:,}.")
