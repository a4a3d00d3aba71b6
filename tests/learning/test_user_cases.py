"""Inputs that break other trainers, through the same sampler and update that RLlib drives."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

from hca_rllib.errors import UserError
from hca_rllib.learning.prepare import to_trajectories
from hca_rllib.sampling.envs import probe_env
from hca_rllib.sampling.loop import LocalTrainer
from hca_rllib.sampling.planner import LONGEST_EPISODE_HELD, FragmentPlanner
from hca_rllib.sampling.sampler import Episodes
from hca_rllib.settings import EnvSettings, Settings, value_at

ESTIMATORS = ["gated", "gae", "state", "return"]


class Scripted(gym.Env):
    """An env made of functions of the step count, given as `env_config`."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)
    length, truncates = 5, False

    def __init__(self, config):
        vars(self).update(config)
        self.received = []

    def observe(self, time):
        return np.array([time], np.float32)

    def pay(self, time, action):
        return 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**30)))
        self.time = 0
        self.seen = self.observe(0)
        return self.seen, {}

    def step(self, action):
        self.received.append((self.seen, action))
        reward = self.pay(self.time, action)
        self.time += 1
        self.seen = self.observe(self.time)
        ends = self.time == self.length
        return self.seen, reward, ends and not self.truncates, ends and self.truncates, {}


def trainer_for(config, credit="gae", envs=2, steps=20, **settings):
    resolved = Settings(credit=credit, rollout_fragment_length=steps, **settings)
    return LocalTrainer(EnvSettings(env=Scripted, env_config=config), resolved, 0, envs)


def random_observations(space):
    space.seed(0)
    return {"observation_space": space, "observe": lambda time: space.sample()}


def train(trainer, updates):
    return [trainer.step() for _ in range(updates)][-1]


@pytest.mark.parametrize(("truncates", "value"), [(True, 10), (False, 4.095)])
def test_values_at_a_time_limit(truncates, value):
    # A truncated env shows no clock: the last observation is worth what any other is.
    config = (
        {"truncates": True, "observe": lambda time: np.zeros(1, np.float32)} if truncates else {}
    )
    trainer = trainer_for(config, gamma=0.9, steps=5, lr=[[0, 0.01], [1200, 0]])
    train(trainer, 120)
    batch = to_trajectories(trainer.agent, trainer.sampler.sample(5)[0].to("cpu"))
    assert float(batch.values[0, 0]) == pytest.approx(value, abs=0.02)


def test_episodes_of_1_3_and_7_steps_keep_their_true_last_observations():
    trainer = trainer_for({"truncates": True}, envs=3, normalize_observations=False)
    for env, length in zip(trainer.sampler.env.envs, (1, 3, 7), strict=True):
        env.unwrapped.length = length
    fragment, episodes = trainer.sampler.sample(21)
    batch = to_trajectories(trainer.agent, fragment.to("cpu"))
    expected = torch.arange(21.0) % torch.tensor([[1], [3], [7]])
    assert_close(batch.features[..., 0], expected)
    assert_close(batch.next_features[..., 0], expected + 1)
    assert sorted(episodes.returns) == [1] * 21 + [3] * 7 + [7] * 3
    assert fragment.rows(1, 2).final_obs["vector"].tolist() == [[3]] * 7


def test_an_env_that_reuses_its_array():
    array = np.zeros(1, np.float32)

    def observe(time):
        array[0] = time
        return array

    fragment, _ = trainer_for({"observe": observe}, envs=1).sampler.sample(7)
    assert fragment.obs["vector"].ravel().tolist() == [0, 1, 2, 3, 4, 0, 1, 2]
    assert fragment.final_obs["vector"].tolist() == [[5]]


@pytest.mark.parametrize("credit", ESTIMATORS)
@pytest.mark.parametrize(
    "config", [{"pay": lambda time, action: 0.0}, {"length": math.inf}], ids=["unpaid", "endless"]
)
def test_finite_with_a_minibatch_left_over(credit, config):
    trainer = trainer_for(config, credit, envs=1, steps=9, minibatch_size=8)
    _, metrics = train(trainer, 3)
    assert all(map(math.isfinite, metrics.values()))
    assert all(tensor.isfinite().all() for tensor in trainer.updater.get_state().values())


@pytest.mark.parametrize("credit", ESTIMATORS)
def test_the_seed_decides_the_weights_and_the_reward_scale_does_not(credit):
    def policy(seed, scale):
        env = EnvSettings(env="hca/MidPayout-v0", env_config={"length": 20}, reward_scale=scale)
        trainer = LocalTrainer(env, Settings(credit=credit, rollout_fragment_length=40), seed)
        train(trainer, 3)
        return trainer.agent.actor.state_dict()

    first = policy(0, 1)
    assert_close(policy(0, 1), first, atol=0, rtol=0)
    for scale in 1000, 0.001:
        assert_close(policy(0, scale), first, atol=2e-3, rtol=0)
    assert not torch.allclose(policy(1, 1)["output.weight"], first["output.weight"], atol=2e-3)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"pay": lambda time, action: math.inf if time == 2 else 0}, "reward at step 3"),
        (
            {
                "observation_space": spaces.Dict(
                    a=spaces.Discrete(2), b=Scripted.observation_space
                ),
                "observe": lambda time: {"a": 0, "b": np.float32([math.nan if time == 4 else 0])},
            },
            r"observation\['b'\] at step 4",
        ),
        (
            {"observe": lambda time: np.float32([math.nan if time == 5 else 0])},
            "observation at step 5",
        ),
    ],
)
def test_a_nan_is_named(config, message):
    with pytest.raises(UserError, match=f"Scripted gave a NaN or infinite {message}"):
        trainer_for(config).step()


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([[2, 3], [4, 2]]),
        spaces.MultiBinary(3),
        spaces.Box(-1, 1, (2, 2), np.float64),
        spaces.Box(0, 1, (3,), bool),
        spaces.Box(0, 255, (5, 5, 3), np.uint8),
        spaces.Box(0, 255, (12, 12), np.uint8),
        spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, ())]),
        spaces.Dict(a=spaces.Dict(b=spaces.Discrete(2)), image=spaces.Box(0, 1, (2, 6, 6))),
    ],
    ids=str,
)
def test_any_observation_space_trains(space):
    config = random_observations(space) | {"pay": lambda time, action: action}
    episodes, _ = train(trainer_for(config, "gated", lr=0.01, target_kl=None), 12)
    assert np.mean(episodes.returns) > 4


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Blackjack-v1"])
def test_toy_text_needs_no_wrapper(env_id):
    episodes, metrics = LocalTrainer(EnvSettings(env=env_id), Settings()).step()
    assert episodes.returns
    assert math.isfinite(metrics["policy_loss"])


@pytest.mark.parametrize("credit", ["gated", "return"])
@pytest.mark.parametrize(
    ("space", "best"),
    [
        (spaces.Discrete(3, start=-1), -1),
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), [2, 0]),
        (spaces.MultiBinary(2), [1, 0]),
        (spaces.Box(np.float32([0, -5]), np.float32([1, -1])), [1, -2]),
    ],
    ids=str,
)
def test_actions_are_valid_and_improve(credit, space, best):
    config = {
        "action_space": space,
        "length": 1,
        "pay": lambda time, action: -np.abs(action - best).sum(),
    }
    trainer = trainer_for(config, credit, steps=50)
    before, after = train(trainer, 1)[0], train(trainer, 12)[0]
    assert all(
        space.contains(action) for _, action in trainer.sampler.env.envs[0].unwrapped.received
    )
    assert np.mean(after.returns) > 0.6 * np.mean(before.returns)


@pytest.mark.parametrize("credit", ESTIMATORS)
def test_masks_bind_the_policy_and_hindsight(credit):
    config = {
        "observation_space": spaces.Dict(action_mask=spaces.MultiBinary(3), x=spaces.Discrete(6)),
        "action_space": spaces.Discrete(3),
        "observe": lambda time: {"action_mask": np.int8(np.arange(3) != time % 3), "x": time},
        "pay": lambda time, action: action,
    }
    trainer = trainer_for(config, credit)
    train(trainer, 4)
    assert all(
        seen["action_mask"][action]
        for seen, action in trainer.sampler.env.envs[0].unwrapped.received
    )
    fragment = trainer.sampler.sample(20)[0].to("cpu")
    batch = to_trajectories(trainer.agent, fragment)
    gradient = trainer.updater.estimator.credit(batch).gradient(trainer.agent.actions, batch)
    assert gradient.any()
    assert not gradient[~fragment.obs["mask"][:, :-1]].any()


def test_observations_of_very_different_scales():
    def observe(time):
        return np.float32([1e6 + 1e5 * np.random.randn(), 1e-6 * (time % 2)])

    np.random.seed(0)
    config = {"observation_space": spaces.Box(-np.inf, np.inf, (2,)), "observe": observe}
    episodes, _ = train(
        trainer_for(config | {"pay": lambda time, action: action == time % 2}, steps=50), 15
    )
    assert np.mean(episodes.returns) > 4.5


def test_memory_is_carried_across_fragments_and_cleared_at_resets():
    trainer = trainer_for(
        random_observations(spaces.Box(-1, 1, (3,))) | {"length": 7}, recurrent=True
    )
    agent = trainer.agent
    trainer.sampler.sample(3)
    fragment = trainer.sampler.sample(16)[0].to("cpu")
    batch = to_trajectories(agent, fragment)
    assert fragment.first_state.any()
    assert_close(agent.policy(batch.features), batch.policy)
    fresh, _ = agent.act({"vector": fragment.obs["vector"][:, 4]}, agent.initial_state(2))
    assert_close(fresh, batch.policy[:, 4])


@pytest.mark.parametrize(
    ("lengths", "ages", "expected"),
    [
        ([20, 35], [3, 9], 128),
        ([20, 300], [3, 9], 300),
        ([50, 50], [28, 28], 172),
        ([], [128, 128], 256),
        ([], [10**6, 10**6], LONGEST_EPISODE_HELD),
    ],
)
def test_fragments_hold_whole_episodes_up_to_the_cap(lengths, ages, expected):
    monte_carlo, default = (FragmentPlanner(s, 8) for s in (Settings(lambda_=1), Settings()))
    for planner in (monte_carlo, default):
        planner.observe([Episodes(lengths=lengths, ages=ages)])
    assert monte_carlo.length == expected
    assert default.length == (expected if expected <= 256 else 128)


def test_schedules():
    schedule = [[0, 1.0], [100, 0.5], [200, 0.0]]
    assert [value_at(schedule, step) for step in (0, 50, 150, 999)] == [1, 0.75, 0.25, 0]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"action_space": spaces.Text(5)}, "action is a Text"),
        (
            {"observation_space": spaces.Dict(note=spaces.Text(5))},
            r"observation\['note'\] is a Text",
        ),
        ({"observation_space": spaces.Discrete(10**9)}, "The limits are 100,000"),
        ({"observation_space": spaces.Box(0, 1, (2,))}, "does not fit the observation space"),
        ({"step": lambda action: (0, 0, False, {})}, "step returned 4 values"),
    ],
)
def test_unusable_envs_are_refused(config, message):
    with pytest.raises(UserError, match=message):
        probe_env(EnvSettings(env=Scripted, env_config=config))
