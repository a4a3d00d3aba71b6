"""Users' own vector envs, in every autoreset mode."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from boundary_envs import Cue

from hca_rllib.errors import UserError
from hca_rllib.learning.prepare import to_trajectories
from hca_rllib.sampling.player import play_episodes
from hca_rllib.settings import Settings

MODES = ["NextStep", "SameStep", "Disabled"]


def vector_env(mode, lengths=((1, 1), (2, 5), (7, 7)), **config):
    makers = [partial(Cue, each, **config) for each in lengths]
    return gym.vector.SyncVectorEnv(makers, autoreset_mode=mode)


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_rows_are_unbroken_and_hold_no_reset_step(sampler_for, mode, recurrent):
    sampler = sampler_for(vector_env(mode, truncates=True), settings=Settings(recurrent=recurrent))
    clocks = np.zeros(3)
    for _ in range(12):  # long enough for the row with the fewest resets to run far ahead
        fragment, episodes = sampler.sample(50)
        cues, times = np.moveaxis(fragment.obs["vector"], 2, 0)
        assert (fragment.first_steps == clocks).all()
        assert (times[:, 0] == clocks).all()
        assert (times[:, 1:] == np.where(fragment.truncated, 0, times[:, :-1] + 1)).all()
        assert (fragment.final_obs["vector"][:, 1] == times[:, :-1][fragment.truncated] + 1).all()
        assert (fragment.rewards == (fragment.actions == cues[:, :-1])).all()
        assert sorted(episodes.lengths) == sorted(fragment.final_obs["vector"][:, 1])
        clocks = times[:, -1]
    batch = to_trajectories(sampler.agent, fragment.to("cpu"))
    torch.testing.assert_close(sampler.agent.policy(batch.features), batch.policy)


def test_a_row_that_never_resets_does_not_pile_up_steps(sampler_for):
    sampler = sampler_for(vector_env("NextStep", [(1, 1), (-1, -1)]))
    fragments = [sampler.sample(300)[0] for _ in range(9)]
    assert sum(fragment.truncated[1].sum() for fragment in fragments) == 1
    assert sampler.env.groups[0].env.envs[1].time - fragments[-1].obs["vector"][1, -1, 1] < 1000


@pytest.mark.parametrize("mode", MODES)
def test_delayed_rewards_come_on_time(sampler_for, mode):
    env = vector_env(mode, [(5, 5), (3, 3)])
    fragment, _ = sampler_for(env, reward_delay={"every": 2}).sample(30)
    cues, times = np.moveaxis(fragment.obs["vector"][:, :-1], 2, 0)
    assert not fragment.rewards[(times % 2 == 0) & ~fragment.terminated].any()
    assert (fragment.rewards.sum(1) == (fragment.actions == cues).sum(1)).all()


def test_a_wrong_autoreset_mode_is_noticed(sampler_for):
    class ResetsAtOnce(gym.vector.VectorWrapper):
        unwrapped, metadata = None, {}

        def step(self, actions):
            return *self.env.step(actions)[:4], {}

    with pytest.raises(UserError, match="SAME_STEP"):
        sampler_for(lambda: ResetsAtOnce(vector_env("SameStep"))).sample(20)


@pytest.mark.parametrize("mode", MODES[:2])
def test_a_fault_replaces_the_vector_env(sampler_for, mode):
    sampler = sampler_for(partial(vector_env, mode, [(4, 4)] * 2, raises=0.01))
    _, episodes = sampler.sample(300)
    assert episodes.faults
    assert set(episodes.lengths) == {4}
    assert play_episodes(sampler.env, sampler.agent, 60).lengths == [4] * 60


def test_an_instance_is_not_played_twice_at_once(sampler_for):
    env = vector_env("SameStep")
    sampler_for(env)
    with pytest.raises(UserError, match="already being played"):
        sampler_for(env)


def test_a_batched_simulator_gets_the_number_of_envs(sampler_for):
    fragment, episodes = sampler_for(
        lambda num_envs: gym.make_vec("CartPole-v1", num_envs), 5
    ).sample(60)
    assert fragment.rewards.shape == (5, 60)
    assert episodes.returns == episodes.lengths != []
    assert (fragment.rewards == 1).all()
