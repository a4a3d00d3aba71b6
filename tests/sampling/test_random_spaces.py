"""Any nesting of numeric spaces trains, gets only valid actions, and exports."""

from functools import reduce
from operator import getitem

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space

from hca_rllib import load_policy
from hca_rllib.experiments.checkpoints import save_checkpoint
from hca_rllib.experiments.files import write_json
from hca_rllib.experiments.run_folder import SPACES_FILE, create_run
from hca_rllib.export import export_onnx
from hca_rllib.learning.prepare import to_trajectories
from hca_rllib.sampling.action_coding import ActionCoding
from hca_rllib.sampling.loop import LocalTrainer
from hca_rllib.sampling.nesting import walk
from hca_rllib.sampling.space_json import spaces_to_json
from hca_rllib.settings import EnvSettings, Settings

HUGE = float(np.finfo(np.float32).max)
FLOAT_BOUNDS = [(-1, 1), (0.1, 0.3), (2, 2), (-1e3, 1e3), (0, 1e6), (0, np.inf), (-np.inf, np.inf)]
PICTURES = [(5, 5, 3), (2, 6, 6), (9, 9), (2, 5, 5, 3), (4, 3, 6, 6)]


def random_space(rng, pictures, depth=0):
    def pick(options):
        return options[rng.integers(len(options))]

    if depth < 2 and rng.random() < (0.85, 0.3)[depth]:
        parts = [random_space(rng, pictures, depth + 1) for _ in range(rng.integers(1, 5))]
        return pick([Tuple(parts), Dict({f"k{9 - i}": part for i, part in enumerate(parts)})])
    shape = pick([(), (1,), (3,), (2, 2)])
    leaves = [
        Discrete(rng.integers(1, 5), start=rng.integers(-2, 3)),
        MultiDiscrete(rng.integers(1, 4, (2, 2)), start=rng.integers(-2, 3, (2, 2))),
        MultiBinary(pick([2, [2, 2]])),
        Box(0, 1, shape, bool),
        Box(*pick([(0, 5), (3, 255)]), shape, pick([np.uint8, np.int16])),
        Box(*pick([(-7, 2), (0, 2**31), (-(2**62), 2**62)]), shape, np.int64),
        Box(*pick(FLOAT_BOUNDS), shape, pick([np.float32, np.float64])),
        Box(*pick(FLOAT_BOUNDS if pictures else [(-HUGE, HUGE)]), shape, np.float32),
        Box(0, 255, pick(PICTURES), pick([np.uint8, np.float32])),
    ]
    return pick(leaves if pictures else leaves[:-1])


class RandomSpaces(gym.Env):
    def __init__(self, number):
        rng = np.random.default_rng(number)
        self.observation_space, self.action_space = (random_space(rng, p) for p in (True, False))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        ended = self.np_random.random() < 0.3
        return self.observation_space.sample(), self.np_random.normal(), ended, False, {}


def trained(number, folder):
    config = {"recurrent": number % 4 == 3, "rollout_fragment_length": 6, "num_epochs": 1}
    env = EnvSettings(env=RandomSpaces, env_config={"number": number})
    trainer = LocalTrainer(env, Settings(**config), num_envs=3)
    assert not trainer.step()[0].faults
    trainer.agent.actor.output.weight.data.mul_(30)  # so that samples pass the bounds
    run = create_run(folder, config | {"env": "unused", "seed": 0, "steps": 1})
    write_json(run.path / SPACES_FILE, spaces_to_json(trainer.sampler.spaces))
    save_checkpoint(run.checkpoint_folder, trainer.updater.get_state(), trainer.env_steps)
    return trainer, load_policy(run, seed=0)


@pytest.mark.parametrize("number", range(24))
def test_the_env_gets_only_valid_actions(number, tmp_path):
    trainer, policy = trained(number, tmp_path)
    fragment, episodes = trainer.sampler.sample(6)
    assert not episodes.faults
    batch = to_trajectories(policy.agent, fragment.to("cpu"))
    torch.testing.assert_close(policy.agent.policy(batch.features), batch.policy, atol=1e-4, rtol=0)
    spaces = policy.spaces
    assert spaces.action_space.contains(policy.act(spaces.observation_space.sample()))
    packed = {key: part[:, 0] for key, part in fragment.obs.items()}
    np.testing.assert_equal(spaces.pack(spaces.unpack(packed)), packed)


@pytest.mark.parametrize("number", [0, 3, 10])
def test_the_onnx_file_agrees_with_the_loaded_policy(number, tmp_path):
    _, policy = trained(number, tmp_path)
    export_onnx(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")

    def ports(root, space, values):
        return {
            ".".join(map(str, (root, *path))): reduce(getitem, path, values)
            for path, _ in walk(space)
        }

    space = batch_space(policy.spaces.observation_space, 5)
    space.seed(number)
    feed = ports("observation", space, obs := space.sample())
    feed |= {"state": np.zeros((5, 64), np.float32)} if policy.agent.recurrent else {}
    expected = policy.distribution(obs)
    expected |= ports("action", policy.spaces.action_space, policy.act(obs, greedy=True))
    for (name, values), got in zip(expected.items(), session.run([*expected], feed), strict=True):
        assert got.shape == values.shape, name
        np.testing.assert_allclose(got, values, rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (Box(0, 10, (1,)), [0, 0, 5, 7.5, 10]),
        (Box(0, 3, (1,), int), [0, 0, 2, 2, 3]),
        (Box(-1e3, 1e3, (1,)), [-1e3, -np.sinh(2), 0, np.sinh(1), 1e3]),
        (Box(-HUGE, HUGE, (1,)), np.sinh([-20, -2, 0, 1, 20])),
        (Box(0, np.inf, (1,)), [0, 0, np.sinh(1), np.sinh(2), np.sinh(21)]),
    ],
)
def test_the_policys_units(space, expected):
    actions = ActionCoding(space).batch(np.float32([-10, -1, 0, 0.5, 10]))
    assert actions.ravel() == pytest.approx(expected)
