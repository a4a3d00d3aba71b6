"""Small tasks about one choice between two actions."""

from typing import Annotated, Literal

from hca_envs.knobs import MAX_LENGTH, Between, Length, LongLength, Probability, Reward, Size
from hca_envs.tables import Branch, TableTask, one_hot, tabulate

MAX_SHORTCUT_LENGTH = 1_000  # its observations are one-hot, so the table is quadratic


def shortcut(length: Length = 5, absorb: Probability = 0.1) -> TableTask:
    """Jump straight to the goal or walk a chain to it; every step costs 1.

    Harutyunyan et al. 2019, Figure 2 (left). Action 0 jumps.
    """
    if length > MAX_SHORTCUT_LENGTH:
        raise ValueError(f"Shortcut's length must be at most {MAX_SHORTCUT_LENGTH:,}: {length:,}.")

    def branches(state: tuple[int, bool], action: int) -> list[Branch]:
        position, direct = state
        if position == length:
            return [Branch(None, 1.0, success=direct)]
        target = length if action == 0 else position + 1
        direct = position == 0 and target == length
        return [
            Branch((target, direct), -1.0, 1 - absorb),
            Branch(None, -1.0, absorb, success=direct),
        ]

    return tabulate(
        {(0, False): 1.0}, 2, branches, lambda state: one_hot(state[0], length + 1), -absorb
    )


def ambiguous_bandit(
    crossover: Probability = 0.1,
    noise: Size = 1.5,
    hidden: bool = False,
    high: Reward = 2.0,
    low: Reward = 1.0,
) -> TableTask:
    """Two arms with overlapping noisy rewards; each sometimes leads to the other's state.

    Harutyunyan et al. 2019, Figure 2 (right). Action 0 usually reaches the `high` state.
    """
    means = (high, low)
    values = [(1 - crossover) * means[arm] + crossover * means[1 - arm] for arm in range(2)]

    def branches(state: tuple[int | None, bool], action: int) -> list[Branch]:
        arm, right = state
        if arm is not None:
            return [Branch(None, means[arm], noise=noise, success=right)]
        right = values[action] == max(values)
        return [
            Branch((action, right), probability=1 - crossover),
            Branch((1 - action, right), probability=crossover),
        ]

    def observe(state: tuple[int | None, bool]) -> list[bool]:
        arm, _ = state
        return one_hot(0 if arm is None else 1 if hidden else 1 + arm, 3)

    return tabulate({(None, False): 1.0}, 2, branches, observe, max(values))


def near_or_far(
    length: LongLength = 30,
    near: Reward = 1.0,
    far: Reward = 1.3,
    aliased: bool = True,
    noise: Size = 0.0,
) -> TableTask:
    """Take one reward now or another at the end; the choice is then hidden or shown.

    Action 0 takes the near reward.
    """

    def branches(state: tuple[int, bool], action: int) -> list[Branch]:
        time, waiting = state
        if time == 0:
            return [Branch((1, action == 1), near if action == 0 else 0.0)]
        if time < length - 1:
            return [Branch((time + 1, waiting), noise=noise)]
        right = (far if waiting else near) == max(near, far)
        return [Branch(None, far if waiting else 0.0, success=right)]

    def observe(state: tuple[int, bool]) -> list[float]:
        time, waiting = state
        return [time == 0, time / length, waiting and not aliased]

    return tabulate({(0, False): 1.0}, 2, branches, observe, max(near, far))


def investment(
    length: LongLength = 40,
    cost_step: Annotated[int, Between(0, MAX_LENGTH)] = 10,
    payoff: Literal["spread", "final", "insurance"] = "spread",
    gain: Size = 3.0,
    noise: Size = 1.0,
) -> TableTask:
    """The first action may pay a clear cost of 1, for a later gain that is hard to see.

    Action 1 invests. Insurance gains by preventing a loss that strikes in one episode of twenty.
    """
    if cost_step > length - 2:
        raise ValueError(f"cost_step must be at most length - 2, which is {length - 2}.")

    def branches(state: tuple[int, bool], action: int) -> list[Branch]:
        time, invested = state[0], state[1] or (state[0] == 0 and action == 1)
        is_last, right = time == length - 1, invested == (gain >= 1)
        after = None if is_last else (time + 1, invested)
        if time <= cost_step:
            return [Branch(after, -float(invested and time == cost_step))]
        if payoff == "insurance" and time == (cost_step + length) // 2 and not invested:
            return [
                Branch(after, -20 * gain, 0.05, success=right),
                Branch(after, 0, 0.95, 0, right),
            ]
        share = {"spread": 1 / (length - 1 - cost_step), "final": is_last, "insurance": 0}[payoff]
        return [Branch(after, invested * gain * share, noise=noise, success=right)]

    best = max(gain - 1, 0) - gain * (payoff == "insurance")
    return tabulate({(0, False): 1.0}, 2, branches, lambda s: [s[0] == 0, s[0] / length], best)
