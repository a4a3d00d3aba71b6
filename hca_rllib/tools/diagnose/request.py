"""From the flags of `hca diagnose` to the arguments of a diagnosis."""

import os
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

from hca_rllib.experiment_files.schema import check_key, resolve_config
from hca_rllib.experiment_files.yaml_input import merged, parse_overrides
from hca_rllib.experiments.run_folder import open_run, settings_of
from hca_rllib.policy import load_policy
from hca_rllib.sampling.envs import probe_env
from hca_rllib.settings import EnvSettings


def is_run(source: Any) -> bool:
    """Whether it names a saved run or checkpoint, and not an env."""
    if not isinstance(source, str):
        return True
    # An env id is a name with at most one slash; a path to a missing run should get its message.
    is_path = (
        "://" in source or source.startswith(("/", ".", "~", "runs/")) or source.count("/") > 1
    )
    return is_path or os.path.isdir(source)


def read_request(
    env_id: str | None, run_folder: Any, steps: int | str, assignments: Sequence[str]
) -> dict[str, Any]:
    """A run's own env keeps the settings that it was trained with."""
    changes = parse_overrides([f"steps={steps}", *assignments])
    for key in changes:
        check_key(key, ["steps", "gamma", *(field.name for field in fields(EnvSettings))])
    run = None if run_folder is None else open_run(run_folder)
    base = (
        asdict(run.env_settings)
        if run and env_id in (None, run.env_settings.env)
        else {"env": env_id}
    )
    config = resolve_config(merged(base | {"gamma": 1.0}, changes))
    env = EnvSettings(**settings_of(EnvSettings, config))
    request = {"env": env, "steps": config["steps"], "gamma": config["gamma"]}
    if run is None:
        return request
    policy = load_policy(run)
    policy.require_fit(probe_env(env), env.name)
    return request | {"trained": policy.agent}
