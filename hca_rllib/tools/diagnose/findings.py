"""A diagnosis in a few plain lines."""

from itertools import groupby
from typing import Any

Result = dict[str, Any]

# Below this, errors of the estimated policy are as large as the randomness that the test needs.
LEAST_RANDOMNESS = 0.05
_ESTIMATED = (
    "The logging policy was estimated from the log. Anything that swayed its choices and that the "
    "log leaves out can bias the answer; a `probability` column removes that risk."
)
# With λ = 0.95, GAE keeps about a third of a reward that comes this many steps later.
_LATE = 20
_MOST_SPANS = 3


def recommend(result: Result) -> str | None:
    """The `credit` to try, or None where the sample shows no effect of any action.

    It is always the default: no sample can rule out a small late effect, which GAE would lose.
    """
    found = (
        result["effect_found"] or result.get("significant") or any(map(_matters, _steps(result)))
    )
    return "gated" if found else None


def title(result: Result) -> str:
    return result.get("log") or f"{result['env']}, {result['policy']} policy"


def describe(result: Result) -> list[str]:
    episodes = f"{result['episodes']:,} episode{'s' * (result['episodes'] != 1)}"
    lines = [f"{title(result)}: {episodes}, {result['env_steps']:,} steps.", *result["notes"]]
    if result["credit"] is None:
        lines.append(cannot_tell(result))
    else:
        lines += [*_sizes(result), *_delays(result), *_by_step(result)]
    if result["observation_delays"] and not result["late_effect"]:
        lines.append(
            "Some rewards do follow the observation by {} to {} steps, but it is unclear whether "
            "the actions have a part in them.".format(*result["observation_delays"])
        )
    if "information_bits" in result:
        lines.append(_information(result))
    if result["policy"] == "estimated":
        lines.append(_ESTIMATED)
    return lines + [_advice(result)] * bool(result["credit"])


def cannot_tell(result: Result) -> str:
    if not result["rewards_vary"]:
        return (
            "Every reward was the same, and no action changed a return. No credit estimator can "
            "learn from this: explore better, or add a reward for progress."
        )
    start = "Cannot tell whether the actions matter"
    if result.get("action_randomness", 1) < LEAST_RANDOMNESS:
        return (
            f"{start}: the action hardly varies once the rest of its row is known, so there is "
            "nothing to compare it with. Log some random actions, or --drop any column that was "
            "filled in after the action."
        )
    if result["policy"] == "trained":
        return (
            f"{start}. The policy may be sure of every action that matters, or the sample too "
            "small to tell: try the uniform policy, or more --steps."
        )
    more = "rows" if "log" in result else "--steps"
    return (
        f"{start}. Either they have no effect, or this sample is too small to tell: try 10 times "
        f"the {more}.{_detectable(result)}"
    )


def _detectable(result: Result) -> str:
    size = result["detectable_late_effect"]
    return f" A late effect of about {size:.2g} a step would have shown." if size else ""


def _sizes(result: Result) -> list[str]:
    def size(key: str) -> str:
        return "{:.3g} (95% interval {:.3g} to {:.3g})".format(
            result[key], *result[f"{key}_interval"]
        )

    now, late = result["immediate_effect"], result["late_effect"]
    if now and late:
        share = "{:.0%} ({:.0%} to {:.0%})".format(
            result["late_share"], *result["late_share_interval"]
        )
        return [
            f"A step's action changes the reward by {size('immediate_effect')} at once, and by "
            f"{size('late_effect')} later. So {share} of the effect comes late."
        ]
    if late:
        return [
            f"A step's action changes later rewards by {size('late_effect')}. None shows at once."
        ]
    lines = (
        [f"A step's action changes the reward by {size('immediate_effect')} at once."]
        if now
        else []
    )
    if not _late_steps(result):
        lines.append(f"Cannot tell whether actions change later rewards.{_detectable(result)}")
    return lines


def _delays(result: Result) -> list[str]:
    if not result["delay_quantiles"]:
        return []
    (early, median, late), intervals = result["delay_quantiles"], result["delay_intervals"]
    first, middle, last = ("{} to {}".format(*interval) for interval in intervals)
    line = f"The late part arrives {_later(median)}."
    if intervals[0][0] < intervals[2][1]:
        line = (
            f"The late part's median delay is {median} step{'s' * (median != 1)} ({middle}). "
            f"A tenth of it has arrived after {early} ({first}), and nine tenths after {late} "
            f"({last})."
        )
    if result["observation_delays"]:
        line += " The evidence is weak, so this leans on how late rewards follow the observation."
    if share := result["final_share"]:
        part = "All" if share > 0.995 else f"{share:.0%}"
        line += f" {part} of it shows in the episode's last reward."
    return [line]


def _steps(result: Result) -> list[Result]:
    return result.get("by_step", [])


def _matters(group: Result) -> bool:
    return group["significant"] or group["reward_lag"] is not None


def _late_steps(result: Result) -> list[Result]:
    """Where the test of single steps finds a later reward than the pooled test does."""
    return [
        g for g in _steps(result) if (g["reward_lag"] or 0) > (result["longest_reward_lag"] or 0)
    ]


def _span(first: Result, last: Result) -> str:
    start, stop = first["first_step"], last["last_step"]
    return f"step {start}" if start == stop else f"steps {start} to {stop}"


def _by_step(result: Result) -> list[str]:
    runs = [list(run) for matters, run in groupby(_steps(result), _matters) if matters]
    if not runs:
        return []
    spans = [_span(run[0], run[-1]) for run in runs]
    if len(spans) > _MOST_SPANS:
        spans = [f"many of {_span(runs[0][0], runs[-1][-1])}"]
    line = f"Tested one at a time, actions show an effect at {', '.join(spans)}."
    if late := _late_steps(result):
        latest = max(late, key=lambda group: group["reward_lag"])
        line += f" For {_span(latest, latest)} it comes about {_later(latest['reward_lag'])}."
    return [line]


def _information(result: Result) -> str:
    low, high = result["information_interval"]
    return (
        f"The return tells at least {result['information_bits']:.4f} bits about each action "
        f"({low:.4f} to {high:.4f}), and ε = {result['epsilon_bits']:.4f} bits under the best of "
        f"{len(result['initial_policies'])} initial policies."
    )


def _later(lag: int) -> str:
    return "1 step later" if lag == 1 else f"{lag} steps later"


def _advice(result: Result) -> str:
    lags = [(result["delay_quantiles"] or [0])[-1], *(g["reward_lag"] for g in _late_steps(result))]
    if max(lags) >= _LATE:
        return (
            "Train with the defaults, which find late rewards by themselves. Plain PPO "
            "(--credit gae) credits rewards this late poorly."
        )
    return "Train with the defaults, which keep looking for late effects as the data grow."
