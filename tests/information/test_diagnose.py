import json

import gymnasium
import pytest
import torch
from typer.testing import CliRunner

from hca_rllib.analysis.plots.diagnosis import draw
from hca_rllib.cli.main import app
from hca_rllib.errors import UserError
from hca_rllib.experiments.checkpoints import save_checkpoint
from hca_rllib.experiments.files import write_json
from hca_rllib.experiments.run_folder import SPACES_FILE, create_run
from hca_rllib.networks.agent import Agent
from hca_rllib.sampling.envs import make_vector_env, probe_env
from hca_rllib.sampling.space_json import spaces_to_json
from hca_rllib.settings import EnvSettings
from hca_rllib.tools.diagnose import collect
from hca_rllib.tools.diagnose.diagnosis import diagnose_env as diagnose
from hca_rllib.tools.diagnose.findings import describe

BANDIT = "hca/AmbiguousBandit-v0"


@pytest.fixture
def uniform_only(monkeypatch):
    monkeypatch.setattr(collect, "_RANDOM_POLICIES", 0)


def hca_diagnose(*arguments):
    return CliRunner().invoke(app, ["diagnose", *map(str, arguments)], catch_exceptions=False)


def test_json_for_a_uniform_policy(tmp_path, monkeypatch):
    monkeypatch.setattr(collect, "_RANDOM_POLICIES", 1)
    picture = tmp_path / "new folder" / "bandit.png"
    flags = "--set", "env_config.noise=0", "--steps", "2e4", "--json", "--out", picture
    result = json.loads(hca_diagnose(BANDIT, *flags).stdout)
    low, high = result["information_interval"]
    assert result["information_bits"] == pytest.approx(0.5310 / 2, abs=0.015)
    assert low < result["information_bits"] < high < low + 0.03
    assert result["by_step"][0]["divergence_bits"] == pytest.approx([0.531] * 2, abs=0.04)
    assert [group["reward_lag"] for group in result["by_step"]] == [1, None]
    assert result["epsilon_bits"] == max(result["initial_policies"].values())
    assert list(result["initial_policies"]) == ["uniform", "random 1"]
    assert result["credit"] == "gated" and result["delay_quantiles"] == [1, 1, 1]
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_initial_policies_are_the_uniform_one_and_others_that_differ_from_it():
    env = EnvSettings(env=BANDIT)
    envs = make_vector_env(env, 16)
    uniform, *others = (
        collect.record(envs, agent, 320, 0)[0].policy.softmax(-1)
        for _, agent in collect.initial_policies(envs, 0)
    )
    assert (uniform == 0.5).all()
    assert [policy.max() > 0.7 for policy in others] == [True] * 3


def test_a_trained_policy_plays_the_env_of_its_run(tmp_path, uniform_only):
    config = {"env": BANDIT, "env_config": {"noise": 0, "crossover": 0}, "seed": 0, "steps": 1}
    run = create_run(tmp_path / "run", config)
    write_json(run.path / SPACES_FILE, spaces_to_json(probe_env(run.env_settings)))
    agent = Agent(probe_env(run.env_settings).spec, run.settings)
    with torch.no_grad():
        agent.actor.output.weight.zero_()
        agent.actor.output.bias.copy_(torch.tensor([0.9, 0.1]).log())
    tensors = {f"agent.{key}": value.clone() for key, value in agent.state_dict().items()}
    save_checkpoint(run.checkpoint_folder, tensors, 1)
    flags = "--policy", run.path, "--steps", 20_000, "--json", "--out", tmp_path / "d.png"
    result = json.loads(hca_diagnose(BANDIT, *flags).stdout)
    assert result["by_step"][0]["information_bits"] == pytest.approx(0.469, abs=0.03)  # H(0.9)
    assert result["epsilon_bits"] == pytest.approx(0.5, abs=0.01)
    with pytest.raises(UserError, match="The policy was trained on"):
        hca_diagnose("CartPole-v1", *flags)


@pytest.mark.parametrize("name", ["DelayedEffect", "ContinuousDelayedEffect"])
def test_a_late_reward_in_noise_is_placed(name, uniform_only):
    env = EnvSettings(env=f"hca/{name}-v0", env_config={"length": 30, "noise": 4})
    result = diagnose(env, 20_000)
    text = " ".join(describe(result))
    assert "an effect at step 0." in text and "31 steps later" in text
    assert result["credit"] == "gated" and "Train with the defaults" in text
    assert all(axes.has_data() for axes in draw(result).axes)


def test_where_nothing_is_found_it_says_that_the_sample_may_be_too_small(uniform_only):
    result = diagnose(EnvSettings(env=BANDIT, env_config={"crossover": 0.5}), 4000)
    assert result["information_bits"] < 0.001 and result["credit"] is None
    assert "too small to tell" in describe(result)[1]
    assert result["delay_quantiles"] is None and draw(result) is None


class Endless(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(100)
    action_space = gymnasium.spaces.MultiDiscrete([2, 3])

    def __init__(self, config):
        pass

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return int(action[1]), 0.0, False, False, {}


def test_an_endless_env_without_rewards(uniform_only):
    result = diagnose(EnvSettings(env=Endless), 6400)
    assert result["information_bits"] < 0.001
    text = " ".join(describe(result))
    assert "pieces of 20 steps" in text and "Every reward was the same" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["CartPol-v1"], "CartPole"),
        ([BANDIT, "--steps", "10"], "too small to tell"),
        ([BANDIT, "--steps", "1e9"], "at most 5,000,000"),
        ([BANDIT, "--steps", "many"], "steps"),
        ([BANDIT, "--set", "gama=0.9"], "nearest valid key is 'gamma'"),
        ([BANDIT, "--out", "notes.txt"], "must end in .png"),
    ],
)
def test_bad_input_gets_a_message(arguments, message):
    with pytest.raises(UserError, match=message):
        hca_diagnose(*arguments)
