"""The default on envs that others wrote, through the whole training loop."""

from contextlib import closing

import pytest

from hca_rllib.sampling.loop import LocalTrainer
from hca_rllib.settings import EnvSettings, Settings


def scalars_of(env, delay, steps, seed=0, **settings):
    paid = EnvSettings(env=env, reward_delay=delay)
    with closing(LocalTrainer(paid, Settings(**settings), seed)) as trainer:
        while trainer.env_steps < steps:
            yield trainer.step()[1]


@pytest.mark.parametrize(
    ("env", "delay", "steps"),
    [
        ("HalfCheetah-v5", 50, 12_000),
        ("Pendulum-v1", 20, 8_000),
        ("MinAtar/Breakout-v1", 4, 10_000),
    ],
)
def test_the_delay_is_found(env, delay, steps):
    *_, last = scalars_of(env, delay, steps)
    assert last["reward_delay"] == pytest.approx(delay, rel=0.2)
    assert last["reward_explained"] > 0.5


def test_an_agent_with_memory_has_a_held_score_spread_over_its_steps():
    *_, last = scalars_of("CartPole-v1", "end", 6_000, recurrent=True)
    assert last["reward_explained"] > 0.99


def test_the_cost_of_a_crash_is_not_taken_for_a_late_reward():
    """Earlier steps predict the crash, but moving its cost to them misleads the policy."""
    assert not any(s["redistribution_on"] for s in scalars_of("LunarLander-v3", None, 14_000, 102))
