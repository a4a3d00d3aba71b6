"""The costs behind the sizing table, and what runners and overlap do for a slow env."""

import time

import gymnasium as gym
from timing import interleaved, print_table

from hca_rllib.launching.embedded_ray import configure_ray, connected

ENVS, LENGTH = 16, 128


class SlowCartPole(gym.Wrapper):
    """Waits 2 ms a step, as for a simulator in another process."""

    def __init__(self, _):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


def runner_costs():
    import ray

    from hca_rllib import HCAConfig

    config = HCAConfig().environment("ALE/Pong-v5", env_config={"num_threads": 1})
    algo = (
        config.env_runners(num_envs_per_env_runner=ENVS)
        .learners(num_gpus_per_learner=0)
        .build_algo()
    )
    runner, steps = algo.env_runner, ENVS * LENGTH
    fragment, weights = runner.collect(LENGTH, 0)[0], runner.module.get_state()
    jobs = {
        "sample": lambda: runner.collect(LENGTH, 0),
        "put": lambda: ray.put(fragment),
        "weights": lambda: runner.module.set_state(ray.get(ray.put(runner.module.get_state()))),
    }
    seconds, size = interleaved(jobs, 7), fragment.obs["image0"].nbytes
    megabytes = sum(array.nbytes for array in weights.values()) / 1e6
    print_table(
        ["Pong, one core", "Cost"],
        [
            ["Playing and acting", f"{1e6 * seconds['sample'] / steps:.0f} µs a step"],
            ["Frames", f"{size / steps / 1e3:.1f} kB a step"],
            ["Writing them to the object store", f"{1e6 * seconds['put'] / steps:.0f} µs a step"],
            ["Weights", f"{megabytes:.1f} MB, {1000 * seconds['weights']:.0f} ms an update"],
        ],
    )


def slow_env():
    from hca_rllib import HCAConfig

    runners = {"num_env_runners": 4, "num_envs_per_env_runner": 2, "num_cpus_per_env_runner": 0}
    layouts = {
        "8 envs in the trainer's process": {},
        '`gym_env_vectorize_mode="async"`': {"gym_env_vectorize_mode": "async"},
        "4 runners of 2 envs": runners,
        "The same with `overlap_sampling`": runners | {"overlap_sampling": True},
    }
    rows = []
    for name, layout in layouts.items():
        config = HCAConfig().environment(SlowCartPole).env_runners(**layout)
        algo = config.training(train_batch_size_per_learner=1024, num_epochs=30).build_algo()
        first, start = algo.train()["timesteps_total"], time.perf_counter()
        last = [algo.train()["timesteps_total"] for _ in range(5)][-1]
        rows.append([name, f"{(last - first) / (time.perf_counter() - start):,.0f}"])
        algo.stop()
    print_table(["An env that waits 2 ms a step; 30 epochs", "Steps per wall second"], rows)


if __name__ == "__main__":
    configure_ray()
    with connected():
        import torch

        torch.set_num_threads(1)
        runner_costs()
        print()
        slow_env()
