"""How `gated` adapts GAE: its λ, and the end of an episode at a time limit."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from hca_rllib.credit import Categorical, Trajectories, make_estimator
from hca_rllib.credit.gae import generalized_advantage
from hca_rllib.credit.gated.horizon import cosines
from hca_rllib.credit.gated.time_limit import TimeLimit
from hca_rllib.sampling.loop import LocalTrainer
from hca_rllib.settings import EnvSettings, Settings


def paid_after(lag, rows=8, length=128, noise=1.0):
    """Action 1 pays 1 after `lag` steps, and the critic knows nothing."""
    actions = torch.randint(2, (rows, length))
    blank = torch.zeros(rows, length)
    features = torch.randn(rows, length, 2)
    return Trajectories(
        features=features,
        next_features=features.roll(-1, 1),
        policy=torch.zeros(rows, length, 2),
        actions=actions,
        rewards=(actions - 0.5).roll(lag, 1) + noise * torch.randn(rows, length),
        terminated=(blank + torch.arange(length)) == length - 1,
        truncated=blank.bool(),
        values=blank,
        next_values=blank,
    )


def chosen_lambda(batches, **settings):
    estimator = make_estimator("gated", Categorical(2), 2, **settings)
    for batch in batches:
        scalars = estimator.learn(batch, estimator.credit(batch))
    return float(scalars["gae_lambda"])


@pytest.mark.parametrize(
    ("lag", "settings", "expected"),
    [(0, {}, 0.5), (60, {}, 0.99), (0, {"lambda_": 0.9}, 0.9), (0, {"n_step": 5}, 0.95)],
)
def test_lambda_follows_the_delay_unless_it_is_set(lag, settings, expected):
    torch.manual_seed(0)
    batches = (paid_after(lag, rows=128, noise=0.3) for _ in range(20))
    assert chosen_lambda(batches, **settings) == pytest.approx(expected)


def test_cosines_leave_out_what_a_part_shares_with_itself():
    """Eight equal parts: 56 of the 64 pairs count. Inputs of zero leave the constant alone."""
    scores = torch.tensor([[1.0], [-1.0]]).repeat(8, 1)
    advantages = scores * torch.tensor([-3.0, 0.0, 2.0])
    assert_close(cosines(torch.zeros(16, 1), scores, advantages), torch.tensor([-7, 0, 7]) / 8)


@pytest.mark.parametrize("seed", range(5))
def test_every_episode_gets_the_same_bonus_at_the_time_limit(random_batch, seed):
    batch, gamma = random_batch(seed, length=80), 0.9
    limited = TimeLimit(gamma)(batch)
    without = replace(batch, terminated=batch.ended)
    added = generalized_advantage(limited, gamma, 1.0) - generalized_advantage(without, gamma, 1.0)
    limit = batch.episode_steps[batch.truncated].max()
    last_steps = batch.episode_steps.gather(1, batch.last_times)
    counts = batch.ended.gather(1, batch.last_times) & (last_steps <= limit)
    at_the_start = (added * gamma ** batch.episode_steps.double())[counts]
    assert at_the_start[0] != 0
    assert_close(at_the_start, at_the_start[0].expand_as(at_the_start), rtol=1e-5, atol=0)


class QuitOrStay(gym.Env):
    """Action 1 on the first step ends the episode for `quitting`. Each other step pays `wage`."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, quitting, wage):
        self.quitting, self.wage = quitting, wage

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.time += 1
        quits = bool(self.time == 1 and action)
        reward = self.quitting if quits else self.wage
        return np.zeros(1, np.float32), reward, quits, self.time == 10, {}


@pytest.mark.parametrize(
    ("quitting", "wage", "gamma", "logged"),
    [(15, 1, None, 15), (8, 1, None, 10), (-15, -1, None, -10), (15, 1, 0.99, 10)],
)
def test_nothing_follows_a_time_limit_unless_gamma_is_set(quitting, wage, gamma, logged):
    config = {"quitting": quitting, "wage": wage}
    env = EnvSettings(env=f"{__name__}:QuitOrStay", env_config=config)
    trainer = LocalTrainer(env, Settings(gamma=gamma))
    returns = [trainer.step()[0].returns for _ in range(20)]
    assert np.mean(returns[-1]) == pytest.approx(logged, abs=0.3)
