"""Sweeps on an embedded Ray. Each test starts one, so each checks several things."""

import ipaddress
import os
import signal

import psutil
import torch

from hca_rllib.experiments.run_folder import find_runs, open_run

BASE = "env: my_envs:Coin-v0\ncredit: gae\n"


def cpus(count):
    """With one CPU, trials run in order, and only one actor has to start."""
    return {"RAY_OVERRIDE_RESOURCES": f'{{"CPU": {count}}}'}


def test_reused_actors_match_fresh_runs_and_a_failed_trial_fails_alone(start, hca, folder):
    (folder / "sweep.yaml").write_text(
        BASE
        + "steps: 2048\nseeds: 2\nenv_config: {switches: .}\nvariants:\n"
        + "  broken: {env_config.switches: broken}\n  gated: {credit: gated}\n"
        + "  state: {credit: state}\n  fast: {lr: 0.01}\n"
    )
    (folder / "broken").mkdir()
    (folder / "broken" / "nan").touch()
    output = start("train", "sweep.yaml", **cpus(1)).finish(1)
    assert "2 of 8 trials failed" in output and "NaN or infinite reward" in output
    runs = {run.name: run for run in find_runs("runs/sweep")}
    assert {name for name, run in runs.items() if run.status != "finished"} == {
        "broken,seed=0",
        "broken,seed=1",
    }
    assert len(list(folder.glob("*.pid"))) == 1, "every trial should run in the same actor"
    for name, setting in [
        ("gated", "credit=gated"),
        ("state", "credit=state"),
        ("fast", "lr=0.01"),
    ]:
        flags = ("--credit", "gae") * (name == "fast") + ("--set", setting, "--seed", 1)
        hca("train", "my_envs:Coin-v0", "--steps", 2048, "--out", name, *flags)
        alone, swept = open_run(name).checkpoint(), runs[f"{name},seed=1"].checkpoint()
        torch.testing.assert_close(swept.tensors, alone.tensors, rtol=0, atol=0)

    status, output = hca("train", "sweep.yaml", "--out", "runs/sweep", "--set", "gamma=0.5")
    assert status == 1 and "there, 0.5 here" in output


def test_asha_stops_whole_settings(start, folder, check_curve):
    (folder / "sweep.yaml").write_text(
        BASE
        + "steps: 12288\nseeds: 3\ngrid: {lr: [0.01, 0]}\n"
        + "asha: {grace_steps: 3072, reduction_factor: 2}\n"
    )
    start("train", "sweep.yaml", **cpus(1)).finish()
    ends = {}
    for run in find_runs("runs/sweep"):
        ends.setdefault(run.config["lr"], set()).add((run.status, run.checkpoint().env_steps))
        check_curve(run)
    assert ends == {0.01: {("finished", 12288)}, 0: {("stopped", 3072)}}


def test_an_interrupted_sweep_saves_leaves_nothing_behind_and_resumes(start, folder, check_curve):
    home = folder / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    sweep = ("train", "my_envs:Coin-v0", "--credit", "gae", "--seeds", 3, "--out", "sweep")
    command = start(*sweep, "--steps", "1e9", HOME=str(home), RAY_AUTH_TOKEN=None, **cpus(2))
    command.wait_for(lambda: any(path.stat().st_size for path in folder.glob("sweep/*/*.jsonl")))

    processes = {process.pid: process for process in command.descendants()}
    sockets = [one for one in psutil.net_connections() if one.pid in processes]
    addresses = {
        ipaddress.ip_address(end.ip) for one in sockets for end in (one.laddr, one.raddr) if end
    }
    assert addresses and all(
        (getattr(ip, "ipv4_mapped", None) or ip).is_loopback for ip in addresses
    )

    os.killpg(command.process.pid, signal.SIGTERM)
    assert "Stopped and saved" in command.finish(143)
    assert command.survivors() == []
    assert os.listdir(home) == ["ray_bootstrap_config.yaml"]
    begun = {run.name: run.progress() for run in find_runs("sweep") if run.progress()}
    for name in begun:
        check_curve(open_run(f"sweep/{name}"))

    start(
        *sweep, "--steps", max(rows[-1]["env_steps"] for rows in begun.values()) + 1, **cpus(1)
    ).finish()
    for run in find_runs("sweep"):
        assert run.status == "finished"
        assert run.progress()[: len(begun.get(run.name, []))] == begun.get(run.name, [])
        check_curve(run)
