import random
from dataclasses import replace

import pytest
import torch
from late_rewards import (
    ROWS,
    Stream,
    cue_times_action,
    new_stage,
    relative_error,
    some_rows,
    steps_with,
    trained_on,
)

from hca_rllib.redistribution import Schedule, fit_log
from hca_rllib.redistribution.delays import propose_band
from hca_rllib.redistribution.schedule import Band


def cost_of_acting(features, actions):
    return features[..., 1] - actions


@pytest.mark.parametrize(
    ("delay", "at_once", "schedule"),
    [
        ("end", None, Schedule()),
        (17, None, Schedule((Band(17, 17, 1.0),))),
        ({"every": 12}, None, Schedule(period=12)),
        ("end", cost_of_acting, Schedule()),
        (17, cost_of_acting, Schedule((Band(17, 17, 1.0),))),
        ({"every": 12}, cost_of_acting, Schedule(period=12)),
    ],
)
def test_late_rewards_go_back_to_the_steps_that_earned_them(delay, at_once, schedule):
    stream = Stream(delay, at_once=at_once)
    stage = trained_on(stream)
    batch, earned = stream.draw()
    result = stage(batch)
    assert stage.model.schedule == schedule
    assert relative_error(result.rewards, earned) < 0.1
    assert result.scalars["reward_explained"] > 0.9


def test_a_random_delay_is_found_in_noise_and_most_of_the_noise_is_dropped():
    stream = Stream([10, 30], noise=2.0)
    stage = trained_on(stream, 34_000)
    batch, earned = stream.draw()
    result = stage(batch)
    assert result.scalars["reward_delay"] == pytest.approx(20, abs=2)
    assert result.scalars["residual_kept"] < 0.3
    assert relative_error(stage.earned(batch), earned) < 0.35


def test_the_network_learns_what_no_linear_model_can():
    stream = Stream(5, lambda x, a: cue_times_action(x, a) + 2 * x[..., 1].abs())
    stage = trained_on(stream, 25_000)
    batch, earned = stream.draw()
    assert relative_error(stage.earned(batch), earned) < 0.25  # a linear model leaves 0.77


def nothing(features, actions):
    return 0.0 * actions


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"noise": 1.0},
        {"at_once": cost_of_acting, "noise": 1.0},
        {"at_once": lambda x, a: x[..., 0].square() * a},
    ],
)
def test_rewards_that_are_on_time_or_only_noise_pass_through_untouched(options):
    stream, stage = Stream(0, nothing, **options), new_stage()
    for _ in range(35):
        batch = stream.draw()[0]
        assert stage(batch).rewards is batch.rewards


def test_forcing_it_keeps_each_episodes_total_whatever_the_model_says():
    stream = Stream("end", noise=3.0, length=20)
    stage = trained_on(stream, 2600, new_stage(force=True))
    stage.return_test.forget(0)
    stage.model.weights.normal_()
    stage.model.counts.fill_(1e9)  # so that it is not fitted again
    batch = stream.draw(41)[0]
    stage.return_test.squared_errors[1] = 1e9  # so that all the unexplained reward is kept
    change = batch.sum_ahead(stage(batch).rewards - batch.rewards, 1.0)
    is_whole = (batch.episode_steps == 0) & batch.ended.gather(1, batch.last_times)
    assert is_whole.any() and change.abs().max() > 1
    assert change[is_whole].abs().max() < 1e-3


def test_a_reward_that_the_model_misses_is_not_dropped_as_noise():
    stream = Stream([10, 30], noise=2.0)
    stage = trained_on(stream, 17_000)
    assert stage(stream.draw()[0]).scalars["residual_kept"] < 0.5
    stream.at_once = lambda x, a: 2.0 * a * x[..., 2]
    trained_on(stream, 2600, stage)
    assert stage(stream.draw()[0]).scalars["residual_kept"] == 1


def test_a_resumed_stage_acts_at_once_and_does_not_fall_back():
    resumed = new_stage()
    resumed.load_state_dict(trained_on(Stream("end", length=200), 16_000).state_dict())
    stream = Stream("end", length=200, seed=1)
    for _ in range(10):
        batch, earned = stream.draw()
        assert relative_error(resumed(batch).rewards, earned) < 0.1


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_the_units_of_rewards_do_not_matter(scale):
    stream = Stream(17, lambda x, a: scale * cue_times_action(x, a))
    stage = trained_on(stream, 5000)
    batch, earned = stream.draw()
    assert relative_error(stage(batch).rewards, earned) < 0.1


def test_losing_envs_midway_costs_nothing_that_was_learned():
    stream = Stream(17)
    stage = trained_on(stream, 5000)
    for _ in range(3):
        batch, earned = stream.draw()
        fewer = some_rows(batch, slice(ROWS // 2, None))
        assert relative_error(stage(fewer).rewards, earned[ROWS // 2 :]) < 0.1


def test_an_event_in_a_picture_is_credited():
    shape, stream = (6, 6, 2), Stream(9, lambda x, a: (x[..., 0] > 1).float())

    def pictures(batch):
        before = torch.zeros(*batch.rewards.shape, *shape, dtype=torch.uint8)
        after = before.clone()
        after[:, :, 1, 1, 0] = batch.features[..., 0] > 1
        after[:, :, 4, 2, 1] = batch.features[..., 1] > 0
        blind = replace(batch, features=0 * batch.features, next_features=0 * batch.features)
        return blind, [(before, after)]

    stage = new_stage(picture_shapes=[shape])
    for _ in range(9):
        batch, earned = stream.draw()
        rewards = stage(*pictures(batch)).rewards
    assert relative_error(rewards, earned) < 0.1


@pytest.mark.parametrize("delay", [17, "end"])
def test_a_gamma_discounts_each_earning_by_its_delay(delay):
    stream = Stream(delay, spread=0)
    stage = trained_on(stream, 6000, new_stage(gamma=0.97))
    batch, earned = stream.draw()
    lags = 89 - batch.episode_steps if delay == "end" else delay
    assert relative_error(stage(batch).rewards, earned * 0.97**lags) < 0.1


@pytest.mark.parametrize("seed", range(12))
def test_any_shape_of_batch_and_episode_gives_finite_rewards(seed):
    draw = random.Random(seed).choice
    late = draw(
        [cue_times_action, nothing, lambda x, a: 1e6 * (x[..., 0] > 3), lambda x, a: a * 0 + 1.0]
    )
    delay, length = draw([0, 3, "end", [0, 200], {"every": 2}]), draw([1, 2, 30, 10**6])
    stream, stage = (
        Stream(delay, late, length=length, spread=draw([0, 1])),
        new_stage(force=seed % 2 == 0),
    )
    for count in [1, 300, 2, 1, 250, 1, 64]:
        result = stage(stream.draw(count)[0])
        assert result.rewards.shape == (ROWS, count) and result.rewards.isfinite().all()
        assert all(value.isfinite() for value in result.scalars.values())


def learn_half_of_the_rows(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", world_size=2, rank=rank)
    stream, stage, rows = Stream(17), new_stage(), slice(3) if rank == 0 else slice(3, None)
    for _ in range(9):
        batch, earned = stream.draw()
        rewards = stage(some_rows(batch, rows)).rewards
    assert relative_error(rewards, earned[rows]) < 0.1
    torch.save(stage.state_dict(), folder / f"{rank}.pt")


def test_two_learners_keep_one_model_and_get_their_own_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(learn_half_of_the_rows, (tmp_path,), nprocs=2)
    torch.testing.assert_close(
        *(torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)), rtol=0, atol=0
    )


def test_a_score_that_the_last_observation_hints_at_is_still_moved():
    stream, stage = Stream("end", length=20), new_stage()
    for _ in range(7):
        batch, earned = stream.draw()
        shown = batch.next_features.clone()
        shown[..., 2] = torch.where(batch.ended, batch.rewards / 5, shown[..., 2])
        noisy = shown + 0.25 * torch.randn(shown.shape)
        ends = {"terminated": batch.truncated, "truncated": batch.terminated}
        rewards = stage(replace(batch, next_features=noisy, **ends)).rewards
    assert relative_error(rewards, earned) < 0.1


def test_a_log_without_observations_is_fitted():
    actions = torch.randn(3000, 1, generator=torch.Generator().manual_seed(0))
    rewards, ended = actions[:, 0].roll(7), torch.arange(3000) == 2999
    assert fit_log(actions[:, :0], actions, rewards, ended).schedule.longest_lag == 7


def test_a_feature_of_last_steps_alone_suggests_no_delay():
    generator = torch.Generator().manual_seed(0)
    ended = (torch.arange(6000) % 150 == 149).tolist()
    cause, noise, mark = torch.randn(3, 6000, generator=generator)
    steps = steps_with((cause.roll(20) + 3 * noise).tolist(), ended)
    features = torch.stack([cause, (5 + mark) * steps.ended[0]], -1)[None]
    assert propose_band(features, steps.rewards, steps) == Band(20, 20, 1.0)
