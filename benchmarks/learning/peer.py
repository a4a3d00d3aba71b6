"""Stable-Baselines3's PPO with our batch and learning rate, to check our own baseline."""

import gymnasium
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.learning.trials import Trial
from hca_rllib.lookup import import_named
from hca_rllib.sampling.planner import SMALLEST_BATCH
from hca_rllib.settings import DEFAULT_ENVS, Settings


def _make(name):
    is_id = "-v" in name
    return gymnasium.make(name) if is_id else import_named(name, "env")()


def train_peer(task, settings, seed, steps, at_least):
    ours = Settings()
    model = PPO(
        "MlpPolicy",
        make_vec_env(lambda: _make(task.env.env), DEFAULT_ENVS, seed=1000 * seed),
        learning_rate=ours.lr,
        n_steps=SMALLEST_BATCH // DEFAULT_ENVS,
        batch_size=ours.minibatch_size,
        n_epochs=4,
        gamma=task.gamma,
        ent_coef=0.01,
        seed=1000 * seed,
        device="cpu",
    )
    trial = Trial([], [], [], [], [])
    while model.num_timesteps < steps:
        model.learn(SMALLEST_BATCH, reset_num_timesteps=False)
        returns = [episode["r"] for episode in model.ep_info_buffer]
        model.ep_info_buffer.clear()
        trial.steps.append(model.num_timesteps)
        trial.episodes.append(len(returns))
        trial.returns.append(float(np.mean(returns)) if returns else None)
    return trial
