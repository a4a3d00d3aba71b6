"""Carries an id that a script registered with Gymnasium to processes that never ran the script."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

# Every process registers these by itself.
_KNOWN = ("gymnasium.", "ale_py", "minatar")


def portable_spec(env: Any) -> EnvSpec | None:
    spec = gym.registry.get(env) if isinstance(env, str) else None
    if spec is None or spec.namespace == "hca" or str(spec.entry_point).startswith(_KNOWN):
        return None
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__"):
        creator: Any = load_env_creator(spec.entry_point)
        return replace(spec, entry_point=creator)
    return spec


def register_if_missing(spec: EnvSpec | None) -> None:
    if spec:
        gym.registry.setdefault(spec.id, spec)
