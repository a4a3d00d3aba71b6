import json

import numpy as np
import pytest
from typer.testing import CliRunner

from hca_rllib.analysis.plots.explanation import pooled
from hca_rllib.cli.main import app
from hca_rllib.errors import UserError
from hca_rllib.tools.explain.episodes import Episode


def episodes_of(hca, run, *words):
    episodes = json.loads(hca("explain", run.path, "--json", *words))["episodes"]
    return [{key: np.array(value) for key, value in one.items()} for one in episodes]


def test_the_treasure_goes_to_the_key_and_the_door_and_not_to_the_apples(train, hca, tmp_path):
    run, _ = train("hca/KeyToDoor-v0", 60_000, credit="gated")
    paid = [one for one in episodes_of(hca, run, "--episodes", 5) if one["rewards"][-1]]
    assert len(paid) >= 3
    for episode in paid:
        key, *apples, door, _ = episode["credit"][:, -1]
        assert min(key, door) > 3 * np.abs(apples).max()
        assert key > 100 * episode["gae_credit"][0, -1]
        assert sorted(episode["links"].tolist()) == [[0, 52], [51, 52]]
    printed = hca("explain", run.path, "--episodes", 1, "--out", tmp_path / "map.png")
    assert "to action 0 at step 0" in printed
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_gaes_map_is_the_discounted_reward_within_one_episode(train, hca):
    lengths = {"short": 1, "long": 70}
    run, _ = train("policy_envs:ShortOrLong-v0", env_config=lengths, gamma=0.9, lambda_=0.8)
    episodes = episodes_of(hca, run, "--episodes", 8)
    assert {len(one["rewards"]) for one in episodes} == {1, 70}
    for episode in episodes:
        steps = np.arange(len(episode["rewards"]))
        expected = np.triu(0.72 ** (steps - steps[:, None]))
        np.testing.assert_allclose(episode["gae_credit"], expected, rtol=1e-4)
        assert not episode["cut"]
    cut = episodes_of(hca, run, "--episodes", 8, "--max-steps", 66)
    assert {(len(one["rewards"]), bool(one["cut"])) for one in cut} == {(1, False), (66, True)}


@pytest.mark.parametrize("credit", ["state", "return"])
def test_trained_hindsight_credits_the_one_action_that_matters(train, hca, credit):
    run, _ = train("hca/DelayedEffect-v0", 8000, credit=credit, lr=0)
    for episode in episodes_of(hca, run):
        first, *later = episode["credit"][:-1, -1] / episode["rewards"][-1]
        assert first > 0.5 > np.abs(later).max()


@pytest.mark.parametrize(
    ("kind", "credit"), [("nested", "gated"), ("box", "return"), ("plain", "state")]
)
def test_every_kind_of_agent_is_explained(train_random, hca, tmp_path, kind, credit):
    run, _ = train_random(kind, credit=credit, recurrent=True)
    words = "--episodes", 1, "--max-steps", 8, "--out", tmp_path / "map.svg"
    (episode,) = episodes_of(hca, run, *words)
    # These envs pay the first number of the action that they got.
    assert episode["actions"].reshape(6, -1)[:, 0] == pytest.approx(episode["rewards"])
    assert not np.tril(episode["credit"], -1).any()
    assert "paid" in (tmp_path / "map.svg").read_text()


def test_maps_that_would_fill_the_memory_are_refused(train, hca):
    run, _ = train("hca/DelayedEffect-v0", env_config={"length": 1598}, rollout_fragment_length=4)
    with pytest.raises(UserError, match=r"51,200,000 cells.*Lower --episodes"):
        hca("explain", run.path, "--episodes", 20, "--max-steps", 4000)


def test_a_link_must_stand_out_from_gae_and_from_the_other_pairs():
    gae = np.triu(np.ones((30, 30)))
    credit = 1.4 * gae
    assert Episode(None, None, credit, gae, False).links == []
    credit[2, 9], credit[0, 29], credit[5, 5] = 3, -4, 50
    assert Episode(None, None, credit, gae, False).links == [(0, 29), (2, 9)]


def test_a_shrunken_map_keeps_lone_links():
    cells = np.full((5, 5), 0.1)
    cells[0, 4], cells[3, 2] = 7, -9
    assert pooled(cells, 2).tolist() == [[0.1, 0.1, 7], [0.1, -9, 0.1], [0.1, 0.1, 0.1]]


@pytest.mark.parametrize(
    ("words", "message"),
    [("--max-steps 4001", "4000"), ("--out map.jpg", ".png or .svg"), ("--out .", "is a folder")],
)
def test_refusals(words, message):
    result = CliRunner().invoke(app, f"explain run {words}", env={"COLUMNS": "200"})
    assert result.exit_code == 2
    assert message in result.output


def test_a_run_that_redistributes_shows_its_delay_and_what_steps_earned(train, hca, tmp_path):
    run, _ = train(
        "hca/Ads-v0",
        4000,
        redistribute=True,
        env_config={"shortest_delay": 20, "longest_delay": 20},
    )
    result = json.loads(hca("explain", run.path, "--json", "--out", tmp_path / "run.svg"))
    assert result["delay"]["lag_quantiles"][1] == 20
    for episode in result["episodes"]:
        assert np.std(episode["earned"]) < 0.7 * np.std(episode["rewards"])
    assert "When late rewards are paid" in (tmp_path / "run.svg").read_text()
