"""Diagnoses a log."""

from typing import Any

from hca_rllib.credit.effects import Effects
from hca_rllib.logs.log import Log
from hca_rllib.logs.logging_policy import LoggingPolicy, estimate_policy
from hca_rllib.tools.diagnose.effects import effects_json, pooled_effects
from hca_rllib.tools.diagnose.findings import LEAST_RANDOMNESS, recommend


def diagnose_log(log: Log, seed: int = 0) -> dict[str, Any]:
    """docs/diagnose.md lists the result's keys."""
    policy, effects = log_effects(log, seed)
    result = {
        "log": log.table.name,
        "policy": "estimated" if log.probabilities is None else "logged",
        "action_randomness": policy.randomness,
        "observation": list(log.features.columns),
        "notes": log.notes,
        **effects_json(policy.recording, effects),
    }
    return result | {"credit": recommend(result)}


def log_effects(log: Log, seed: int) -> tuple[LoggingPolicy, Effects]:
    policy = estimate_policy(log, seed)
    if policy.randomness < LEAST_RANDOMNESS:
        return policy, Effects()
    return policy, pooled_effects(policy.recording, seed, policy.weights, policy.covariates)
