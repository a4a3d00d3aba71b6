"""Env copies in worker processes, and the choice of how many."""

import subprocess
import sys
from dataclasses import asdict

import boundary_envs
import numpy as np
import pytest
from boundary_envs import Careless, Cue, OneToAProcess

from hca_rllib.networks.agent import Agent
from hca_rllib.sampling import envs
from hca_rllib.sampling.layout import available_cores, choose_workers
from hca_rllib.sampling.sampler import Sampler
from hca_rllib.settings import Settings


def test_workers_give_the_same_bits(sampler_for):
    here, there = (sampler_for(Careless, 3, env_workers=count).env for count in (0, 2))
    assert there.layout == "3 envs in 2 worker processes"
    for recurrent in False, True:  # whole fragments in the workers, and then single steps
        agent = Agent(here.spaces.spec, Settings(recurrent=recurrent), 0)
        agent.actor.output.weight.data.mul_(50)
        ours, theirs = Sampler(here, agent, 5), Sampler(there, agent, 5)
        for _ in range(2):
            expected = list(map(asdict, ours.sample(40)))
            theirs.begin(40)
            agent.actor.output.bias.data.add_(0.1)  # too late for this fragment
            np.testing.assert_equal(list(map(asdict, theirs.finish())), expected)


def test_an_env_that_allows_one_copy_to_a_process_gets_them(sampler_for):
    sampler = sampler_for(OneToAProcess, 2)
    assert sampler.env.layout == "2 envs in 2 worker processes"
    assert set(sampler.sample(20)[1].rows) == {0, 1}


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_worker_that_dies_is_replaced(sampler_for, recurrent):
    config = {"lengths": (7, 7), "exits": 0.01}
    sampler = sampler_for(Cue, 1, Settings(recurrent=recurrent), env_config=config, env_workers=1)
    for _ in range(200):
        fragment, episodes = sampler.sample(5)
        assert fragment.first_steps == fragment.obs["vector"][0, 0, 1]
        assert set(episodes.lengths) <= {7}
        if episodes.faults:
            break
    assert "exit code 7" in episodes.faults[0]
    assert sampler.sample(7)[1].lengths == [7]


def test_workers_are_not_chosen_for_an_env_that_a_script_has_changed(sampler_for, monkeypatch):
    monkeypatch.setattr(envs, "choose_workers", lambda *_: (1, ""))
    assert "worker processes" in sampler_for(Cue, 1).env.layout
    monkeypatch.setattr(boundary_envs, "BONUS", 10.0)
    sampler = sampler_for(Cue, 1)
    assert "`BONUS` has changed" in sampler.env.layout
    assert sampler.sample(5)[0].rewards.min() >= 10
    monkeypatch.setattr(boundary_envs, "BONUS", 0.0)
    monkeypatch.setattr(Cue, "pay", lambda *_: 10)
    assert "played differently" in sampler_for(Cue, 1).env.layout


def test_a_worker_imports_neither_torch_nor_ray():
    code = "import sys, hca_rllib.sampling.worker_main, hca_rllib.sampling.numpy_actor as _; "
    code += "assert not {'torch', 'ray'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("microseconds", "cores", "steps", "in_lock_step", "expected"),
    [
        (70, 2, 1e6, False, 2),
        (70, 6, 1e6, False, 4),  # five or six would still leave two copies to some worker
        (70, 64, 1e6, False, 8),
        (70, 1, 1e6, False, 0),
        (8, 16, 1e8, False, 0),
        (70, 16, 1e4, False, 0),
        (70, 2, 1e6, True, 0),
        (5000, 16, 1e4, True, 8),
    ],
)
def test_the_layout(microseconds, cores, steps, in_lock_step, expected):
    workers, reason = choose_workers(microseconds / 1e6, 8, cores, steps, in_lock_step)
    assert (workers, bool(reason)) == (expected, not expected)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_affinity_and_container_limits_count(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(16)), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert available_cores(tmp_path) == expected
