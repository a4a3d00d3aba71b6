"""Plays a trained policy, without Ray, and sums up its episodes."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import fields
from typing import Any

import numpy as np

from hca_rllib.analysis.statistics import mean_interval
from hca_rllib.errors import UserError
from hca_rllib.experiment_files.schema import resolve_config
from hca_rllib.experiment_files.yaml_input import merged, parse_overrides
from hca_rllib.experiments.lossless import Unsaved, require_saved
from hca_rllib.experiments.run_folder import Run, settings_of
from hca_rllib.optimization.threads import one_thread
from hca_rllib.policy import Policy
from hca_rllib.sampling.envs import make_vector_env, probe_env
from hca_rllib.sampling.episodes import mean_info
from hca_rllib.sampling.player import play_episodes
from hca_rllib.settings import EnvSettings

_MOST_COPIES = 64


def env_to_play(run: Run, policy: Policy, assignments: Sequence[str] = ()) -> EnvSettings:
    """The run's env with `--set` assignments applied, once it is known to fit the policy."""
    changes, names = parse_overrides(assignments), [field.name for field in fields(EnvSettings)]
    if unknown := changes.keys() - {*names}:
        raise UserError(f"Only the env can change here ({', '.join(names)}), not {min(unknown)}.")
    values = merged(settings_of(EnvSettings, run.config), changes)
    if isinstance(values["env"], Unsaved):
        values["env"] = repr(values["env"])  # the lookup then says how to name it
    for name, value in values.items():
        require_saved(value, name)
    env = EnvSettings(**settings_of(EnvSettings, resolve_config(values)))
    policy.require_fit(probe_env(env), env.name)
    return env


def evaluate(
    policy: Policy,
    env: EnvSettings,
    episodes: int,
    max_steps: int,
    greedy: bool = False,
    seed: int = 0,
    first_index: int = 0,
) -> dict[str, Any]:
    """The JSON of `hca eval`. The copies of the env count from `first_index`."""
    copies = min(episodes, math.ceil(2 * math.sqrt(episodes)), _MOST_COPIES)
    envs = make_vector_env(env, copies, seed=seed, first_index=first_index)
    with closing(envs), one_thread():
        played = play_episodes(
            envs, policy.agent, episodes, seed=seed, greedy=greedy, max_steps=max_steps
        )
    mean = mean_interval(played.returns)
    return {
        "env": env.name,
        "env_steps": policy.env_steps,
        "greedy": greedy,
        "episodes": episodes,
        "episodes_cut": played.cut,
        "mean_return": mean.value,
        "return_interval": [mean.low, mean.high] if episodes > 1 else None,
        "mean_length": float(np.mean(played.lengths)),
        "success_rate": float(np.mean(played.successes)) if played.has_success else None,
        "info": mean_info(played.infos),
        "faults": played.faults,
        "returns": played.returns,
        "lengths": played.lengths,
    }


def describe_evaluation(result: dict[str, Any]) -> str:
    manner = "greedy" if result["greedy"] else "sampled"
    interval = result["return_interval"]
    lines = [
        f"{result['env']} after {result['env_steps']:,} steps of training; "
        f"{result['episodes']:,} episodes, {manner} actions",
        f"return   {result['mean_return']:.4g}"
        + (" (95% interval {:.4g} to {:.4g})".format(*interval) if interval else ""),
        f"length   {result['mean_length']:.4g}",
    ]
    if result["success_rate"] is not None:
        lines.append(f"success  {result['success_rate']:.0%}")
    lines += [f"info     {name} {value:.4g}" for name, value in result["info"].items()]
    if faults := result["faults"]:
        lines.append(f"{len(faults):,} more episodes were lost to faults in the env: {faults[-1]}")
    if result["episodes_cut"]:
        lines.append(
            f"{result['episodes_cut']:,} of {result['episodes']:,} episodes had not ended after "
            f"{max(result['lengths']):,} steps and were cut there. --max-steps sets that limit."
        )
    return "\n".join(lines)
