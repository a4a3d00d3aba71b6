import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

import hca_envs
from hca_envs.tables import END
from hca_rllib.analysis.exact import Solution, observation_ids

ADS = "hca/Ads-v0"
CONTINUOUS = "hca/ContinuousDelayedEffect-v0"
WITHOUT_TABLES = CONTINUOUS, ADS, "hca/Generated-v0"
VARIANTS = [(task_id, {}) for task_id in hca_envs.TASKS if task_id not in WITHOUT_TABLES] + [
    ("hca/Shortcut-v0", {"length": 9, "absorb": 0}),
    ("hca/DelayedEffect-v0", {"length": 3, "noise": 2, "cued": True, "hidden": True}),
    ("hca/AmbiguousBandit-v0", {"hidden": True, "crossover": 0.8}),
    ("hca/NearOrFar-v0", {"near": 1.3, "far": 1, "aliased": False, "noise": 1}),
    ("hca/GoalGrid-v0", {"size": 3, "length": 6, "reward": "offset"}),
    ("hca/GoalGrid-v0", {"size": 3, "length": 6, "reward": "distance"}),
    *[
        (f"hca/{name}-v0", {"length": 4})
        for name in ("KeyToDoor", "RandomDelay", "MidPayout", "MarkedPayout", "Combination")
    ],
]


def play(task_id, knobs, act, episodes=2000):
    """The first episode of each of many envs: rewards, observations, lengths and successes."""
    envs = gymnasium.make_vec(task_id, episodes, **knobs)
    observation, _ = envs.reset(seed=0)
    live, successes = np.ones(episodes, bool), np.zeros(episodes, bool)
    rewards, observations, lengths = [], [], np.zeros(episodes, int)
    while live.any():
        observations.append(observation)
        observation, reward, ended, _, info = envs.step(act(observation))
        rewards.append(reward * live)
        lengths += live
        if ended.any():
            successes |= live & info["final_info"]["is_success"]
        live &= ~ended
    return np.array(rewards).T, np.stack(observations, 1), lengths, successes


def follow_cue(observations):
    return observations[:, 1].astype(int)


def best_actions(task):
    """Value iteration on hidden states, then for each observation the action of least regret."""
    values, previous = np.zeros(task.num_states + 1), None
    while not np.array_equal(values, previous):
        q = (task.probabilities * (task.rewards + values[task.successors])).sum(-1)
        previous, values = values, np.append(q.max(1), 0)
    ids = observation_ids(task)
    totals = np.zeros((ids.max() + 1, task.num_actions))
    np.add.at(totals, ids, q)
    starts = task.start_probabilities
    return totals.argmax(1), starts @ values[: len(starts)]


def test_ads_pays_its_optimum_to_the_best_policy_and_only_within_its_delays():
    def bid_where_worth_it(observations):
        return 2 * (5 * observations[:, :4] @ [0.02, 0.05, 0.2, 0.35] > observations[:, 4])

    rewards, _, _, successes = play(ADS, {}, bid_where_worth_it)
    optimum = hca_envs.make_task(ADS).optimal_return
    assert optimum == pytest.approx(42 * (0 + 0.05**2 / 2 / 0.6 + 0.5 + 1.25))
    assert rewards.sum(1).mean() == pytest.approx(optimum, abs=2)
    assert successes.all()

    def bid_once(observations):
        return 2 * (observations[:, 5] == 0)

    rewards = play(ADS, {"organic": 0, "shortest_delay": 3, "longest_delay": 5}, bid_once)[0]
    assert np.flatnonzero(rewards.any(0)).tolist() == [0, 3, 4, 5]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task_id", hca_envs.TASKS)
def test_passes_the_env_checker_and_describes_itself(task_id):
    check_env(gymnasium.make(task_id).unwrapped)
    assert 20 < len(hca_envs.describe(task_id)) < 100


@pytest.mark.parametrize(("task_id", "knobs"), VARIANTS)
def test_observations_suffice_for_the_stated_optimum_and_for_certain_success(task_id, knobs):
    task = hca_envs.make_task(task_id, **knobs)
    actions, best = best_actions(task)
    solution = Solution(task, np.eye(task.num_actions)[actions])
    succeeding = (task.probabilities * task.successes * (task.successors == END)).sum(-1)
    assert best == pytest.approx(task.optimal_return)
    assert solution.expected_return == pytest.approx(task.optimal_return)
    assert solution.visits @ (solution.state_policy * succeeding).sum(1) == pytest.approx(1)


@pytest.mark.parametrize(("task_id", "knobs"), VARIANTS)
def test_sampled_episodes_agree_with_the_tables(task_id, knobs):
    task, rng = hca_envs.make_task(task_id, **knobs), np.random.default_rng(0)
    rewards, observations, lengths, _ = play(
        task_id, knobs, lambda batch: rng.integers(task.num_actions, size=len(batch))
    )
    solution = Solution(task)
    for sample, exact in (
        (rewards.sum(1), solution.expected_return),
        (lengths, solution.visits.sum()),
    ):
        assert sample.mean() == pytest.approx(exact, abs=4 * sample.std() / 2000**0.5 + 1e-9)
    assert observations.dtype == np.float32
    assert observations.min() >= 0 and observations.max() <= 1


@pytest.mark.parametrize(
    ("name", "chance"),
    [("Shortcut", 0.5), ("AmbiguousBandit", 0.5), ("Combination", 1 / 8), ("MidPayout", 0.5)],
)
def test_success_is_about_the_decisions_and_not_the_noise(name, chance):
    rng = np.random.default_rng(0)
    *_, successes = play(f"hca/{name}-v0", {}, lambda batch: rng.integers(2, size=len(batch)))
    assert successes.mean() == pytest.approx(chance, abs=0.035)


@pytest.mark.parametrize("hidden", [False, True])
def test_delayed_effect_shows_the_choice_on_the_last_step_at_most(hidden):
    knobs = {"length": 3, "noise": 2, "hidden": hidden}
    good, good_seen, *_ = play("hca/DelayedEffect-v0", knobs, lambda x: np.zeros(len(x), int))
    bad, bad_seen, *_ = play("hca/DelayedEffect-v0", knobs, lambda x: np.ones(len(x), int))
    assert (good_seen != bad_seen).any((0, 2)).tolist() == [False] * 4 + [not hidden]
    assert good.std(0) == pytest.approx([0, 2, 2, 2, 0], abs=0.1)
    assert (good[:, -1] == 1).all() and (bad[:, -1] == -1).all()


def test_random_delay_pays_on_a_uniformly_drawn_last_step():
    rewards, _, lengths, _ = play("hca/RandomDelay-v0", {"length": 8}, follow_cue)
    assert np.bincount(lengths) / 2000 == pytest.approx([0] * 5 + [0.25] * 4, abs=0.03)
    assert (rewards[np.arange(2000), lengths - 1] == 1).all()


def test_mid_payout_differs_from_noise_in_size_alone():
    rewards, observations, *_ = play("hca/MidPayout-v0", {}, follow_cue)
    assert set(rewards[:, 1:].ravel()) == {-3, 1, 3}
    assert ((rewards == 1).sum(1) == 1).all()
    assert set((rewards == 1).argmax(1)) == set(range(30, 54))
    assert (observations[:, 1:] == observations[0, 1:]).all()


def test_marked_payout_is_flagged_once_and_is_as_noisy_as_any_step():
    rewards, observations, *_ = play("hca/MarkedPayout-v0", {}, follow_cue)
    marked = observations[..., 3] == 1
    assert (marked.sum(1) == 1).all()
    assert [rewards[marked].mean(), rewards[marked].std()] == pytest.approx([1, 1], abs=0.07)
    assert [rewards[~marked].mean(), rewards[~marked].std()] == pytest.approx([0, 1], abs=0.02)


def test_delayed_cost_never_pays():
    rewards, _, _, successes = play(
        "hca/DelayedCost-v0", {"noise": 0}, lambda x: np.zeros(len(x), int)
    )
    assert (rewards.sum(1) == np.where(successes, 0, -2)).all() and rewards.max() == 0


def test_the_continuous_payout_falls_with_the_miss():
    rewards, observations, lengths, successes = play(
        CONTINUOUS, {"length": 3}, lambda x: np.zeros((len(x), 1))
    )
    miss = np.abs(observations[:, 0, 1])
    assert rewards[:, -1] == pytest.approx(1 - 2 * miss, abs=1e-6)
    assert (successes == (miss <= 0.25)).all() and (lengths == 5).all()
    assert rewards[:, :-1].std(0) == pytest.approx([0, 1, 1, 1], abs=0.06)
    assert (observations[:, 1:] == observations[0, 1:]).all()
    aimed, *_ = play(CONTINUOUS, {"length": 3}, lambda x: x[:, 1:2])
    assert aimed[:, -1] == pytest.approx(hca_envs.make_task(CONTINUOUS).optimal_return)


@pytest.mark.parametrize("task_id", hca_envs.TASKS)
def test_a_vector_env_of_one_is_the_single_env_with_same_step_resets(task_id):
    single, vector = gymnasium.make(task_id), gymnasium.make_vec(task_id, 1)
    assert vector.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
    assert (single.reset(seed=3)[0] == vector.reset(seed=3)[0][0]).all()
    single.action_space.seed(0)
    for _ in range(220):
        action = single.action_space.sample()
        observation, reward, ended, _, info = single.step(action)
        observations, rewards, ends, _, infos = vector.step(np.array([action]))
        assert (reward, ended) == (rewards[0], ends[0])
        if ended:
            assert (infos["final_obs"][0] == observation).all()
            assert infos["final_info"]["is_success"][0] == info["is_success"]
            observation, _ = single.reset()
        assert (observation == observations[0]).all()


def test_tables_grow_in_step_with_the_length():
    task = hca_envs.make_task("hca/DelayedEffect-v0", length=1e4)
    assert task.successors.shape == (20_003, 2, 1)
    assert Solution(task).expected_return == pytest.approx(0)


@pytest.mark.parametrize(
    ("name", "knobs", "message"),
    [
        ("DelayedEffect", {"lenght": 3}, "no knob 'lenght'. Its knobs are length, noise"),
        ("DelayedEffect", {"length": 2.5}, "length must be a whole number from 1 to 20,000"),
        ("DelayedEffect", {"length": 1e9}, "length must be"),
        ("DelayedEffect", {"length": [3]}, "length must be"),
        ("DelayedEffect", {"noise": float("nan")}, "noise must be a number"),
        ("DelayedEffect", {"cued": "no"}, "cued must be true or false"),
        ("AmbiguousBandit", {"crossover": 2}, "from 0 to 1"),
        ("GoalGrid", {"reward": "dense"}, "one of sparse, offset, distance"),
        ("GoalGrid", {"size": 9}, "needs a length of at least 16"),
        ("GoalGrid", {"size": 50, "length": 9999}, "at most 250,000"),
        ("Shortcut", {"length": 5000}, "at most 1,000"),
        ("Combination", {"decisions": 60}, "need a length above 60"),
    ],
)
def test_bad_knobs_are_refused(name, knobs, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make(f"hca/{name}-v0", **knobs)


@pytest.mark.parametrize(
    ("task_id", "actions"),
    [
        *[("hca/Shortcut-v0", bad) for bad in ([0, -1], [0, 2], [0.5, 0], [0])],
        *[(CONTINUOUS, bad) for bad in ([[0], [1.5]], [[0], [np.nan]], [0, 0])],
    ],
)
def test_invalid_actions_are_refused(task_id, actions):
    envs = gymnasium.make_vec(task_id, 2)
    envs.reset(seed=0)
    with pytest.raises(ValueError, match=r"[Aa]ctions"):
        envs.step(actions)
