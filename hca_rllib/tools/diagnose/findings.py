"""A diagnosis in a few plain lines."""

from itertools import groupby
from statistics import median_low
from typing import Any

Result = dict[str, Any]

# With λ = 0.95, GAE keeps about a third of a reward that comes this many steps later.
LATE = 20
_MOST_SPANS = 3


def recommend(result: Result) -> str | None:
    """The `credit` to try, or None where the sample shows no effect of any action."""
    if not (result["significant"] or _where_actions_matter(result)):
        return None
    lags = [group["reward_lag"] for group in _with_lags(result)]
    return "gae" if lags and max(lags) < LATE else "gated"


def describe(result: Result) -> list[str]:
    low, high = result["information_interval"]
    lines = [
        f"{result['env']}, {result['policy']} policy: {result['episodes']:,} episodes, "
        f"{result['env_steps']:,} steps.",
        f"The return tells at least {result['information_bits']:.4f} bits about each action "
        f"(that bound's 95% interval: {low:.4f} to {high:.4f}).",
        f"Information sparsity: ε = {result['epsilon_bits']:.4f} bits, the most of "
        f"{len(result['initial_policies'])} initial policies.",
    ]
    if piece := result["piece_length"]:
        lines.append(f"No episode ended, so pieces of {piece:,} steps stand in for episodes.")
    if result["credit"] is None:
        return [*lines, _nothing_found(result)]
    return [*lines, _where(result), _when(result), _advice(result)]


def _nothing_found(result: Result) -> str:
    if result["policy"] == "trained":
        return (
            "No effect of any action was found. The policy may be sure of every action that "
            "matters, or the sample too small to tell: try the uniform policy, or more --steps."
        )
    if not result["rewards_vary"]:
        return (
            "Every reward was the same, and no action changed a return. No credit estimator can "
            "learn from this: explore better, or add a reward for progress."
        )
    return (
        "No effect of any action was found. Either there is none, or this sample is too small to "
        "tell: try 10 times the --steps. If you train now, keep the default credit, gated."
    )


def _where_actions_matter(result: Result) -> list[Result]:
    return [group for group in result["by_step"] if _matters(group)]


def _matters(group: Result) -> bool:
    return group["significant"] or group["reward_lag"] is not None


def _with_lags(result: Result) -> list[Result]:
    return [group for group in result["by_step"] if group["reward_lag"] is not None]


def _span(first: Result, last: Result) -> str:
    start, stop = first["first_step"], last["last_step"]
    return f"step {start}" if start == stop else f"steps {start} to {stop}"


def _where(result: Result) -> str:
    runs = [list(run) for matters, run in groupby(result["by_step"], _matters) if matters]
    if not runs:
        return "Actions matter, but the sample is too small to tell at which steps."
    spans = [_span(run[0], run[-1]) for run in runs]
    if len(spans) > _MOST_SPANS:
        spans = [f"many of {_span(runs[0][0], runs[-1][-1])}"]
    line = f"Actions matter at {', '.join(spans)}."
    if clear := [group for group in result["by_step"] if group["significant"]]:
        if 2 * len(clear) < sum(map(len, runs)):
            line += " At most of them only single rewards show it."
        peak = max(clear, key=lambda group: group["information_interval"][0])
        bits = peak["information_bits"]
        return f"{line} The return tells most about {_span(peak, peak)}: {bits:.3f} bits."
    return f"{line} Single rewards show this, but it is lost in the return's noise."


def _when(result: Result) -> str:
    if not (groups := _with_lags(result)):
        return (
            "The sample is too small to tell when their rewards arrive, or they change only the "
            "rewards' spread."
        )
    usual = median_low(group["reward_lag"] for group in groups)
    latest = max(groups, key=lambda group: group["reward_lag"])
    line = f"Their rewards typically arrive {_later(usual)}"
    if latest["reward_lag"] > usual:
        line += f"; for {_span(latest, latest)}, {_later(latest['reward_lag'])}"
    if (longest := result["longest_reward_lag"] or 0) > latest["reward_lag"]:
        line += f". Smaller effects arrive up to {_later(longest)}"
    return f"{line}."


def _later(lag: int) -> str:
    return {0: "at once", 1: "1 step later"}.get(lag, f"{lag} steps later")


def _advice(result: Result) -> str:
    if result["credit"] == "gae":
        return f"Try --credit gae, the cheapest: most of each effect comes within {LATE} steps."
    if _with_lags(result):
        return f"Try --credit gated: some rewards come {LATE} or more steps after their action."
    return "Try --credit gated: it is PPO until it finds a reward that depends on an action."
