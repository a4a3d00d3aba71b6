import numpy as np
import pytest
import torch

from hca_envs import make_task
from hca_rllib.analysis.exact import ReturnDistributions, Solution
from hca_rllib.analysis.table_episodes import TablePlayer
from hca_rllib.credit.effects import measure_effects
from hca_rllib.credit.information import measure_information
from hca_rllib.credit.recording import Recording, group_edges
from hca_rllib.credit.reward_lags import measure_reward_lags
from hca_rllib.errors import UserError


def recorded(name, knobs, episodes, first_action=0.5, scale=1.0):
    task = make_task(f"hca/{name}-v0", **knobs)
    policy = Solution(task).policy
    if task.num_actions == 2:
        policy[:] = first_action, 1 - first_action
    solution = Solution(task, policy)
    played = TablePlayer(task, 0).play(np.broadcast_to(policy, (episodes, *policy.shape)))
    live = played.live.numpy()
    recording = Recording.from_arrays(
        solution.observed(task.observations)[played.observations[live]],
        played.actions[live].numpy(),
        played.rewards[live].numpy() * scale,
        (live.cumsum(1) == live.sum(1, keepdims=True))[live],
        policy[0],
    )
    return recording, solution


def one_step(rewards_of, count=8000):
    rng = np.random.default_rng(0)
    observations, actions = rng.normal(size=(count, 3)), rng.integers(2, size=count)
    rewards = rewards_of(observations, actions, rng.normal(size=count))
    return Recording.from_arrays(observations, actions, rewards, np.ones(count), [0.5, 0.5])


@pytest.mark.parametrize(
    ("name", "knobs", "scale"),
    [
        ("AmbiguousBandit", {"noise": 0}, 1),
        ("AmbiguousBandit", {"noise": 0.5}, 1e-3),
        ("AmbiguousBandit", {"noise": 1.5}, 1e3),
        ("DelayedEffect", {"cued": True}, 1),
        ("DelayedEffect", {"length": 3, "noise": 2}, 1),
    ],
)
def test_estimates_match_the_exact_information_at_every_step(name, knobs, scale):
    recording, solution = recorded(name, knobs, 15_000, scale=scale)
    information = measure_information(recording)
    exact = ReturnDistributions(solution).information_by_step()
    by_step = information.by_step().values()
    assert [bits.value for bits in by_step] == pytest.approx(exact, abs=0.015)
    assert [bits.is_significant(len(exact)) for bits in by_step] == (exact > 1e-6).tolist()
    assert information.per_decision.value == pytest.approx(exact.mean(), abs=0.008)


def test_divergence_by_action_under_a_skewed_policy():
    recording, solution = recorded("AmbiguousBandit", {"noise": 0.5}, 15_000, first_action=0.8)
    exact = ReturnDistributions(solution).divergences()[0]
    assert exact[1] > 5 * exact[0]
    assert measure_information(recording).by_action()[0] == pytest.approx(exact, rel=0.1, abs=0.02)


def test_a_return_that_only_the_state_decides_says_nothing():
    recording = one_step(lambda x, actions, noise: 3 * x[:, 0] + noise)
    bits = measure_information(recording).per_decision
    assert bits.value < 0.001 and not bits.is_significant()
    assert measure_reward_lags(recording) == [None]


def test_an_action_that_changes_only_the_spread_is_seen():
    bits = measure_information(one_step(lambda x, a, noise: noise * (1 + 2 * a))).per_decision
    z = np.linspace(-20, 20, 4001)
    bells = np.array([np.exp(-((z / s) ** 2) / 2) / s for s in (1, 3)]) / np.sqrt(2 * np.pi)
    exact = np.trapezoid((bells * np.log2(bells / bells.mean(0))).mean(0), z)
    assert bits.value == pytest.approx(exact, abs=0.025)
    assert 0.005 < bits.interval[1] - bits.mean < 0.03


@pytest.mark.parametrize(
    ("name", "knobs", "lags"),
    [
        ("DelayedEffect", {"length": 40, "noise": 2, "cued": True}, [41] + [None] * 41),
        ("KeyToDoor", {"length": 10}, [9] + [0] * 7 + [1, None]),
        ("Combination", {"length": 6, "noise": 3, "decisions": 2}, [5, None, None, 2, None, None]),
        ("AmbiguousBandit", {"crossover": 0.5}, [None, None]),
    ],
)
def test_reward_lags(name, knobs, lags):
    assert measure_reward_lags(recorded(name, knobs, 4000)[0]) == lags


@pytest.mark.parametrize(
    ("name", "lag"), [("RandomDelay", 74.5), ("MidPayout", 41.5), ("MarkedPayout", 55.5)]
)
def test_a_reward_at_a_random_time_is_found_by_its_ending_size_or_mark(name, lag):
    first, *rest = measure_reward_lags(recorded(name, {}, 1000)[0])
    assert first == pytest.approx(lag, abs=1.5) and set(rest) == {None}


def test_a_small_late_gain_is_found_behind_a_large_cost():
    rng = np.random.default_rng(0)
    orders = rng.integers(2, size=(400, 30))
    rewards = rng.normal(size=orders.shape) - 2 * orders
    rewards[:, 12:] += 0.3 * orders[:, :-12]
    clock = np.arange(orders.size) % 30
    recording = Recording.from_arrays(
        clock, orders.ravel(), rewards.ravel(), clock == 29, [0.5, 0.5]
    )
    assert set(measure_reward_lags(recording)) == {0}
    assert measure_effects(recording).longest_delay == 12


def test_rare_actions_and_wild_rewards_raise_few_false_alarms():
    def alarm(seed, count=8000, chances=(0.9, 0.05, 0.05)):
        rng = np.random.default_rng(seed)
        observations = np.c_[rng.normal(size=count).cumsum() % 7, rng.random(count) < 0.02]
        rewards = [observations[:, 0] ** 2, rng.random(count) < 0.01, rng.standard_cauchy(count)]
        actions, ended = rng.choice(3, count, p=chances), rng.random(count) < 0.05
        recording = Recording.from_arrays(observations, actions, rewards[seed % 3], ended, chances)
        pooled = measure_effects(recording)
        return bool(
            set(measure_reward_lags(recording)) != {None} or pooled.immediate or pooled.late
        )

    assert sum(map(alarm, range(9))) <= 1


def test_long_episodes_are_grouped_and_their_last_reward_is_still_found():
    recording, _ = recorded("DelayedEffect", {"length": 1000, "noise": 2}, 100)
    first, *rest = measure_reward_lags(recording)
    assert first == pytest.approx(1001, abs=3) and rest == [None] * 63


@pytest.mark.parametrize("count", [1, 15, 16, 17, 63, 64, 65, 10_000])
def test_groups_cover_every_step_once(count):
    edges = group_edges(count, 64)
    assert edges[0] == 0 and edges[-1] == count and np.diff(edges).min() >= 1
    assert len(edges) - 1 == min(count, 64)


GOOD = {
    "observations": np.zeros(61),
    "actions": np.zeros(61, int),
    "rewards": np.arange(61.0),
    "ended": np.arange(61) % 3 == 2,
    "probabilities": [0.5, 0.5],
}


def test_an_unfinished_episode_is_left_out():
    recording = Recording.from_arrays(**GOOD)
    assert recording.steps.tolist() == [0, 1, 2] * 20
    torch.testing.assert_close(recording.returns(0.5)[:4], torch.tensor([1, 2, 2, 6.25]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": np.zeros(60)}, "need shape"),
        ({"rewards": np.full(61, np.nan)}, "NaN"),
        ({"actions": np.full(61, 2)}, "from 0 to 1"),
        ({"actions": np.full(61, 0.5)}, "from 0 to 1"),
        ({"probabilities": [0, 1]}, "probability above 0"),
        ({"probabilities": [1, 1]}, "sum to 1"),
        ({"ended": np.arange(61) == 60}, "too small to tell"),
    ],
)
def test_bad_recordings_are_refused(change, message):
    with pytest.raises(UserError, match=message):
        Recording.from_arrays(**GOOD | change)
