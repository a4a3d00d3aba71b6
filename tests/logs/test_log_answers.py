import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from benchmarks.logs.generate import Case, generate
from hca_rllib.analysis.plots.diagnosis import draw
from hca_rllib.cli.main import app
from hca_rllib.credit.effects import measure_effects
from hca_rllib.credit.effects.shapes import quantiles
from hca_rllib.credit.recording import Recording, independent_groups
from hca_rllib.errors import UserError
from hca_rllib.redistribution.offline import find_schedule
from hca_rllib.tools.diagnose.api import diagnose
from hca_rllib.tools.diagnose.findings import describe


def hca(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def effects_of(rewards_of, episodes=200, length=40):
    """Actions and contexts are ±1, so an effect's size is its coefficient."""
    rng = np.random.default_rng(0)
    contexts, actions = rng.choice([-1.0, 1.0], (2, episodes, length))
    rewards = rewards_of(contexts, actions) + rng.normal(size=actions.shape)
    ended = np.arange(actions.size) % length == length - 1
    arrays = contexts.ravel(), actions.ravel() > 0, rewards.ravel(), ended
    return measure_effects(Recording.from_arrays(*arrays, [0.5, 0.5]))


def late(values, lag):
    return np.pad(values, ((0, 0), (lag, 0)))[:, :-lag]


def test_sizes_and_delay_of_an_effect_whose_sign_follows_the_context():
    effects = effects_of(lambda x, a: 100 - 0.5 * a + 1.5 * late(x * a, 12))
    assert effects.immediate == pytest.approx((0.5, 0.47, 0.53), abs=0.06)
    size = 1.5 * (28 / 40) ** 0.5  # the last 12 steps are never paid
    assert effects.late.value == pytest.approx(size, rel=0.08)
    assert effects.late_share.value == pytest.approx(size / (size + 0.5), abs=0.04)
    assert effects.delay_quantiles == [(12, 12, 12)] * 3 and effects.final_share is None


def test_effects_of_opposite_sign_at_two_lags_do_not_cancel():
    effects = effects_of(lambda x, a: late(a, 2) - 3 * late(a, 20))
    assert [delay.value for delay in effects.delay_quantiles] == [2, 20, 20]
    assert effects.immediate is None


def test_a_reward_held_to_the_end_is_as_late_as_the_end_is_far():
    effects = effects_of(lambda x, a: (np.arange(10) == 9) * a[:, 2:3], 1000, 10)
    assert effects.delay_quantiles[1].value == 7 and effects.final_share.value == 1


def test_quantiles_are_whole_lags():
    masses, edges = torch.tensor([0.0, 1, 0, 1]), torch.tensor([1, 2, 3, 10, 20])
    assert quantiles(masses, edges, torch.tensor([0.1, 0.5, 0.73, 1])).tolist() == [2, 2, 14, 19]


def test_groups_keep_short_episodes_whole_and_cut_long_ones():
    short = independent_groups(torch.arange(7000) % 7 == 6)
    assert len(short) == 100 and all(rows[0] % 7 == 0 for rows in short)
    assert len(independent_groups(torch.arange(7000) == 6999)) >= 98


@pytest.mark.parametrize(
    "case",
    [Case(policy="rule", length=30), Case(policy="smooth", continuous=True, length=500)],
    ids=["a rule", "a dose"],
)
def test_what_steers_the_policy_and_also_pays_is_no_effect(case):
    result = diagnose(generate(replace(case, payoff="nothing", delay="3"), 5000, 0)[0])
    assert not result["effect_found"] and result["credit"] is None and draw(result) is None
    assert "Cannot tell" in describe(result)[1] and "leaves out" in describe(result)[-1]


def test_logged_probabilities_undo_a_hidden_cause():
    log = generate(Case("nothing", "3", "hidden", length=10), 2000, 0)[0]
    assert diagnose(log, drop="probability")["effect_found"]
    assert not diagnose(log)["effect_found"]


def test_a_policy_without_randomness_tells_nothing():
    log = generate(Case(length=10), 3000, 0)[0]
    result = diagnose(log.assign(action=log["segment"]))
    assert not result["effect_found"] and "hardly varies" in describe(result)[1]


def test_both_commands_on_a_shuffled_file(tmp_path):
    log, truth, _ = generate(Case(delay="3", length=30), 6000, 0)
    path, out = tmp_path / "log.csv", tmp_path / "earned.csv"
    log = log.assign(truth=truth).sample(frac=1, random_state=0)
    log.to_csv(path, index=False)
    flags = path, "--drop", "truth", "--json", "--out", tmp_path / "picture.svg"
    result = json.loads(hca("diagnose", *flags))
    assert result["delay_quantiles"] == [3, 3, 3] and result["credit"] == "gated"
    assert [axes.has_data() for axes in draw(result).axes] == [True, True]

    result, rows = json.loads(hca("explain", *flags, "--csv", out)), pd.read_csv(out)
    assert rows.drop(columns="earned").equals(pd.read_csv(path))
    assert rows["earned"].corr(rows["truth"]) > 0.9
    assert next(iter(result["features"])) == "segment" and result["delay"]["lag_quantiles"][1] == 3
    for mean in result["by_action"]:
        taken = rows[rows["action"] == mean["action"]]
        assert mean["earned"] == pytest.approx(taken["earned"].mean(), abs=1e-4)
        assert mean["low"] < taken["truth"].mean() < mean["high"] < mean["low"] + 0.5
    with pytest.raises(UserError, match="overwrite the log"):
        hca("explain", path, "--csv", path)


def test_rewards_that_drift_are_not_taken_for_late_ones():
    rng = np.random.default_rng(0)
    features = torch.tensor(rng.normal(size=(20_000, 12))).float()
    rewards = torch.tensor(rng.normal(size=20_000) + 2 * np.sin(np.arange(20_000) / 300)).float()
    ended = torch.arange(20_000) == 19_999
    assert find_schedule(features, rewards, ended) is None
    schedule = find_schedule(features, rewards + features[:, 0].roll(40), ended)
    assert schedule.lag_shares()[40] > 0.9
