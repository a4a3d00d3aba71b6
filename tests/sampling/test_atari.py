import gymnasium as gym
import numpy as np
import pytest

from hca_rllib.errors import UserError
from hca_rllib.sampling.envs import make_env, make_vector_env, probe_env
from hca_rllib.sampling.loop import LocalTrainer
from hca_rllib.settings import EnvSettings, Settings

FIRE = 1


def make_games(settings, count):
    return make_vector_env(settings, count).groups[0].env


def test_a_step_is_four_frames_of_bytes():
    games = make_games(EnvSettings(env="ALE/Pong-v5"), 2)
    before = games.reset(seed=2**40)[1]["frame_number"]
    frames, *_, info = games.env.step(np.zeros(2, int))
    assert (info["frame_number"] - before).tolist() == [4, 4]
    assert (frames.shape, frames.dtype) == ((2, 4, 84, 84), np.uint8)
    assert "autoreset_mode" not in gym.vector.VectorEnv.metadata


def test_the_score_is_unclipped_and_covers_all_lives():
    games = make_games(EnvSettings(env="ALE/SpaceInvaders-v5"), 1)
    lives = set(games.reset(seed=0)[1]["lives"])
    rewards, terminated = set(), [False]
    while not terminated[0]:
        _, reward, terminated, _, info = games.env.step(np.array([FIRE]))
        rewards.add(reward[0])
        lives.add(info["lives"][0])
    assert lives == {3, 2, 1}
    assert max(rewards) >= 10


def test_actions_stick_as_the_id_says():
    def outcomes(**config):
        settings = EnvSettings(env="ALE/Pong-v5", env_config={"noop_max": 0} | config)
        games = make_games(settings, 3)
        games.reset(seed=0)
        frames = [games.step(np.full(3, 2 + step % 2))[0] for step in range(30)]
        return len(np.unique(np.stack(frames, 1).sum(-1), axis=0))

    assert outcomes() == 3
    assert outcomes(repeat_action_probability=0.0) == 1


def test_the_single_game_shows_what_training_saw():
    settings = EnvSettings(env="ALE/Breakout-v5", env_config={"max_num_frames_per_episode": 40})
    game, games = make_env(settings, "rgb_array"), make_games(settings, 1)
    assert (game.reset(seed=3)[0] == games.reset(seed=3)[0][0]).all()
    truncated = False
    while not truncated:
        frames, _, _, truncated, _ = game.step(FIRE)
        batch, *_, info = games.step(np.array([FIRE]))
        assert (frames == info.get("final_obs", batch)[0]).all()
    assert (game.render()[..., 0] == frames[-1]).all()


@pytest.mark.parametrize(
    ("env", "config", "message"),
    [
        ("ALE/Pongg-v5", {}, "Did you mean"),
        ("ALE/Pong-v5", {"frame_skip": 2}, "frameskip"),
        ("ALE/Pong-v5", {"episodic_life": True}, "an episode is a whole game"),
    ],
)
def test_mistakes_get_the_fix(env, config, message):
    with pytest.raises(UserError, match=message):
        make_vector_env(EnvSettings(env=env, env_config=config), 1)


@pytest.mark.parametrize("credit", ["gated", "gae", "state", "return"])
@pytest.mark.parametrize(
    ("env", "config"),
    [("ALE/Skiing-v5", {"max_num_frames_per_episode": 20}), ("MinAtar/Breakout-v1", {})],
)
def test_every_estimator_trains_on_images(env, config, credit):
    settings = Settings(credit=credit, rollout_fragment_length=8, num_epochs=1, hindsight_steps=1)
    trainer = LocalTrainer(EnvSettings(env=env, env_config=config), settings, num_envs=2)
    before = next(trainer.agent.images.parameters()).clone()
    for _ in range(3):
        assert np.isfinite(list(trainer.step()[1].values())).all()
    assert not next(trainer.agent.images.parameters()).equal(before)


@pytest.mark.parametrize(
    ("env", "config", "shape"),
    [
        ("ale_py:ALE/Pong-v5", {}, (4, 84, 84)),
        ("PongNoFrameskip-v4", {}, (4, 84, 84)),
        ("ALE/Pong-v5", {"grayscale": False}, (12, 84, 84)),
    ],
)
def test_every_spelling_gets_stacked_frames(env, config, shape):
    assert probe_env(EnvSettings(env=env, env_config=config)).spec.image_shapes == (shape,)


def test_two_groups_that_overlap_and_upload_each_frame_once_play_as_one_core_does(
    sampler_for, monkeypatch
):
    monkeypatch.setattr("hca_rllib.sampling.envs._FEWEST_GAMES_FOR_TWO_GROUPS", 2)
    config = {"max_num_frames_per_episode": 20, "noop_max": 0}
    plain, fast = (
        sampler_for("ALE/Pong-v5", 4, machine={"cores": cores}, env_config=config)
        for cores in (1, 2)
    )
    assert "two groups" in fast.env.layout
    for actor in fast._actors:
        actor.uploads = True  # as on a GPU
    expected, got = plain.sample(9)[0], fast.sample(9)[0]
    assert expected.truncated.any()
    assert (got.obs["image0"].numpy() == expected.obs["image0"]).all()
    assert (got.policy == expected.policy).all()
    sent = fast.for_sending(got).obs["image0"]
    assert len(sent.frames) == 4 * 10 + 3 * (4 + expected.truncated.sum())
    assert (sent[1:3].to("cpu").numpy() == expected.obs["image0"][1:3]).all()
