"""`hca train` on one run. Such a run starts no Ray, so these tests call it in this process."""

import json
import re
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hca_rllib.experiment_files.experiment import tuned_examples
from hca_rllib.experiments.checkpoints import checkpoint_paths
from hca_rllib.experiments.run_folder import open_run

COIN = ("train", "my_envs:Coin-v0", "--credit", "gae")
MANUAL = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))


def contents(path):
    files = (file for file in path.rglob("[!.]*") if file.is_file())
    return {file: file.read_bytes() for file in files}


def test_a_users_env_trains_to_its_optimum(hca, check_curve):
    status, output = hca(*COIN, "--steps", "1e4", "--set", "lr=1e-2")
    run = open_run("runs/Coin-v0,credit=gae,lr=0.01")
    assert (status, run.status) == (0, "finished")
    assert run.progress()[0]["return"] < 2.5 < 3.9 < run.progress()[-1]["return"]
    assert "Finished 10,240 steps" in output
    assert run.settings.lr == 0.01 and run.versions["torch"] == version("torch")
    check_curve(run)


@pytest.mark.parametrize("env", ["FrozenLake-v1", "Blackjack-v1", "my_envs:Awkward-v0"])
def test_any_kind_of_observation_trains_and_evaluates_with_no_wrapper(hca, env):
    assert hca("train", env, "--steps", 2048, "--out", "run")[0] == 0
    status, output = hca("eval", "run", "--episodes", 20, "--greedy", "--json")
    assert status == 0 and json.loads(output)["env_steps"] == 2048
    if "Awkward" in env:
        assert json.loads(output)["mean_return"] == 1


@pytest.mark.parametrize("credit", ["gated", "gae", "state", "return"])
def test_every_scalar_is_in_the_manual(hca, credit):
    hca("train", "hca/Shortcut-v0", "--credit", credit, "--steps", 2048, "--out", "run")
    tags = set(EventAccumulator("run").Reload().Tags()["scalars"])
    assert {"return", "length", "policy_loss", "entropy", "kl", "steps_per_second"} <= tags
    assert tags <= set(re.findall(r"`([\w/]+)`", MANUAL))


@pytest.mark.parametrize("out", ["./runs", "~/runs", "my runs/é [1]"])
def test_out_may_be_any_path(hca, folder, monkeypatch, out):
    monkeypatch.setenv("HOME", str(folder))
    assert hca(*COIN, "--steps", 1, "--out", out)[0] == 0
    assert open_run(folder / out.removeprefix("~/")).checkpoint().env_steps == 1024


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["CartPol-v1"], "Did you mean: `CartPole`"),
        (["my_envs:OldStep-v0"], "step returned 4 values. Gymnasium needs five"),
        (["your_envs:Coin-v0"], "No module named 'your_envs'"),
        (["missing.yaml"], "Cannot read missing.yaml"),
        (["CartPole-v1", "--credit", "gea"], "--credit gea: credit must be gated"),
        (["my_envs:Coin-v0", "--set", "env_config.switch=1"], "nearest valid key is 'switches'"),
        (["hca/Shortcut-v0", "--set", "env_config.lenght=3"], "nearest valid key is 'length'"),
        (["CartPole-v1", "--out", "my_envs.py/run"], "Cannot write"),
        (["CartPole-v1", "--out", "."], "holds other files"),
        (["CartPole-v1", "--out", "nowhere://a/b"], "Cannot use the storage at nowhere://a/b"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(hca, folder, arguments, message):
    status, output = hca("train", *arguments)
    assert status == 1 and message in output and "\n" not in output
    assert not (folder / "runs").exists()


def test_a_missing_extra_is_named(hca, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    status, output = hca("train", "ALE/Pong-v5")
    assert status == 1 and "atari" in output


def test_resuming_goes_on_with_all_state(hca, check_curve):
    # The rate falls to 0 at the step where the run resumes, if the schedule goes on too.
    command = ("train", "my_envs:Coin-v0", "--out", "run", "--set", "lr=[[0, 0.01], [2048, 0]]")
    hca(*command, "--steps", 2048)
    before, rows = open_run("run").checkpoint().tensors, open_run("run").progress()
    assert "Resuming" in hca(*command, "--steps", 4096)[1]
    hca(*command[:3], "whole", *command[4:], "--steps", 4096)
    after, whole = (open_run(name).checkpoint().tensors for name in ("run", "whole"))
    assert open_run("run").progress()[:2] == rows
    check_curve(open_run("run"))
    weights = [key for key in before if re.fullmatch(r"agent\.actor.*weight", key)]
    assert weights and all(torch.equal(before[key], after[key]) for key in weights)
    for key in ("progress.env_steps", "optimizer.steps", "agent.normalizer.count"):
        assert before[key] < after[key] == whole[key]
    assert (before["estimator.batches"], after["estimator.batches"]) == (2, 4)


def test_a_finished_run_is_left_as_it_is(hca, folder):
    hca(*COIN, "--steps", 1, "--out", "run")
    before = contents(folder / "run")
    status, output = hca(*COIN, "--steps", 1, "--out", "run")
    assert status == 0 and "Finished 1,024 steps" in output
    assert contents(folder / "run") == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("--set", "gamma=0.5"), "there, 0.5 here"),
        (("--set", "env_config.crash_after=9"), "env_config.crash_after: not set there, 9 here"),
        (("--seeds", "2"), "holds a single run, and this command is a sweep"),
    ],
)
def test_another_experiments_folder_is_refused_and_untouched(hca, folder, change, message):
    hca(*COIN, "--steps", 1, "--out", "run")
    before = contents(folder / "run")
    status, output = hca(*COIN, "--out", "run", *change)
    assert status == 1 and message in output
    assert contents(folder / "run") == before


def test_a_damaged_checkpoint_resumes_from_the_one_before(hca, check_curve):
    command = (*COIN, "--out", "run", "--set", "checkpoint_every_s=0")
    hca(*command, "--steps", 3072)
    newest = checkpoint_paths(open_run("run").checkpoint_folder)[-1]
    newest.write_bytes(newest.read_bytes()[:100])
    status, output = hca(*command, "--steps", 4096)
    assert status == 0 and f"Warning: Checkpoint {newest} is damaged" in output
    check_curve(open_run("run"))


def test_an_envs_frequent_error_is_one_line_and_its_traceback_is_in_the_log(hca):
    status, output = hca(*COIN, "--out", "run", "--set", "env_config.crash_after=11")
    assert status == 1 and "the coin rolled away" in output and "Traceback" not in output
    assert "my_envs.py" in Path("run/train.log").read_text()
    assert "the coin rolled away" in open_run("run").error


def test_a_nan_reward_stops_the_run_and_leaves_its_checkpoint(hca, folder):
    command = (*COIN, "--out", "run", "--set", f"env_config.switches={folder}")
    hca(*command, "--steps", 1024)
    before = contents(folder / "run" / "checkpoints")
    (folder / "nan").touch()
    status, output = hca(*command, "--steps", 4096)
    assert status == 1 and "Coin-v0 gave a NaN or infinite reward at step" in output
    assert contents(folder / "run" / "checkpoints") == before


def test_a_run_trains_into_a_storage_uri_and_resumes_from_it(hca, folder, check_curve):
    uri = (folder / "bucket").as_uri()
    for steps in (2048, 8192):
        assert hca(*COIN, "--out", uri, "--steps", steps, "--set", "checkpoint_every_s=0")[0] == 0
    run = open_run(uri)
    assert run.status == "finished" and len(checkpoint_paths(run.checkpoint_folder)) <= 3
    assert (folder / "bucket" / "train.log").exists()
    check_curve(run)


def test_dry_run_prints_trials_and_resources_and_writes_nothing(hca, folder):
    resources = ("--set", "num_env_runners=2", "--set", "num_gpus_per_learner=0.25")
    status, output = hca(*COIN, "--seeds", 2, "--steps", 5, "--dry-run", *resources)
    rows = [line.split() for line in output.splitlines()]
    assert status == 0 and rows[1:3] == [[f"seed={seed}", "5", "3", "0.25"] for seed in (0, 1)]
    assert not (folder / "runs").exists()


def test_list_shows_tasks_and_examples(hca):
    status, output = hca("list")
    assert status == 0
    assert {"hca/KeyToDoor-v0", *tuned_examples()} <= set(output.split())
