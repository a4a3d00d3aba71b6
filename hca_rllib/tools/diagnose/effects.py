"""The part of a diagnosis that envs and logs share: the pooled effects."""

from typing import Any

import torch
from torch import Tensor

from hca_rllib.credit.effects import Effects, Estimate, measure_effects
from hca_rllib.credit.recording import Recording
from hca_rllib.redistribution.offline import find_schedule

_BARS = 32


def pooled_effects(
    recording: Recording, seed: int, weights: Tensor | None = None, covariates: Tensor | None = None
) -> Effects:
    def suspect() -> Tensor | None:
        """A situation that pays late is often clearer than the action's part in it."""
        schedule = find_schedule(recording.features, recording.rewards, recording.ended)
        return schedule.lag_shares() if schedule and schedule.bands else None

    return measure_effects(recording, weights, covariates, seed, suspect)


def effects_json(recording: Recording, effects: Effects) -> dict[str, Any]:
    delays = effects.delay_quantiles
    return {
        "env_steps": len(recording.rewards),
        "episodes": len(recording.lengths),
        "rewards_vary": bool((recording.rewards != recording.rewards[0]).any()),
        "effect_found": bool(effects.immediate or effects.late),
        **_with_interval("immediate_effect", effects.immediate),
        **_with_interval("late_effect", effects.late),
        **_with_interval("late_share", effects.late_share),
        **_with_interval("final_share", effects.final_share),
        "delay_quantiles": delays and [round(delay.value) for delay in delays],
        "delay_intervals": delays and [[round(delay.low), round(delay.high)] for delay in delays],
        "longest_reward_lag": effects.longest_delay or (0 if effects.immediate else None),
        "detectable_late_effect": effects.detectable,
        "observation_delays": effects.suspected and list(effects.suspected),
        "by_delay": _by_delay(effects),
    }


def _with_interval(name: str, estimate: Estimate | None) -> dict[str, Any]:
    return {
        name: estimate and estimate.value,
        f"{name}_interval": estimate and [estimate.low, estimate.high],
    }


def _by_delay(effects: Effects) -> list[dict[str, Any]]:
    """The late effect in ranges of delays that are wide enough to read."""
    if effects.measured is None or effects.fitted is None or effects.delay_quantiles is None:
        return []
    edges, (early, _, late) = effects.edges, effects.delay_quantiles
    shown = int((edges[:-1] <= 1.25 * (effects.longest_delay or 0) + 2).sum())
    is_sharp = (
        late.value - early.value < shown / 10 or effects.fitted.max() > effects.fitted.sum() / 5
    )
    bars = []
    for bins in torch.arange(shown).split(1 if is_sharp else -(-shown // _BARS) + 1):
        by_group = effects.measured[:, bins].sum(1)
        total, margin = float(by_group.sum()), 1.96 * float((by_group - by_group.mean()).norm())
        bars.append(
            {
                "first_delay": int(edges[bins[0]]),
                "last_delay": int(edges[bins[-1] + 1]) - 1,
                "effect": total,
                "effect_interval": [total - margin, total + margin],
                "fitted": float(effects.fitted[bins].sum()),
            }
        )
    return bars
