"""An explanation for the terminal, and as JSON."""

import json

import numpy as np

from hca_rllib.tools.explain.delay import delay_json, describe_delay
from hca_rllib.tools.explain.episodes import Episode, Explanation


def title(explanation: Explanation) -> str:
    return f"{explanation.env}: {explanation.estimator} after {explanation.env_steps:,} steps"


def heading(number: int, episode: Episode) -> str:
    cut = " (cut by --max-steps)" if episode.is_cut else ""
    rewards = episode.rewards
    return f"Episode {number}: length {len(rewards):,}{cut}, return {rewards.sum():.4g}"


def describe(explanation: Explanation) -> str:
    lines = [title(explanation), *explanation.notes]
    lines += [_when_it_acted(method, *curve) for method, curve in explanation.activity.items()]
    if explanation.schedule:
        lines.append(describe_delay(explanation.schedule))
    for number, episode in enumerate(explanation.episodes, 1):
        lines.append(heading(number, episode))
        if episode.earned is not None:
            best = episode.earned.argmax()
            lines.append(
                f"  Its steps earned {episode.earned.sum():.4g} in all. Action "
                f"{_action(episode, best)} at step {best} earned most: {episode.earned[best]:.3g}."
            )
            if episode.is_plain_gae:
                continue
        if not episode.credited.any():
            lines.append("  There was no reward to give credit for.")
        elif episode.is_plain_gae:
            lines.append("  At this checkpoint its credit is GAE's.")
        elif not episode.links:
            lines.append("  The credit differs from GAE's, but no single link stands out.")
        else:
            lines += [
                f"  The reward of {episode.credited[time]:.3g} at step {time} gives "
                f"{episode.credit[step, time]:.3g} to action "
                f"{_action(episode, step)} "
                f"at step {step}; GAE gives {episode.gae_credit[step, time]:.2g}."
                for step, time in episode.links
            ]
    return "\n".join(lines)


def _action(episode: Episode, step: int | np.integer) -> str:
    with np.printoptions(precision=3, threshold=8, legacy="1.25"):
        return str(episode.actions[step])


def _when_it_acted(method: str, env_steps: np.ndarray, shares: np.ndarray) -> str:
    if not len(acting := np.flatnonzero(shares > 0)):
        return f"{method.capitalize()} found nothing to act on during training."
    line = f"{method.capitalize()} first acted after {env_steps[acting[0]]:,.0f} steps of training"
    if shares[-1] > 0:
        return f"{line}, and still does."
    line += f", and last after {env_steps[acting[-1]]:,.0f}."
    if method == "hindsight":
        line += " It rests once the policy is sure of the actions that it had credited."
    return line


def to_json(explanation: Explanation) -> str:
    episodes = [
        {
            "return": float(episode.rewards.sum()),
            "cut": episode.is_cut,
            "actions": episode.actions,
            "rewards": episode.rewards,
            "earned": episode.earned,
            "links": episode.links,
            "credit": episode.credit,
            "gae_credit": episode.gae_credit,
        }
        for episode in explanation.episodes
    ]
    # Row by row: a whole map as Python floats would take eight times its memory.
    return json.dumps(
        {
            "env": explanation.env,
            "estimator": explanation.estimator,
            "env_steps": explanation.env_steps,
            "delay": delay_json(explanation.schedule),
            "notes": explanation.notes,
            "activity": explanation.activity,
            "episodes": episodes,
        },
        default=lambda array: list(array) if array.ndim > 1 else array.tolist(),
    )
