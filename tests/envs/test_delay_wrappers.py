import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from hca_envs import DelayRewards, VectorDelayRewards


class Counting(gymnasium.Env):
    """Pays 1, 2, 3 and so on."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, length, truncates=False):
        self.length, self.truncates = length, truncates

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        last = self.time == self.length
        return 0, self.time, last and not self.truncates, last and self.truncates, {}


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize(
    ("delay", "expected"),
    [
        (0, [1, 2, 3, 4, 5]),
        (2, [0, 0, 1, 2, 12]),
        (9, [0, 0, 0, 0, 15]),
        ("end", [0, 0, 0, 0, 15]),
        ([2, 2], [0, 0, 1, 2, 12]),
        ({"every": 2}, [0, 3, 0, 7, 5]),
    ],
)
def test_rewards_come_late_and_none_is_lost(delay, expected, truncates):
    env = DelayRewards(Counting(5, truncates), delay)
    env.reset()
    env.step(0)  # what an abandoned episode is owed must not reach the next
    for _ in range(2):
        env.reset()
        assert [env.step(0)[1] for _ in range(5)] == expected


@pytest.mark.parametrize("delay", [0, 1, 4, "end"])
def test_the_vector_wrapper_matches_one_wrapper_an_env(delay):
    def vector(wrap):
        makers = [lambda n=n: wrap(Counting(n, truncates=n == 3)) for n in (1, 3, 7)]
        return SyncVectorEnv(makers, autoreset_mode="SameStep")

    def rewards(envs):
        envs.reset()
        envs.step([0, 0, 0])
        envs.reset(options={"reset_mask": np.array([False, True, False])})
        return [envs.step([0, 0, 0])[1].tolist() for _ in range(30)]

    together = VectorDelayRewards(vector(lambda env: env), delay)
    assert rewards(together) == rewards(vector(lambda env: DelayRewards(env, delay)))


@pytest.mark.parametrize(
    "delay", [-1, 1.5, "never", True, None, 10**9, [5, 2], [1, 2, 3], {"every": 0}]
)
def test_bad_delays_are_refused(delay):
    with pytest.raises(ValueError, match="delay must be 'end', a whole number"):
        DelayRewards(Counting(3), delay)


def test_next_step_autoreset_is_refused():
    with pytest.raises(ValueError, match="same-step"):
        VectorDelayRewards(gymnasium.make_vec("CartPole-v1", 2), 1)


def test_a_range_gives_each_reward_a_seeded_delay_of_its_own():
    def payments(seed):
        powers = gymnasium.wrappers.TransformReward(Counting(50), lambda time: 2.0**time)
        env = DelayRewards(powers, [2, 4])
        env.reset(seed=seed)
        return [int(env.step(0)[1]) for _ in range(50)]

    paid = payments(0)
    lags = {
        now - then for now, due in enumerate(paid[:-1], 1) for then in range(51) if due >> then & 1
    }
    assert lags == {2, 3, 4}
    assert sum(paid) == 2**51 - 2
    assert paid == payments(0) != payments(1)
