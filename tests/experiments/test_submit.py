import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from hca_rllib.experiment_files.experiment import load_experiment
from hca_rllib.experiments.run_folder import create_run, find_runs, open_run
from hca_rllib.launching import submit
from hca_rllib.launching.upload import EXPERIMENT_FILE, gather

COIN = ("my_envs:Coin-v0", "--credit", "gae")


@pytest.fixture(scope="module")
def cluster():
    script = Path(__file__).with_name("two_nodes.py")
    # As in an activated environment: a job's entrypoint calls `python`.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, script], env=os.environ | {"PATH": path}, **pipes
    ) as nodes:
        address, url = json.loads(nodes.stdout.readline())

        def replace_worker_node():
            print(file=nodes.stdin, flush=True)
            return json.loads(nodes.stdout.readline())

        yield SimpleNamespace(address=address, url=url, replace_worker_node=replace_worker_node)


def test_a_job_takes_the_users_code_but_not_their_runs(cluster, start, folder, tmp_path_factory):
    old = create_run(folder / "old [results]" / "a", {"env": "CartPole-v1"})
    with (old.path / "huge").open("wb") as file:
        file.truncate(3 * 2**30)
    out = tmp_path_factory.mktemp("shared") / "it's $HOME; é"
    command = start(
        "submit", *COIN, "--steps", 2048, "--seeds", 2, "--address", cluster.url, "--out", out
    )
    assert "2 finished" in command.finish()
    runs = find_runs(out)
    assert [(run.name, run.checkpoint().env_steps) for run in runs] == [
        ("seed=0", 2048),
        ("seed=1", 2048),
    ]


def test_more_resources_than_the_cluster_has_are_refused(cluster, start, folder):
    for settings, message in [
        (("num_env_runners=7",), "needs 8 CPUs, and the cluster has 4"),
        (("num_learners=3", "num_gpus_per_learner=0.5"), "needs 1.5 GPUs, and the cluster has 1"),
    ]:
        flags = [word for setting in settings for word in ("--set", setting)]
        command = start(
            "train", *COIN, *flags, "--out", folder / "run", RAY_ADDRESS=cluster.address
        )
        assert message in command.finish(1)


def test_a_folder_that_another_node_cannot_see_is_refused(cluster, folder):
    # For every process this path is its own current folder, like a disk that each node has.
    code = """if True:
        import os, pathlib, ray
        from hca_rllib.launching.resources import require_shared
        ray.init()
        require_shared(pathlib.Path.cwd())
        print("shared", flush=True)
        require_shared(pathlib.Path("/proc/self/cwd"))
    """
    environment = os.environ | {"RAY_ADDRESS": cluster.address}
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert "shared" in result.stdout
    assert "/proc/self/cwd cannot be seen from the node 127.0.0.1" in result.stderr


def test_a_wrong_token_is_refused(cluster, start, folder):
    command = start(
        "submit", *COIN, "--address", cluster.url, "--out", folder, RAY_AUTH_TOKEN="wrong"
    )
    assert "refused the token. Set RAY_AUTH_TOKEN" in command.finish(1)


# The last to use the cluster: Ray goes on counting a killed node for a while.
def test_a_run_over_two_nodes_outlives_one_and_saves_when_stopped(
    cluster, hca, folder, check_curve, wait_for
):
    uri = (folder / "bucket").as_uri()
    flags = ("--steps", "1e9", "--set", "checkpoint_every_s=0.5", "--out", uri)
    flags += ("--set", "num_env_runners=1", "--set", "num_learners=2")
    status, output = hca("submit", *COIN, *flags, "--address", cluster.url, "--detach")
    assert status == 0 and "ray job logs --follow" in output

    def saved_steps():
        return max((int(p.stem[5:]) for p in folder.glob("bucket/checkpoints/step-*")), default=0)

    def trained_past(steps):
        assert not (folder / "bucket/train.log").exists()  # uploaded when the job ends
        return saved_steps() > steps

    wait_for(lambda: trained_past(0))
    first_row = open_run(folder / "bucket").progress()[:1]
    kept, lost = cluster.replace_worker_node()
    assert len(kept) == len(lost) == 2
    assert "HCA" in kept and str(kept + lost).count("Runner") == 1
    lost_at = saved_steps()
    wait_for(lambda: trained_past(lost_at + 10_000))
    stop = shlex.split(re.search("ray job stop .*", output)[0])
    subprocess.run([Path(sys.executable).with_name("ray"), *stop[1:]], check=True)
    run = open_run(uri)
    assert run.status == "interrupted" and run.progress()[:1] == first_row
    check_curve(run, batch=2048)  # 1,024 steps for each learner


def test_a_job_that_cannot_work_is_refused_before_it_is_sent(hca, folder):
    send = ("submit", *COIN, "--address")
    assert "--out must be an absolute path" in hca(*send, "http://127.0.0.1:1", "--out", "runs")[1]
    assert "must be the dashboard's URL" in hca(*send, "127.0.0.1:1", "--out", folder)[1]
    with (folder / "data.bin").open("wb") as file:
        file.truncate(2**30)
    assert "List data.bin in a .rayignore" in hca(*send, "http://127.0.0.1:1", "--out", folder)[1]


@pytest.mark.parametrize("returns", [True, False])
def test_a_dropped_connection_neither_repeats_the_log_nor_ends_in_a_traceback(
    hca, folder, monkeypatch, returns
):
    from ray.job_submission import JobStatus

    class Client:
        def __init__(self, address):
            self.logs = iter([["one\ntw"], ["one\n", "two\nthree\n"]] if returns else [])

        def submit_job(self, **job):
            return "job-1"

        async def tail_job_logs(self, job):
            for text in (log := next(self.logs, [])):
                yield text
            if len(log) < 2:
                raise RuntimeError("WebSocket connection closed unexpectedly")

        def get_job_status(self, job):
            raise ConnectionError

        def get_job_info(self, job):
            return SimpleNamespace(status=JobStatus.SUCCEEDED)

    monkeypatch.setattr("ray.job_submission.JobSubmissionClient", Client)
    monkeypatch.setattr(submit, "RECONNECT_S", 0)
    status, output = hca("submit", *COIN, "--address", "http://127.0.0.1:1", "--out", folder)
    if returns:
        assert status == 0 and output.endswith("job-1\none\ntwo\nthree\n")
    else:
        assert status == 1 and "The job is not stopped.\nFollow it: ray job logs" in output


def test_the_upload_is_the_code_this_package_and_the_very_same_trials(folder, tmp_path_factory):
    (folder / "e.yaml").write_text(
        "env: my_envs:Coin-v0\nlr: 1e-5\n"
        "env_config: {note: é🙂, answer: 'no', big: 1.0e+20, pay: {1: .inf}, a.b: 1e3}\n"
        "seeds: 2\ngrid: {lr: [1e-7, 2]}\nvariants: {a.b: {credit: gae}}\n"
    )
    (folder / ".gitignore").write_text("*.yaml\n")
    (folder / ".env").write_text("PASSWORD=1\n")
    create_run(folder / "experiments", {"env": "CartPole-v1"})
    experiment, upload = load_experiment("e.yaml", steps="1e6"), tmp_path_factory.mktemp("upload")
    gather(experiment, folder, upload)
    assert set(os.listdir(upload)) == {"my_envs.py", "hca_envs", "hca_rllib", EXPERIMENT_FILE}
    assert (upload / "hca_rllib/tuned_examples/demo.yaml").exists()
    assert load_experiment(str(upload / EXPERIMENT_FILE)).trials == experiment.trials
