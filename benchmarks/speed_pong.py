"""Pong end to end on one core: steps per CPU second and peak memory, beside stock RLlib PPO.

Both see stacks of four 84×84 frames, with one Nature CNN, 16 envs, 2,048 steps a batch, 4 epochs
and minibatches of 256. They take turns, each in a process of its own, whose peak is reported.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from contextlib import nullcontext

from timing import print_table

from hca_rllib.launching.embedded_ray import configure_ray, connected

ENV, ENVS, BATCH, EPOCHS, MINIBATCH = "ALE/Pong-v5", 16, 2048, 4, 256


def stock_config():
    import gymnasium as gym
    from ray import tune
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack

    def make(_):
        # The wrapper skips four frames itself.
        game = gym.make(f"ale_py:{ENV}", frameskip=1)
        return wrap_atari_for_new_api_stack(game, dim=84, framestack=4)

    tune.register_env("pong", make)
    # The last filter covers its whole input, so it is the shared dense layer.
    filters = [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"], [512, 7, 1, "valid"]]
    model = DefaultModelConfig(conv_filters=filters, vf_share_layers=True)
    return PPOConfig().environment("pong").rl_module(model_config=model).training(use_kl_loss=False)


def serve(settings, pipe):
    """Answers each True with one iteration's CPU time, and False with the totals."""
    configure_ray()
    import torch

    from hca_rllib import HCAConfig

    torch.set_num_threads(1)
    with nullcontext() if settings else connected():
        ours = HCAConfig().environment(ENV, env_config={"num_threads": 1})
        algo = (
            (ours.training(**settings) if settings else stock_config())
            .env_runners(num_env_runners=0, num_envs_per_env_runner=ENVS)
            .learners(num_gpus_per_learner=0)
            .training(train_batch_size_per_learner=BATCH, minibatch_size=MINIBATCH)
            .training(num_epochs=EPOCHS, lr=2.5e-4)
            .build_algo()
        )
        pipe.send("ready")
        while pipe.recv():
            start = time.process_time()
            algo.train()
            pipe.send(time.process_time() - start)
        size = sum(
            weights.numel()
            for weights in algo.learner_group._learner.module["default_policy"].parameters()
        )
        pipe.send((size, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))


def ask(pipe, request):
    pipe.send(request)
    return pipe.recv()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6)
    args = parser.parse_args()
    trainers = {
        "RLlib PPO": None,
        "`gated`": {"credit": "gated"},
        "`gated`, float32": {"credit": "gated", "mixed_precision": False},
    }
    spawn = multiprocessing.get_context("spawn")
    pipes = []
    for settings in trainers.values():
        pipe, theirs = spawn.Pipe()
        spawn.Process(target=serve, args=(settings, theirs)).start()
        theirs.close()
        pipe.recv()
        pipes.append(pipe)
    rounds = [[ask(pipe, True) for pipe in pipes] for _ in range(1 + args.rounds)][1:]
    speeds = [BATCH / statistics.median(seconds) for seconds in zip(*rounds, strict=True)]
    totals = [ask(pipe, False) for pipe in pipes]
    stock_speed, stock_peak = speeds[0], totals[0][1]
    print_table(
        ["Trainer", "Weights", "Steps per second", "× RLlib PPO", "Peak MiB", "Of RLlib's"],
        [
            [
                name,
                f"{size:,}",
                f"{speed:,.0f}",
                f"{speed / stock_speed:.2f}",
                f"{peak:,.0f}",
                f"{peak / stock_peak:.0%}",
            ]
            for name, speed, (size, peak) in zip(trainers, speeds, totals, strict=True)
        ],
    )


if __name__ == "__main__":
    main()
