"""Steps per CPU second on CartPole, beside stock RLlib PPO and Stable-Baselines3.

All train two 64×64 tanh networks in one thread: 2,048 steps a batch, 4 epochs, minibatches of 512.
"""

import argparse

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from timing import interleaved, print_table

from hca_rllib.launching.embedded_ray import configure_ray, connected

ENV, BATCH, EPOCHS, MINIBATCH, LR = "CartPole-v1", 2048, 4, 512, 1e-3


def rllib_job(config, envs):
    return (
        config.environment(ENV)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=envs)
        .learners(num_gpus_per_learner=0)
        .training(
            train_batch_size_per_learner=BATCH, num_epochs=EPOCHS, minibatch_size=MINIBATCH, lr=LR
        )
        .build_algo()
        .train
    )


def baselines3_job(envs):
    model = PPO(
        "MlpPolicy",
        make_vec_env(ENV, envs),
        n_steps=BATCH // envs,
        n_epochs=EPOCHS,
        batch_size=MINIBATCH,
        learning_rate=LR,
        device="cpu",
    )
    return lambda: model.learn(BATCH, reset_num_timesteps=False)


def main():
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    from hca_rllib import HCAConfig

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=40)
    args = parser.parse_args()
    torch.set_num_threads(1)
    model = DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False)
    stock = PPOConfig().rl_module(model_config=model).training(use_kl_loss=False)
    jobs = {"RLlib PPO": rllib_job(stock, args.envs), "SB3 PPO": baselines3_job(args.envs)}
    for credit in ("gae", "gated", "state", "return"):
        jobs[f"`{credit}`"] = rllib_job(HCAConfig().training(credit=credit), args.envs)
    seconds = interleaved(jobs, args.rounds)
    print_table(
        ["Trainer", "Steps per second", "× RLlib PPO", "× SB3 PPO"],
        [
            [name, f"{BATCH / own:,.0f}"]
            + [f"{seconds[other] / own:.2f}" for other in ("RLlib PPO", "SB3 PPO")]
            for name, own in seconds.items()
        ],
    )


if __name__ == "__main__":
    configure_ray()  # before Ray is imported
    with connected():
        main()
