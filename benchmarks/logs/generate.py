"""Logs with known delays and earnings, and logs in which the actions do nothing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

DELAYS = {
    "12 to 60": lambda rng, n: rng.integers(12, 61, n),
    "30": lambda rng, n: np.full(n, 30),
    "3": lambda rng, n: np.full(n, 3),
    "150": lambda rng, n: np.full(n, 150),
    "geometric": lambda rng, n: rng.geometric(1 / 15, n),
    "log-normal": lambda rng, n: np.ceil(rng.lognormal(3, 0.5, n)).astype(int),
    "5 or 50": lambda rng, n: rng.choice([5, 50], n, p=[0.3, 0.7]),
    "end": lambda rng, n: np.full(n, 10**7),
}
POLICIES = ("uniform", "smooth", "rule", "sticky", "hidden")
NOISES = ("normal", "rare", "heavy", "drifting")


@dataclass(frozen=True)
class Case:
    """`payoff` is conversions, opposite (signs in different contexts), dose or nothing.

    The policy `hidden` reads a variable that is not logged, but its probabilities are.
    """

    payoff: str = "conversions"
    delay: str = "12 to 60"
    policy: str = "uniform"
    noise: str = "rare"
    length: int = 168
    continuous: bool = False
    settles: bool = True  # whether an episode's last step pays what is still owed


def generate(case, rows, seed):
    """The log, each row's expected earnings, and the true median delay."""
    rng = np.random.default_rng(seed)
    episode, step = np.divmod(np.arange(rows), case.length)
    left = np.minimum(case.length - 1 - step, rows - 1 - np.arange(rows))
    segment, price = rng.integers(4, size=rows), rng.uniform(0.3, 0.7, rows)
    score, hidden = rng.normal(size=(2, rows))
    action, probability = _act(case, rng, segment, score, hidden)

    cost, mean = np.zeros((2, rows))
    if case.payoff == "conversions":
        chance = action / 2 * np.array([0.01, 0.04, 0.2, 0.4])[segment]
        cost, mean, late = price * action / 2, 5 * chance, 5.0 * (rng.random(rows) < chance)
    else:
        if case.payoff == "opposite":
            mean = (action - 1) * np.where((score > 0) ^ (segment % 2 == 0), 1.0, -1.0)
        elif case.payoff == "dose":
            mean = 1 - 0.5 * np.minimum((action - 0.7 * score) ** 2, 9)
        late = mean
    delays = DELAYS[case.delay](rng, rows)
    due = np.arange(rows) + np.minimum(delays, left)
    reward = np.bincount(due, late * (case.settles | (delays <= left)), rows) - cost
    reward += _noise(case.noise, rng, rows)
    if case.payoff == "nothing":
        # What steers the policy also pays, at once and later: correlation without cause.
        steering = 2.0 * (score > 0.3) + segment / 2 + hidden * (case.policy == "hidden")
        reward += steering + np.bincount(due, steering, rows)

    log = pd.DataFrame(
        {
            "episode": episode,
            "step": step,
            "segment": np.array(["new", "casual", "regular", "loyal"])[segment],
            "price": price.round(4),
            "score": score.round(4),
            "action": action if case.continuous else np.array(["none", "low", "high"])[action],
            "reward": reward.round(4),
        }
    )
    if case.policy == "hidden":
        log["probability"] = probability
    return log, mean - cost, np.median(left[left > 0] if case.delay == "end" else delays)


def _act(case, rng, segment, score, hidden):
    rows = len(score)
    lean = {
        "smooth": 0.8 * score + 0.3 * (segment - 1.5),
        "rule": np.where(score > 0.3, 1.5, -1.5),
        "hidden": hidden,
    }.get(case.policy, np.zeros(rows))
    if case.continuous:
        surprise = rng.normal(size=rows)
        action, probability = lean / 2 + surprise, np.exp(-(surprise**2) / 2) / np.sqrt(2 * np.pi)
    else:
        chances = np.exp(lean[:, None] * [-1, 0, 1])
        chances /= chances.sum(1, keepdims=True)
        action = (rng.random((rows, 1)) > chances.cumsum(1)[:, :2]).sum(1)
        probability = chances[np.arange(rows), action]
    if case.policy == "sticky":
        action = action[np.maximum.accumulate(np.arange(rows) * (rng.random(rows) < 0.3))]
    return action, probability


def _noise(kind, rng, rows):
    if kind == "rare":
        return 5 * (rng.poisson(0.1, rows) - 0.1)
    if kind == "heavy":
        return rng.standard_t(2.5, rows)
    drift = 2 * np.sin(np.arange(rows) / 300) if kind == "drifting" else 0
    return rng.normal(size=rows) + drift


KNOWN = {
    "Conversions, 12 to 60 late": Case(),
    "Exactly 30 late": Case(delay="30"),
    "Geometric delay, unsettled": Case(delay="geometric", settles=False),
    "Two delays": Case(delay="5 or 50", noise="heavy"),
    "Held to the end": Case(payoff="opposite", delay="end", length=20, noise="normal"),
    "Opposite signs by context": Case(payoff="opposite", delay="log-normal", noise="normal"),
    "A continuous dose": Case(payoff="dose", delay="log-normal", policy="smooth", continuous=True),
    "A policy that follows a rule": Case(policy="rule", delay="log-normal"),
    "A policy that repeats itself": Case(policy="sticky", delay="3"),
    "A hidden cause, with probability": Case(policy="hidden", delay="30"),
    "One episode, 150 late": Case(delay="150", length=10**7, noise="drifting"),
}


def without_effect(seed):
    rng = np.random.default_rng(seed)
    return Case(
        payoff="nothing",
        delay=rng.choice(list(DELAYS)[:-1]),
        policy=POLICIES[seed % len(POLICIES)],
        noise=rng.choice(NOISES),
        length=rng.choice([5, 50, 168, 2000, 10**7]),
        continuous=rng.random() < 0.3,
        settles=rng.random() < 0.5,
    )
