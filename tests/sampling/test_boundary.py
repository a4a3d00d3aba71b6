"""Envs as people really write them."""

import random
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from boundary_envs import Careless, Cue, MaskByMethod, MaskInInfo
from gymnasium.spaces import Box, Dict, Text

from hca_rllib.errors import UserError
from hca_rllib.policy import Policy
from hca_rllib.sampling.envs import make_env, probe_env
from hca_rllib.sampling.episodes import mean_info
from hca_rllib.sampling.player import play_episodes
from hca_rllib.settings import EnvSettings


def cue_with(**methods):
    return type("Odd", (Cue,), methods)


class TakesContext(Cue):
    def __init__(self, config):
        super().__init__(config.pop("lengths"))
        self.index = config.worker_index, config.vector_index


gym.register("TakesContext-v0", TakesContext)
FOUR = {"lengths": (4, 4)}


@pytest.mark.parametrize(
    ("env", "config"),
    [
        ("boundary_envs:Cue-v0", FOUR),
        ("boundary_envs:Cue", FOUR),
        ("TakesContext-v0", FOUR),
        (Cue, FOUR),
        (Cue, {"lengths": (9, 9), "max_episode_steps": 4}),
        (TakesContext, FOUR),
        (lambda c: Cue(**c), FOUR),
        (lambda lengths: Cue(lengths), FOUR),
        (partial(Cue, **FOUR), {}),
        (Cue(**FOUR), {}),
    ],
)
def test_every_way_to_name_an_env_gets_its_config(sampler_for, env, config):
    assert sampler_for(env, env_config=config).sample(8)[1].lengths == [4] * 8


def test_each_copy_has_an_index(sampler_for):
    machine = {"worker_index": 2, "first_index": 10}
    envs = sampler_for(TakesContext, 3, machine=machine, env_config=FOUR).env.envs
    assert [env.index for env in envs] == [(2, 10), (2, 11), (2, 12)]


def test_an_instance_keeps_what_was_changed_after_its_constructor():
    class Rebuilt(Cue, gym.utils.EzPickle):
        def __init__(self):
            Cue.__init__(self)
            gym.utils.EzPickle.__init__(self)

    original = Rebuilt()
    original.lengths = 5, 5
    copy = make_env(EnvSettings(env=original))
    assert (copy is original, copy.lengths) == (False, (5, 5))


def test_wrappers_get_their_arguments():
    name = "gymnasium.wrappers:FrameStackObservation"
    for wrapper in (
        {name: {"stack_size": 3}},
        (gym.wrappers.FrameStackObservation, {"stack_size": 3}),
    ):
        assert probe_env(EnvSettings(env=Cue, wrappers=[wrapper])).spec.vector_size == 6
    with pytest.raises(UserError, match=r"FrameStackObservation.*stack_size"):
        probe_env(EnvSettings(env=Cue, wrappers=[name]))


def test_success_and_info_count_the_episodes_that_say_nothing(sampler_for):
    def tell(env, ended):
        awkward = {"winner": None if env.cue else 1, "orders": np.arange(2 + env.cue)}
        won = {"is_success": True, "lucky": True} if ended and env.length == 3 else {}
        return awkward | won | {"stock": {"left": np.float32(env.time)}}

    _, episodes = sampler_for(cue_with(tell=tell)).sample(200)
    assert episodes.has_success
    assert episodes.successes == [length == 3 for length in episodes.lengths]
    expected = {"lucky": np.mean(episodes.successes), "stock/left": np.mean(episodes.lengths)}
    assert mean_info(episodes.infos) == pytest.approx(expected | {"winner": 1})
    assert not sampler_for(Cue).sample(20)[1].has_success


@pytest.mark.parametrize("env", [MaskInInfo, MaskByMethod])
@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_both_mask_conventions_are_honoured(sampler_for, env, mode):
    def vector(num_envs):
        return gym.vector.SyncVectorEnv([env] * num_envs, autoreset_mode=mode)

    sampler = sampler_for(vector if mode else env, reward_delay=2)
    fragment, episodes = sampler.sample(30)
    assert not episodes.faults
    assert (fragment.actions % 2 == fragment.obs["vector"][:, :-1, 1] % 2).all()
    policy, obs = Policy(sampler.agent, sampler.spaces), np.float32([0, 0])
    assert {policy.act(obs, action_mask=[0, 1, 0, 1]) for _ in range(30)} == {1, 3}
    assert policy.act(obs, info={"action_mask": np.int8([0, 0, 1, 0])}) == 2
    with pytest.raises(UserError, match="Pass action_mask="):
        policy.act(obs)


def test_a_mask_that_comes_too_late_to_be_honoured_is_refused(sampler_for):
    env = cue_with(tell=lambda env, ended: {"action_mask": [1, 0]} if env.time > 50 else {})
    with pytest.raises(UserError, match="Give one from `reset` on"):
        sampler_for(env, env_config={"lengths": (60, 60)}).sample(60)


def test_one_seed_gives_one_result_and_leaves_the_global_generators_alone(sampler_for):
    def returns(seed):
        np.random.seed(seed)
        random.seed(seed)
        played = sampler_for(Careless).sample(60)[1].returns
        assert np.random.random() == np.random.RandomState(seed).random()
        assert random.random() == random.Random(seed).random()
        return played

    assert returns(1) == returns(2)
    assert len({env.offset for env in sampler_for(Careless).env.envs}) == 4


def test_an_env_may_train_a_model_of_its_own(sampler_for):
    def pay(env, action):
        weight = torch.ones(1, requires_grad=True)
        (3 * weight).sum().backward()
        return weight.grad

    with torch.inference_mode():
        assert (sampler_for(cue_with(pay=pay)).sample(3)[0].rewards == 3).all()


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"pay": lambda *_: np.zeros(2)}, r"reward .* of shape \(2,\).*One number was due"),
        ({"pay": lambda *_: None}, "the reward None"),
        ({"look": lambda env: None}, r"None as its observation.*shape \(2,\)"),
        (
            {"look": lambda env: np.zeros(2 - env.time, np.float32), "pay": lambda *_: 0},
            r"shape \(1,\) at step 1.*\(2,\)",
        ),
        (
            {
                "observation_space": Box(0, 255, (8, 8, 3), np.uint8),
                "look": lambda env: np.full((8, 8, 3), 0.9),
            },
            "0.9 in its observation.*uint8",
        ),
        ({"reset": lambda env, **_: np.zeros(2)}, r"reset must return \(observation, info\)"),
        ({"reset": lambda env: None}, "5 episodes in a row.*seed"),
    ],
)
def test_what_cannot_be_used_gets_one_message(methods, message):
    with pytest.raises(UserError, match=message):
        probe_env(EnvSettings(env=cue_with(**methods), reward_delay=1))


def test_text_is_left_out_and_that_is_said():
    space = Dict(mission=Text(9), x=Cue.observation_space)
    env = cue_with(observation_space=space, look=lambda env: {"mission": "go", "x": Cue.look(env)})
    assert probe_env(EnvSettings(env=env)).notes == [
        "The observation['mission'] is text, and is left out."
    ]


def test_a_fault_costs_one_episode(sampler_for):
    sampler = sampler_for(Cue, env_config=FOUR | {"raises": 0.02})
    first, episodes = sampler.sample(200)
    assert 5 < len(episodes.faults) == first.truncated.sum()
    assert "RuntimeError: hiccup (boundary_envs.py" in episodes.faults[0]
    assert episodes.lengths == [4] * first.terminated.sum()
    second, _ = sampler.sample(1)
    assert (second.first_steps == second.obs["vector"][:, 0, 1]).all()
    played = play_episodes(sampler.env, sampler.agent, 100)
    assert (played.lengths, played.cut) == ([4] * 100, 0)
    assert played.faults


def test_frequent_faults_end_the_run(sampler_for):
    with pytest.raises(UserError, match=r"failed in \d+ .*hiccup"):
        sampler_for(Cue, env_config={"raises": 0.08}).sample(300)


def test_an_endless_env_reports_its_reward_per_step(sampler_for):
    env = cue_with(pay=lambda *_: 2)
    _, episodes = sampler_for(env, env_config={"lengths": (-1, -1)}, reward_scale=3).sample(5)
    assert (episodes.returns, episodes.reward_sum / episodes.steps) == ([], 6)
