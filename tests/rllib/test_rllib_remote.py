"""Real runner and learner processes. Each takes seconds to start, so tests share them."""

import os
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import ray
import torch
from ray.exceptions import RayError
from torch.testing import assert_close

from hca_rllib.errors import UserError
from hca_rllib.rllib.env_runner import HCAEnvRunner

pytestmark = pytest.mark.usefixtures("cluster")


def on_learners(algo, function):
    return [result.get() for result in algo.learner_group.foreach_learner(function)]


def on_runners(algo, function):
    return algo.env_runner_group.foreach_env_runner(function, local_env_runner=False)


def test_two_seeds_of_two_runners_of_four_envs_are_sixteen_streams(config):
    starts = [
        HCAEnvRunner(config=config.debugging(seed=seed).for_workers(), worker_index=index)
        .collect(1, 0)[0]
        .obs["vector"][:, 0]
        for seed in (0, 1)
        for index in (1, 2)
    ]
    assert len(np.unique(np.concatenate(starts), axis=0)) == 16


def test_two_learners_with_unequal_shards(build, config, tmp_path):
    # 2 rows and 3 rows: left to themselves, the learners would take 2 and 3 gradient steps.
    config.env_runners(num_envs_per_env_runner=5).training(credit="gated", minibatch_size=16)
    single = build(config)
    algo = build(config.env_runners(num_env_runners=1).learners(num_learners=2))
    for _ in range(3):
        algo.train()
    first, second = on_learners(algo, lambda learner: learner.get_arrays())
    np.testing.assert_equal(first, second)
    assert first["agent.normalizer.count"] == 3 * 5 * 17

    sockets = [
        line.split()
        for table in ("tcp", "tcp6")
        for line in Path("/proc/net", table).read_text().splitlines()[1:]
    ]
    owned = {
        os.path.realpath(link).rpartition("[")[2].rstrip("]")
        for pid in on_learners(algo, lambda _: os.getpid())
        for link in Path(f"/proc/{pid}/fd").iterdir()
    }
    listening = [row[1].partition(":")[0] for row in sockets if row[3] == "0A" and row[9] in owned]
    assert listening and all(address.endswith("0100007F") for address in listening)  # 127.0.0.1

    tensors = algo.get_tensors()
    single.set_tensors(tensors)
    assert single.train()["timesteps_total"] == 4 * 80
    algo.save_to_path(tmp_path)
    algo.train()
    algo.restore_from_path(tmp_path)
    assert_close(algo.get_tensors(), tensors, rtol=0, atol=0)

    os.kill(on_learners(algo, lambda _: os.getpid())[1], signal.SIGKILL)
    with pytest.raises(RayError):
        algo.train()


def test_overlapped_fragments_carry_the_policy_that_acted(build, config):
    config.env_runners(num_env_runners=1, overlap_sampling=True)
    algo = build(config.training(lr=0.01, num_epochs=4))
    algo.train()
    acted = build(config.env_runners(num_env_runners=0, overlap_sampling=False))
    acted.set_tensors(algo.get_tensors())
    algo.train()
    ((reference, _),) = algo._workers._sampling.results(algo.config)
    fragment = ray.get(reference)

    def policy_of(algo):
        obs = fragment.obs["vector"][:, 0].copy()
        return algo.get_module().forward_inference({"obs": obs})["action_dist_inputs"]

    assert_close(torch.tensor(fragment.policy[:, 0]), policy_of(acted))
    assert not torch.allclose(policy_of(algo), policy_of(acted), atol=1e-3)

    # Losing the only runner, with a request under way, costs no steps.
    os.kill(on_runners(algo, lambda _: os.getpid())[0], signal.SIGKILL)
    assert [algo.train()["timesteps_total"] for _ in range(2)] == [192, 256]


def test_runners_that_die_or_fail(build, config, tmp_path):
    class Faulty(gym.Wrapper):
        def __init__(self, context):
            super().__init__(gym.make("CartPole-v1"))
            self.fault = tmp_path / f"fault{context.worker_index}"

        def step(self, action):
            obs, reward, *rest = super().step(action)
            fault = self.fault.read_text() if self.fault.exists() else None
            if fault == "raise":
                raise OSError("the simulator is gone")
            return obs, np.nan if fault == "nan" else reward, *rest

    algo = build(config.environment(Faulty).env_runners(num_env_runners=2))
    start = algo.get_tensors()

    def steps():
        return algo.train()["env_runners"]["num_env_steps_sampled"]

    assert steps() == 128
    pids = on_runners(algo, lambda _: os.getpid())
    os.kill(pids[0], signal.SIGKILL)
    assert steps() == 64
    assert 128 in (steps() for _ in range(500))
    assert on_runners(algo, lambda _: os.getpid())[0] not in pids

    algo.set_tensors(start)
    assert algo.train()["timesteps_total"] == 128
    for weights in on_runners(algo, lambda runner: runner.module.get_state()):
        np.testing.assert_equal(weights, {key: start[f"agent.{key}"].numpy() for key in weights})

    (tmp_path / "fault1").write_text("raise")
    with pytest.raises(UserError, match=r"^Faulty failed .*the simulator is gone"):
        algo.train()
    (tmp_path / "fault1").write_text("nan")
    with pytest.raises(UserError, match=r"^Faulty gave a NaN or infinite reward"):
        algo.train()


def test_remote_evaluation_plays_the_trained_policy_greedily(build, config):
    config.evaluation(
        evaluation_interval=1,
        evaluation_num_env_runners=1,
        evaluation_duration=5,
        evaluation_config={"explore": False},
    )
    algo = build(config)
    tensors = algo.get_tensors()
    tensors["agent.actor.output.bias"] = torch.tensor([0.5, 0.0])
    algo.set_tensors(tensors)
    scores = algo.train()["evaluation"]["env_runners"]
    assert scores["num_episodes"] == 5
    assert scores["episode_return_max"] <= 11  # always pushing left
