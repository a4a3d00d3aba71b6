"""The generated tasks pay what they promise, and their cues can be read."""

import numpy as np
import pytest

from hca_envs import make_task


def read_cue(task, seen):
    """The right actions, from the observations so far alone."""
    now = seen[-4] if task.cue == "memory" else seen[-1]
    if task.cue == "picture":
        return now[..., 0].sum(2).max(1) == 2  # a plus has a row of three
    first, second = now[:, 3], now[:, 4]
    return {"threshold": first > 0.3, "xor": first == second}.get(task.cue, first > second)


@pytest.mark.parametrize("seed", range(20))
def test_reading_the_cue_earns_the_optimum_and_defying_it_fails(seed):
    task, rng = make_task("hca/Generated-v0", task=seed), np.random.default_rng(0)
    defies = np.arange(1200) >= 1000
    states, returns, seen = task.start(1200, rng), np.zeros(1200), []
    for time in range(task.length):
        seen = [*seen[-3:], task.observe(states)]
        assert task.make_spaces()[0].contains(seen[-1][0])
        actions = read_cue(task, seen) ^ defies if time in task.decision_steps else defies
        states, rewards, ended, successes = task.step(states, actions.astype(int), rng)
        returns += rewards
    assert ended.all() and (successes == ~defies).all()
    error = returns[~defies].std() / 1000**0.5
    assert returns[~defies].mean() == pytest.approx(task.optimal_return, abs=4 * error)
