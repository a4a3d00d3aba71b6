"""Plays an env, and gathers every measure in one JSON-ready result."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from hca_rllib.credit.information import Bits, Information, measure_information
from hca_rllib.credit.recording import MIN_EPISODES, Recording
from hca_rllib.credit.reward_lags import measure_reward_lags
from hca_rllib.errors import UserError
from hca_rllib.networks.actions import Categorical
from hca_rllib.networks.agent import Agent
from hca_rllib.sampling.envs import make_vector_env
from hca_rllib.settings import EnvSettings
from hca_rllib.tools.diagnose.collect import in_pieces, initial_policies, record
from hca_rllib.tools.diagnose.effects import effects_json, pooled_effects
from hca_rllib.tools.diagnose.findings import recommend

MAX_STEPS = 5_000_000
_NUM_ENVS = 16
_MOST_ACTIONS_SHOWN = 64


def diagnose_env(
    env: EnvSettings,
    steps: int,
    trained: Agent | None = None,
    gamma: float = 1.0,
    seed: int = 0,
    announce: Callable[[str], None] = lambda _: None,
) -> dict[str, Any]:
    """`steps` are played by each policy. docs/diagnose.md lists the result's keys."""
    if steps > MAX_STEPS:
        raise UserError(f"A diagnosis takes at most {MAX_STEPS:,} steps, not {steps:,}.")
    with closing(make_vector_env(env, _NUM_ENVS, seed=seed)) as envs:

        def measure(name: str, agent: Agent) -> tuple[Recording, Information, int | None]:
            announce(f"Playing {steps:,} steps with the policy: {name}")
            recording, has_episodes = record(envs, agent, steps, seed)
            episodes, piece = (recording, None) if has_episodes else in_pieces(recording)
            return recording, measure_information(episodes, gamma, seed), piece

        main = None if trained is None else measure("trained", trained)
        initial = {}
        for name, agent in initial_policies(envs, seed):
            measured = measure(name, agent)
            initial[name] = measured[1].per_decision.value
            main = main or measured

    assert main is not None
    recording, information, piece = main
    pieces = (
        f"Few episodes ended, so pieces of {piece} steps stand in for them in single steps' tests."
    )
    result = {
        "env": env.name,
        "policy": "uniform" if trained is None else "trained",
        "gamma": gamma,
        "piece_length": piece,
        "notes": envs.spaces.notes + [pieces] * bool(piece),
        **effects_json(recording, pooled_effects(recording, seed)),
        **_bits(information.per_decision, tests=1),
        "epsilon_bits": max(initial.values()),
        "initial_policies": initial,
        "by_step": _by_step(information),
    }
    return result | {"credit": recommend(result)}


def _bits(bits: Bits, tests: int) -> dict[str, Any]:
    return {
        "information_bits": bits.value,
        "information_interval": list(bits.interval),
        "significant": bits.is_significant(tests),
    }


def _by_step(information: Information) -> list[dict[str, Any]]:
    """Late steps that too few episodes reach are left out."""
    recording, by_step = information.recording, information.by_step()
    lags = measure_reward_lags(recording)
    groups = [
        {
            "first_step": steps.start,
            "last_step": steps.stop - 1,
            "episodes": bits.episodes,
            **_bits(bits, tests=len(by_step)),
            "reward_lag": lag,
        }
        for (steps, bits), lag in zip(by_step.items(), lags, strict=True)
        if bits.episodes >= MIN_EPISODES
    ]
    if type(recording.family) is Categorical and recording.family.size <= _MOST_ACTIONS_SHOWN:
        for group, row in zip(groups, information.by_action()[: len(groups)], strict=True):
            group["divergence_bits"] = [None if x.isnan() else x.item() for x in row]
    return groups
