"""Envs whose spaces or returns make a point. Each is named as `policy_envs:Id-v0`."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

SPACES = {
    "plain": (Box(-1000, 3000, (3,), np.float32), Discrete(3, start=-1)),
    "nested": (
        Dict(
            [
                ("z", Tuple([Discrete(3, start=5), Box(0, 1e4, (), np.float64)])),
                ("action_mask", MultiBinary(5)),
                ("camera", Box(0, 255, (9, 9), np.uint8)),
                ("grid", Box(0, 1, (2, 5, 5), bool)),
                ("dials", MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 0]])),
            ]
        ),
        MultiDiscrete([2, 3], start=[10, -1]),
    ),
    "box": (
        Box(0, 255, (36, 36, 3), np.uint8),
        Box(np.float32([[0, -5]]), np.float32([[1, 20]])),
    ),
    "switches": (Discrete(4), MultiBinary(3)),
}


class Random(gym.Env):
    """Shows random observations for six steps, and refuses an invalid or masked action."""

    def __init__(self, kind):
        self.observation_space, self.action_space = copy.deepcopy(SPACES[kind])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**30)))
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if isinstance(self.obs, dict):
            assert self.obs["action_mask"][action - [10, -3]].all()
        self.time += 1
        return self._observe(), float(np.ravel(action)[0]), self.time == 6, False, {}

    def _observe(self):
        self.obs = self.observation_space.sample()
        if isinstance(self.obs, dict):
            self.obs["action_mask"][[self.np_random.integers(2), self.np_random.integers(2, 5)]] = 1
        return self.obs


class ShortOrLong(gym.Env):
    """Pays 1 a step, for 1 step or for `long` steps with equal chances. Its frames count up."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, short=1, long=21, render_mode=None):
        self.lengths, self.render_mode = (short, long), render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        print("an env that prints")
        self.time, self.length = 0, self.np_random.choice(self.lengths)
        return 0, {}

    def step(self, action):
        self.time += 1
        ended = self.time == self.length
        return 0, 1.0, ended, False, {"is_success": self.time > 1} if ended else {}

    def render(self):
        return np.full((33, 45, 3), 40 * self.time, np.uint8)


def plain_vector_env(settings, count):
    """The run's env as a user would vectorise it."""
    makers = [lambda: gym.make(settings.env, disable_env_checker=True, **settings.env_config)]
    return gym.vector.SyncVectorEnv(makers * count, autoreset_mode="SameStep")


gym.register("Random-v0", Random)
gym.register("ShortOrLong-v0", ShortOrLong)
