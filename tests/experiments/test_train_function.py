"""`hca_rllib.train`, and what it shares with the command: evaluation, stopping and the record."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray import tune
from ray.rllib.callbacks.callbacks import RLlibCallback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hca_rllib
from hca_rllib import load_policy, open_run
from hca_rllib.errors import UserError
from hca_rllib.experiments import recorder
from hca_rllib.experiments.checkpoints import saved_steps
from hca_rllib.launching.python_api import _with_search_sections
from hca_rllib.terminal import signals

BATCH = 128


class Lever(gym.Env):
    """Two steps, and action 1 pays `pay`. `on_step` is given the count of this copy's steps."""

    observation_space = gym.spaces.Box(0, 2, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1.0, length=2, on_step=None):
        self.pay, self.length, self.on_step, self.steps = pay, length, on_step, 0

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age, self.steps = self.age + 1, self.steps + 1
        pay = self.on_step(self.steps) if self.on_step else self.pay
        obs = np.float32([self.age % 2])
        return obs, pay * float(action), self.age == self.length, False, {"age": self.age}


def train(env=Lever, batches=2, **settings):
    small = {"credit": "gae", "rollout_fragment_length": 16, "fcnet_hiddens": [8], "lr": 0.03}
    small |= {"num_envs_per_env_runner": 8, "steps": batches * BATCH, "out": "run", "quiet": True}
    return hca_rllib.train(env, **small | settings)


def files_of(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("[!.]*") if file.is_file()}


@pytest.fixture(autouse=True)
def in_a_folder(folder):
    pass


def test_it_learns_what_the_command_learns(hca):
    run = hca_rllib.train("CartPole-v1", steps=1024, gamma=0.9)
    assert (run.name, run.status) == ("CartPole-v1,gamma=0.9", "finished")
    hca("train", "CartPole-v1", "--steps", 1024, "--set", "gamma=0.9", "--out", "command")
    theirs = open_run("command").checkpoint().tensors
    torch.testing.assert_close(run.checkpoint().tensors, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("env", [Lever, lambda: Lever(pay=2), Lever(pay=2)])
def test_any_form_of_env_trains_resumes_and_loads(env):
    train(env)
    run = train(env, batches=12)
    assert [row["env_steps"] for row in run.progress()] == [BATCH * n for n in range(1, 13)]
    assert load_policy(run).act(np.zeros(1, np.float32), greedy=True) == 1


def test_the_commands_open_a_run_of_a_class(hca):
    train(env_config={"pay": 3})
    assert json.loads(hca("eval", "run", "--greedy", "--json")[1])["mean_return"] == 6
    assert hca("report", "run")[0] == 0


def test_evaluation_plays_its_own_env_and_leaves_training_alone():
    asked = {"eval_every": 300, "eval_greedy": True, "eval_env": {"env_config": {"length": 5}}}
    run = train(batches=6, env_config={"pay": 2}, **asked)
    played = {
        row["env_steps"]: row["eval/return"] for row in run.progress() if "eval/return" in row
    }
    assert played == {384: 10, 640: 10, 768: 10}
    assert {"eval/return", "info/age"} <= set(EventAccumulator("run").Reload().Tags()["scalars"])
    assert run.checkpoint("best").mean_return == 10
    plain = train(batches=6, env_config={"pay": 2}, out="plain").checkpoint().tensors
    torch.testing.assert_close(run.checkpoint().tensors, plain, rtol=0, atol=0)


def test_it_stops_at_a_score_and_goes_on_only_to_another():
    rows = train(batches=100, stop_at=1.8).progress()
    assert rows[-1]["return"] >= 1.8 > max(row["return"] for row in rows[:-1])
    assert train(batches=200, stop_at=1.8).progress() == rows
    assert len(train(batches=100, stop_at={"return": 1.97}).progress()) > len(rows)


def test_callbacks_see_each_batch_add_scalars_and_stop_the_run():
    class Counts(RLlibCallback):
        def on_algorithm_init(self, *, algorithm, **_):
            self.actions = algorithm.get_module().action_space

    def after_batch(algorithm, result):
        result["hca"]["twice"] = 2 * result["timesteps_total"]
        result["done"] = result["timesteps_total"] == 3 * BATCH

    run = train(batches=9, callbacks=[after_batch, counts := Counts()])
    assert [row["twice"] for row in run.progress()] == [256, 512, 768]
    assert (run.status, counts.actions) == ("finished", Lever.action_space)


def test_another_estimator_starts_from_an_earlier_policy():
    first = train(batches=12)
    second = train(batches=1, credit="state", init_from=first, out="second")
    assert first.progress()[0]["return"] < 1.3 < 1.8 < second.progress()[0]["return"]
    with pytest.raises(UserError, match=r"networks must be those of .*fcnet_hiddens=\[8\]"):
        train(fcnet_hiddens=[4], init_from="run", out="third")
    assert not Path("third").exists()


def test_the_best_policy_is_kept_whenever_it_came():
    def pay(steps):  # the good action turns bad, long before the only save
        return 1 if steps <= 4 * 16 else -1

    run = train(batches=30, env_config={"on_step": pay}, lr=0.01)
    assert run.checkpoint("best").mean_return == max(row["return"] for row in run.progress())
    acts = [
        load_policy(run, which).act(np.zeros(1, np.float32), True) for which in ("best", "latest")
    ]
    assert acts == [1, 0]


def test_weights_that_diverge_stop_the_run_and_are_not_saved():
    with pytest.raises(UserError, match=r"diverged.*lr"):
        train(batches=9, lr=[[0, 0.01], [256, 0.01], [257, 1e30]], checkpoint_every_s=0)
    run = open_run("run")
    assert (run.status, run.checkpoint().env_steps) == ("failed", 384)
    assert all(tensor.isfinite().all() for tensor in load_policy(run).agent.parameters())


def test_an_env_that_never_ends_is_scored_by_its_reward_per_step(hca):
    run = train(batches=20, env_config={"length": 0, "pay": 3})
    assert "return" not in run.progress()[-1] and 2.7 < run.progress()[-1]["reward_per_step"] <= 3
    assert "final reward_per_step" in hca("report", "run")[1]


def test_a_hanging_env_is_saved_and_sigterm_ends_it(monkeypatch, caplog):
    monkeypatch.setattr(recorder, "SHORTEST_STALL_S", 0.2)
    monkeypatch.setattr(signals, "GRACE_S", 0.01)

    def hang(steps):
        while steps > 40 and "has waited" not in caplog.text:
            time.sleep(0.01)
        if steps > 40:
            assert saved_steps(Path("run/checkpoints")) == 2 * BATCH
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(300)
        return 1

    with pytest.raises(SystemExit, match="143"):
        train(batches=9, env_config={"on_step": hang})
    assert (open_run("run").status, open_run("run").checkpoint().env_steps) == ("interrupted", 256)


def test_fewer_steps_leave_the_record_as_it_is(caplog):
    train(batches=3)
    before = files_of("run")
    assert train(batches=1).config["steps"] == 3 * BATCH
    assert files_of("run") == before and "more than the 128 asked for" in caplog.text


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("float(action)", "-float(action)"), r"code \(my_envs\) has changed.*allow_env_change"),
        (("Discrete(2)", "Discrete(3)"), r"actions Discrete\(2\), but the env now has"),
        (('"""Four steps', '# A comment.\n    """Four steps'), None),
    ],
)
@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_an_edited_env_is_noticed(folder, monkeypatch, edit, message):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "my_envs", raising=False)
    train("my_envs:Coin")
    before, source = files_of("run"), folder / "my_envs.py"
    source.write_text(source.read_text().replace(*edit))
    del sys.modules["my_envs"]
    try:
        if message:
            with pytest.raises(UserError, match=message):
                train("my_envs:Coin")
            assert files_of("run") == before
        if "Discrete(2)" not in edit:
            run = train("my_envs:Coin", batches=3, allow_env_change=bool(message))
            assert run.env_changed_at == ([256] if message else [])
    finally:
        del sys.modules["my_envs"]


def test_an_emptied_curve_is_refused_and_a_deleted_one_starts_anew():
    curve = train().path / "progress.jsonl"
    curve.write_text("")
    with pytest.raises(UserError, match="is empty"):
        train(batches=3)
    assert open_run("run").status == "finished"
    curve.unlink()
    assert [row["env_steps"] for row in train(batches=3).progress()] == [384]


def test_settings_without_effect_are_said(caplog):
    train(batches=1, hindsight_lr=0.5, eval_greedy=True)
    assert "hindsight_lr has no effect: gae does not use it" in caplog.text
    assert "eval_greedy has no effect without eval_every" in caplog.text


def test_tune_s_spaces_become_the_sections_of_a_file():
    given = {"lr": tune.loguniform(1e-4, 1e-2), "credit": tune.grid_search(["gae", "gated"])}
    given |= {"env_config": {"length": tune.qrandint(2, 8, 2), 0: "kept"}}
    assert _with_search_sections(given) == {
        "env_config": {0: "kept"},
        "search": {
            "lr": {"loguniform": [1e-4, 1e-2]},
            "env_config.length": {"qrandint": [2, 8, 2]},
        },
        "grid": {"credit": ["gae", "gated"]},
    }


def test_mlflow_gets_one_run_across_a_resume(folder, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    mlflow = pytest.importorskip("mlflow")
    options = {"tracking_uri": (folder / "mlruns").as_uri(), "experiment_name": "levers"}
    train(mlflow=options)
    rows = train(batches=3, mlflow=options).progress()
    (tracked,) = mlflow.search_runs(experiment_names=["levers"], output_format="list")
    history = mlflow.MlflowClient().get_metric_history(tracked.info.run_id, "return")
    assert sorted((one.step, one.value) for one in history) == [
        (row["env_steps"], row["return"]) for row in rows
    ]
    assert (tracked.info.status, tracked.data.params["lr"]) == ("FINISHED", "0.03")


def test_wandb_gets_the_rows_and_no_key_is_recorded(folder, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    wandb = pytest.importorskip("wandb")
    try:
        run = train(wandb={"project": "levers", "dir": str(folder)})
    finally:
        wandb.teardown()
    (record,) = folder.glob(f"wandb/offline-run-*/run-{run.id}.wandb")
    assert repr(run.progress()[-1]["entropy"]).encode() in record.read_bytes()
    with pytest.raises(UserError, match="WANDB_API_KEY"):
        train(wandb={"api_key": "not a key"})
