"""Plays a trained policy, without Ray, and sums up its episodes."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from hca_rllib.analysis.statistics import mean_interval
from hca_rllib.errors import UserError
from hca_rllib.experiment_files.schema import resolve_config
from hca_rllib.experiment_files.yaml_input import merged, parse_overrides
from hca_rllib.experiments.run_folder import Run, settings_of
from hca_rllib.policy import Policy
from hca_rllib.sampling.envs import make_vector_env, probe_env
from hca_rllib.settings import EnvSettings


@dataclass
class Played:
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    successes: list[bool] = field(default_factory=list)  # from info["is_success"], where given
    cut: int = 0  # episodes that were still running at the step limit


def env_to_play(run: Run, policy: Policy, assignments: Sequence[str] = ()) -> EnvSettings:
    """The run's env with `--set` assignments applied, once it is known to fit the policy."""
    trained, changes = asdict(run.env_settings), parse_overrides(assignments)
    if unknown := changes.keys() - trained.keys():
        raise UserError(f"Only the env can change here ({', '.join(trained)}), not {min(unknown)}.")
    env = EnvSettings(**settings_of(EnvSettings, resolve_config(merged(trained, changes))))
    policy.require_fit(probe_env(env), env.name)
    return env


def evaluate(
    policy: Policy,
    env: EnvSettings,
    episodes: int,
    max_steps: int,
    greedy: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    """The JSON of `hca eval`."""
    played = Played()
    copies = min(episodes, math.ceil(2 * math.sqrt(episodes)))
    # Vector envs count up from their seed, so nearby seeds would share streams.
    seeds = np.random.default_rng(seed)
    with closing(make_vector_env(env, copies)) as envs:
        while wanted := min(copies, episodes - len(played.returns)):
            _play(policy, envs, int(seeds.integers(2**30)), wanted, max_steps, greedy, played)
    if not np.isfinite(played.returns).all():
        raise UserError(f"{env.name} gave a NaN or infinite reward.")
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
        "success_rate": float(np.mean(played.successes)) if played.successes else None,
        "returns": played.returns,
        "lengths": played.lengths,
    }


def _play(
    policy: Policy,
    envs: VectorEnv,
    seed: int,
    count: int,
    max_steps: int,
    greedy: bool,
    played: Played,
) -> None:
    """One episode in each of `count` copies. Taking the first to end would favour short ones."""
    obs, _ = envs.reset(seed=seed)
    policy.reset()
    live = np.arange(envs.num_envs) < count
    returns, lengths = np.zeros(envs.num_envs), np.zeros(envs.num_envs, int)
    for _ in range(max_steps):
        obs, rewards, terminated, truncated, info = envs.step(policy.act(obs, greedy))
        returns[live] += rewards[live]
        lengths += live
        ended = live & (terminated | truncated)
        if (successes := info.get("final_info", {}).get("is_success")) is not None:
            played.successes += successes[ended].astype(bool).tolist()
        live &= ~ended
        if not live.any():
            break
    played.returns += returns[:count].tolist()
    played.lengths += lengths[:count].tolist()
    played.cut += int(live.sum())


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
    if result["episodes_cut"]:
        lines.append(
            f"{result['episodes_cut']:,} of {result['episodes']:,} episodes had not ended after "
            f"{max(result['lengths']):,} steps and were cut there. --max-steps sets that limit."
        )
    return "\n".join(lines)
