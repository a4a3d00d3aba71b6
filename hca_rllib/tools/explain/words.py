"""An explanation for the terminal, and as JSON."""

import json

import numpy as np

from hca_rllib.tools.explain.episodes import Episode, Explanation


def title(explanation: Explanation) -> str:
    return f"{explanation.env}: {explanation.estimator} after {explanation.env_steps:,} steps"


def heading(number: int, episode: Episode) -> str:
    cut = " (cut by --max-steps)" if episode.is_cut else ""
    rewards = episode.rewards
    return f"Episode {number}: length {len(rewards):,}{cut}, return {rewards.sum():.4g}"


def describe(explanation: Explanation) -> str:
    lines = [title(explanation)]
    for number, episode in enumerate(explanation.episodes, 1):
        lines.append(heading(number, episode))
        if not episode.rewards.any():
            lines.append("  There was no reward to give credit for.")
        elif episode.is_plain_gae:
            lines.append("  Hindsight changes nothing here: the credit is GAE's.")
        elif not episode.links:
            lines.append("  The credit differs from GAE's, but no single link stands out.")
        else:
            lines += [
                f"  The reward of {episode.rewards[time]:.3g} at step {time} gives "
                f"{episode.credit[step, time]:.3g} to action "
                f"{np.array2string(np.asarray(episode.actions[step]), precision=3, threshold=8)} "
                f"at step {step}; GAE gives {episode.gae_credit[step, time]:.2g}."
                for step, time in episode.links
            ]
    return "\n".join(lines)


def to_json(explanation: Explanation) -> str:
    episodes = [
        {
            "return": float(episode.rewards.sum()),
            "cut": episode.is_cut,
            "actions": episode.actions,
            "rewards": episode.rewards,
            "links": episode.links,
            "credit": episode.credit,
            "gae_credit": episode.gae_credit,
        }
        for episode in explanation.episodes
    ]
    # Row by row: a whole map as Python floats would take eight times its memory.
    return json.dumps(
        vars(explanation) | {"episodes": episodes},
        default=lambda array: list(array) if array.ndim > 1 else array.tolist(),
    )
