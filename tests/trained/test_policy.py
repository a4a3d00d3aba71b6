import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from policy_envs import SPACES, plain_vector_env

from hca_rllib import load_policy
from hca_rllib.errors import UserError
from hca_rllib.experiments.checkpoints import save_checkpoint
from hca_rllib.sampling.envs import make_env, make_vector_env
from hca_rllib.sampling.sampler import Sampler
from hca_rllib.sampling.space_json import spaces_from_json, spaces_to_json
from hca_rllib.sampling.spaces import Spaces

UNBOUNDED = Dict([(2, Box(np.float32([-np.inf, 0]), np.inf)), (1, Box(-3, 2**62, (2,), int))])


@pytest.mark.parametrize("pair", [*SPACES.values(), (UNBOUNDED, Discrete(2))])
def test_spaces_survive_strict_json(pair):
    text = json.dumps(spaces_to_json(Spaces(*pair)), allow_nan=False)
    again = spaces_from_json(json.loads(text))
    assert (again.observation_space, again.action_space) == pair
    assert repr(again.observation_space) == repr(pair[0])  # == ignores the order of keys


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("kind", SPACES)
def test_a_loaded_policy_acts_as_the_training_sampler_does(train_random, kind, recurrent):
    run, trainer = train_random(kind, recurrent=recurrent)
    sampler = Sampler(make_vector_env(run.env_settings, 3), trainer.agent, seed=1, greedy=True)
    fragment, _ = sampler.sample(14)

    policy, envs = load_policy(run.path), plain_vector_env(run.env_settings, 3)
    obs, _ = envs.reset(seed=int(np.random.default_rng(1).integers(2**30, size=2)[0]))
    for time in range(14):
        actions = policy.act(obs, greedy=True)
        expected = sampler.spaces.unpack_actions(fragment.actions[:, time])
        np.testing.assert_allclose(actions, expected, 1e-5, 1e-5)
        obs, _, terminated, truncated, _ = envs.step(actions)
        policy.reset(terminated | truncated)


@pytest.mark.parametrize("kind", SPACES)
def test_single_observations_give_the_rows_of_a_batch(train_random, kind):
    run, _ = train_random(kind, recurrent=True)
    one, many = load_policy(run, seed=0), load_policy(run)
    env, envs = make_env(run.env_settings), plain_vector_env(run.env_settings, 2)
    obs, batch = env.reset(seed=4)[0], envs.reset(seed=3)[0]
    for _ in range(5):
        for name, part in one.distribution(obs).items():
            np.testing.assert_allclose(part, many.distribution(batch)[name][1], 1e-3, 1e-4)
        obs, batch = env.step(one.act(obs))[0], envs.step(many.act(batch))[0]


def test_samples_follow_the_stated_distribution(train_random):
    policy = load_policy(train_random("plain")[0], seed=0)
    obs = np.float32([2000, -500, 100])
    actions = policy.act(np.tile(obs, (40_000, 1)))
    shares = [np.mean(actions == action) for action in (-1, 0, 1)]
    assert shares == pytest.approx(policy.distribution(obs)["probabilities"], abs=0.01)
    assert np.ptp(shares) > 0.1


def test_box_samples_have_the_stated_mean_and_spread_in_the_envs_units(train):
    policy = load_policy(train("Pendulum-v1", rollout_fragment_length=4)[0], seed=0)
    obs = np.float32([1, 0, 0])
    quartiles = np.quantile(policy.act(np.tile(obs, (40_000, 1))), [0.25, 0.5, 0.75])
    normal = policy.distribution(obs)
    expected = normal["mean"] + normal["std"] * [-0.6745, 0, 0.6745]
    assert quartiles == pytest.approx(expected, abs=0.03)


def test_reset_clears_only_the_rows_that_ended(train_random):
    policy = load_policy(train_random("switches", recurrent=True)[0])
    fresh = policy.distribution([1, 1])["probabilities"]
    policy.act([3, 3])
    policy.reset([True, False])
    after = policy.distribution([1, 1])["probabilities"]
    assert np.array_equal(after[0], fresh[0])
    assert not np.allclose(after[1], fresh[1])
    with pytest.raises(UserError, match=r"holds 2 episodes.*reset\(\)"):
        policy.act(1)


def test_the_seed_fixes_samples_and_global_randomness_is_left_alone(train_random):
    run, _ = train_random("switches")
    before = torch.get_rng_state()
    first, again, other = (load_policy(run, seed=seed).act([0] * 50) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"camera": np.zeros((9, 8))}, r"observation\['camera'\] has shape \(9, 8\).*\(9, 9\)"),
        ({"camera": np.zeros((2, 9, 9))}, "different batch sizes"),
        ({"z": (5, np.nan)}, r"NaN or infinite observation\['z'\]\[1\]"),
        ({"z": (9, 0.0)}, "outside its space"),
        ({"z": (5,)}, r"has no observation\['z'\]\[1\]"),
        ({"z": (5, "ten")}, r"'ten' as its observation\['z'\]\[1\]. Numbers"),
        ({"action_mask": [1, 1, 0, 0, 0]}, "allows no action"),
    ],
)
def test_a_bad_observation_is_named(train_random, change, message):
    run, _ = train_random("nested")
    obs, _ = make_env(run.env_settings).reset(seed=0)
    with pytest.raises(UserError, match=message):
        load_policy(run).act(obs | change)


def test_best_and_latest_checkpoints_and_one_that_does_not_fit(train_random):
    run, trainer = train_random("plain")
    state = trainer.updater.get_state()
    save_checkpoint(run.checkpoint_folder, state, 100, mean_return=5.0)
    save_checkpoint(run.checkpoint_folder, state, 200, mean_return=1.0)
    assert (load_policy(run, "best").env_steps, load_policy(run).env_steps) == (100, 200)
    save_checkpoint(run.checkpoint_folder, train_random("box")[1].updater.get_state(), 300)
    with pytest.raises(UserError, match="does not fit the agent"):
        load_policy(run)


def test_a_policy_needs_neither_ray_nor_its_env_nor_a_pickle(train_random, tmp_path):
    run, _ = train_random("plain")
    code = (
        "import sys, hca_rllib\n"
        "sys.addaudithook(lambda event, _: event == 'pickle.find_class' and sys.exit(event))\n"
        "print(hca_rllib.load_policy(sys.argv[1]).act([1, 2, 3], greedy=True))\n"
        "assert not {'ray', 'policy_envs'} & sys.modules.keys()"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, run.path], cwd=tmp_path)
    assert int(printed) == load_policy(run).act([1, 2, 3], greedy=True)
