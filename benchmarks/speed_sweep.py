"""A sweep of 20 short CartPole trials, from command to exit, beside stock RLlib PPO on Tune.

Both train two 64×64 networks on 16 envs: 2,048 steps a batch, 4 epochs, minibatches of 512.
Stock PPO has no `reset_config`, so Tune starts an actor for each of its trials.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil
from timing import print_table

from hca_rllib.launching.embedded_ray import configure_ray, connected

ENV, ENVS = "CartPole-v1", 16
WORK = {"train_batch_size_per_learner": 2048, "num_epochs": 4, "minibatch_size": 512, "lr": 1e-3}


def stock_sweep(trials, steps, out):
    configure_ray()
    from ray import tune
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    model = DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False)
    config = (
        PPOConfig()
        .environment(ENV)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=ENVS)
        .rl_module(model_config=model)
        .training(use_kl_loss=False, **WORK)
        .debugging(seed=tune.grid_search(range(trials)))
    )
    run = tune.RunConfig(
        stop={"num_env_steps_sampled_lifetime": steps},
        storage_path=out,
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True),
        verbose=0,
    )
    with connected():
        results = tune.Tuner("PPO", param_space=config, run_config=run).fit()
    assert len(results) == trials and not results.errors


def measure(command):
    """Wall seconds, and the CPU seconds of the command with every process that it starts."""
    started, used = time.perf_counter(), {}
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        root = psutil.Popen([*command, "--out", out], stdout=log, stderr=subprocess.STDOUT)
        while root.poll() is None:
            # Ray does not wait for its workers, so their time never reaches this process's count.
            with suppress(psutil.Error):
                for process in (root, *root.children(recursive=True)):
                    with suppress(psutil.Error):
                        used[process] = sum(process.cpu_times()[:2])
            time.sleep(0.1)
        if root.returncode:
            log.seek(0)
            sys.exit(log.read())
    return time.perf_counter() - started, sum(used.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--steps", type=int, default=20_480)
    parser.add_argument("--out", help="run only the stock sweep, into this folder")
    args = parser.parse_args()
    if args.out:
        return stock_sweep(args.trials, args.steps, args.out)
    ours = [sys.executable, "-m", "hca_rllib.cli", "train", ENV]
    ours += [f"--seeds={args.trials}", f"--steps={args.steps}"]
    ours += [f"--set={k}={v}" for k, v in (WORK | {"num_envs_per_env_runner": ENVS}).items()]
    commands = {
        "`gae`": [*ours, "--credit=gae"],
        "RLlib PPO": [sys.executable, *sys.argv],
        "`gated`": [*ours, "--credit=gated"],
    }
    seconds = {name: measure(command) for name, command in commands.items()}
    stock_wall, stock_cpu = seconds["RLlib PPO"]
    print_table(
        ["Sweep", "Wall seconds", "× RLlib PPO", "CPU seconds", "× RLlib PPO"],
        [
            [
                name,
                f"{wall:.0f}",
                f"{stock_wall / wall:.1f}",
                f"{cpu:.0f}",
                f"{stock_cpu / cpu:.1f}",
            ]
            for name, (wall, cpu) in seconds.items()
        ],
    )


if __name__ == "__main__":
    main()
