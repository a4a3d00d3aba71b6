"""Real processes, real signals."""

import os
import resource
import signal

import psutil
import pytest

from hca_rllib import load_policy
from hca_rllib.experiments import recorder
from hca_rllib.experiments.checkpoints import checkpoint_paths
from hca_rllib.experiments.run_folder import PROGRESS_FILE, open_run

ENDLESS = ("train", "my_envs:Coin-v0", "--credit", "gae", "--steps", "1e9", "--out", "run")
OFTEN = ("--set", "checkpoint_every_s=0")


def row_count(folder):
    path = folder / "run" / PROGRESS_FILE
    return path.read_bytes().count(b"\n") if path.exists() else 0


def assert_resumes(hca, check_curve):
    steps = open_run("run").checkpoint().env_steps + 1024
    assert hca(*ENDLESS, "--steps", steps)[0] == 0
    assert open_run("run").checkpoint().env_steps == steps
    check_curve(open_run("run"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_signal_saves_and_exits(start, hca, folder, check_curve, number):
    command = start(*ENDLESS, "--set", "checkpoint_every_s=1e6")
    command.wait_for(lambda: row_count(folder) >= 2)
    status, output = hca(*ENDLESS, "--steps", 1)
    assert status == 1 and "Another process is training" in output
    assert open_run("run").status == "running"
    os.killpg(command.process.pid, number)
    assert "Stopped and saved" in command.finish(128 + number)
    assert open_run("run").status == "interrupted"
    check_curve(open_run("run"))
    assert_resumes(hca, check_curve)


def test_sigkill_during_a_save_loses_one_interval(start, hca, folder, check_curve):
    command = start(*ENDLESS, *OFTEN)
    checkpoints = folder / "run" / "checkpoints"
    command.wait_for(lambda: row_count(folder) >= 2)
    # A pipe in place of a coming save's scratch file holds the process in the middle of that save.
    command.process.send_signal(signal.SIGSTOP)
    doomed = (row_count(folder) + 3) * 1024
    pipe = checkpoints / f"step-{doomed:012d}.safetensors.partial"
    os.mkfifo(pipe)
    command.process.send_signal(signal.SIGCONT)
    with pipe.open("rb", buffering=0) as saving:
        assert saving.read(1)
        command.process.kill()
        command.finish(-signal.SIGKILL)
    run = open_run("run")
    assert (run.status, run.checkpoint().env_steps) == ("interrupted", doomed - 1024)
    assert_resumes(hca, check_curve)
    assert not pipe.exists()


def test_a_full_disk_is_one_message_and_spoils_nothing(hca, check_curve, monkeypatch):
    hca(*ENDLESS, "--steps", 1024)
    checkpoints = open_run("run").checkpoint_folder
    saved = checkpoint_paths(checkpoints)
    (checkpoints / "step-000000002048.safetensors.partial").symlink_to("/dev/full")
    with monkeypatch.context() as patches:
        patches.setattr(recorder, "set_aside_after", lambda *_: None)  # it would delete the link
        status, output = hca(*ENDLESS, *OFTEN, "--steps", 4096)
    assert status == 1 and "No space left on device. What was saved before is intact" in output
    assert sorted(checkpoints.glob("step-*")) == saved
    assert_resumes(hca, check_curve)


def test_a_disk_that_takes_no_byte_more_spoils_nothing(start, hca, folder, check_curve):
    command = start(*ENDLESS, *OFTEN)
    command.wait_for(lambda: row_count(folder) >= 6)
    # Every file of the run is larger than this; the command's own output is not.
    resource.prlimit(command.process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    assert "What was saved before is intact" in command.finish(1)
    assert_resumes(hca, check_curve)


def test_killed_actors_are_replaced_and_two_learners_resume_as_one(start, hca, folder, check_curve):
    remote = ("--set", "num_env_runners=1", "--set", "num_learners=2")
    command = start(*ENDLESS, *OFTEN, *remote, RAY_OVERRIDE_RESOURCES='{"CPU": 3}')

    def kill(title):
        next(p for p in command.descendants() if title in " ".join(p.cmdline())).kill()
        rows = row_count(folder)
        command.wait_for(lambda: row_count(folder) >= rows + 4)

    command.wait_for(lambda: row_count(folder) >= 2)
    kill("HCAEnvRunner")
    kill("ray::HCALearner")
    os.killpg(command.process.pid, signal.SIGINT)
    assert "lost a process" in command.finish(128 + signal.SIGINT)
    assert command.survivors() == []
    before = open_run("run").checkpoint().env_steps
    check_curve(open_run("run"), batch=2048)
    assert hca(*ENDLESS, "--steps", before + 1)[0] == 0
    assert load_policy("run").env_steps == before + 1024


def test_memory_is_flat_over_a_million_steps(start, folder):
    settings = ("num_envs_per_env_runner=256", "train_batch_size_per_learner=8192")
    settings += ("minibatch_size=4096", "num_epochs=1", "fcnet_hiddens=[16]", "credit=gae")
    flags = [word for setting in settings for word in ("--set", setting)]
    command = start("train", "hca/Shortcut-v0", "--steps", "1e9", "--out", "run", *OFTEN, *flags)
    sizes = []
    for steps in (250_000, 1_250_000):
        command.wait_for(lambda steps=steps: row_count(folder) * 8192 >= steps)
        sizes.append(psutil.Process(command.process.pid).memory_info().rss)
    # Keeping even the observations alone would take 28 MB.
    assert sizes[1] - sizes[0] < 15e6
