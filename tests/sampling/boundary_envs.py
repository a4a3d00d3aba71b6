"""Small envs with the habits of real ones."""

import os
import random

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

OPEN = []
BONUS = 0.0


class Cue(gym.Env):
    """Pays 1 for repeating a cue. It observes the cue and its own clock."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Discrete(2)

    def __init__(self, lengths=(3, 9), truncates=False, raises=0.0, exits=0.0):
        self.lengths, self.truncates, self.raises, self.exits = lengths, truncates, raises, exits

    def draw(self):
        return int(self.np_random.integers(2))

    def look(self):
        self.cue = self.draw()
        return np.float32([self.cue, self.time])

    def pay(self, action):
        return float(action == self.cue) + BONUS

    def tell(self, ended):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, self.np_random.integers(*self.lengths, endpoint=True)
        return self.look(), self.tell(False)

    def step(self, action):
        if self.raises and self.np_random.random() < self.raises:
            raise RuntimeError("hiccup")
        if self.exits and self.np_random.random() < self.exits:
            os._exit(7)
        self.time += 1
        reward, ended = self.pay(action), bool(self.time == self.length)
        obs = self.look()
        return obs, reward, ended and not self.truncates, ended and self.truncates, self.tell(ended)


class Careless(Cue):
    """Draws in its constructor and from the global generators, and takes continuous actions."""

    action_space = Box(-1, 1, (3,))

    def __init__(self):
        super().__init__()
        self.offset = self.np_random.random() + np.random.random()

    def draw(self):
        return np.random.randint(2) ^ random.randrange(2)

    def pay(self, action):
        return self.offset - np.abs(action[:1] - self.cue)


class OneToAProcess(Cue):
    def __init__(self):
        super().__init__()
        if OPEN:
            raise RuntimeError("the simulator is already running")
        OPEN.append(self)

    def close(self):
        OPEN.clear()


class MaskInInfo(Cue):
    action_space = Discrete(4)

    def legal(self):
        return np.arange(4) % 2 == self.time % 2

    def tell(self, ended):
        return {"action_mask": self.legal().astype(np.int8)}

    def step(self, action):
        assert self.legal()[action]
        return super().step(action)


class MaskByMethod(MaskInInfo):
    def tell(self, ended):
        return {}

    def action_masks(self):
        return self.legal()


gym.register("Cue-v0", Cue)
