"""Training runs with the settings that `hca train` gives them, kept on disk."""

import json
import time
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.late.suite import ppo_candidates
from benchmarks.store import load_or_compute
from hca_rllib.experiment_files.experiment import load_experiment
from hca_rllib.experiment_files.naming import label
from hca_rllib.experiments.run_folder import settings_of
from hca_rllib.sampling.envs import make_env
from hca_rllib.sampling.loop import LocalTrainer
from hca_rllib.settings import EnvSettings, Settings

BINS = 40
FINAL_BINS = 4
TUNING_SEEDS = 100, 101


def train(task, changes, seed, steps):
    """A row for each batch, as `summarise` reads it."""
    config = load_experiment(task.env).trials[0].config
    if "train_batch_size_per_learner" in changes:
        config = config | {"rollout_fragment_length": "auto"}
    settings = Settings(**settings_of(Settings, config | changes))
    env = EnvSettings(env=task.env, reward_delay=task.delay)
    batches, clocks = [], []
    with closing(LocalTrainer(env, settings, seed, config["num_envs_per_env_runner"])) as trainer:
        if stage := trainer.updater.redistributor:
            stage.register_forward_pre_hook(lambda *_: clocks.append(-time.process_time()))
            stage.register_forward_hook(lambda *_: clocks.append(time.process_time()))
        started = time.process_time()
        while trainer.env_steps < steps:
            ended, scalars = trainer.step()
            played = trainer.env_steps, sum(ended.returns), len(ended.returns)
            seconds = time.process_time() - started, sum(clocks)
            batches.append([*played, float(scalars.get("redistribution_on", 0)), *seconds])
    return batches


def summarise(batches, steps):
    """Returns and episode counts in `BINS` equal parts of the first `steps`, and the CPU time."""
    last = next(index for index, batch in enumerate(batches) if batch[0] >= steps)
    played, totals, episodes, acting, seconds, stage_seconds = np.array(batches[: last + 1]).T
    parts = np.minimum((played - 1) * BINS // steps, BINS - 1).astype(int)
    return {
        "totals": np.bincount(parts, totals, BINS),
        "episodes": np.bincount(parts, episodes, BINS),
        "acting": acting.mean(),
        "seconds": seconds[-1],
        "stage_seconds": stage_seconds[-1],
    }


def final_score(run):
    """The mean return in the last tenth of the steps."""
    return sum(run["totals"][-FINAL_BINS:]) / sum(run["episodes"][-FINAL_BINS:])


def curve(run):
    """[BINS] mean returns. A part in which no episode ended repeats the one before it."""
    totals, episodes = np.array(run["totals"]), np.array(run["episodes"])
    known = np.flatnonzero(episodes)
    latest = known[(known.searchsorted(np.arange(BINS), "right") - 1).clip(0)]
    return totals[latest] / episodes[latest]


@cache
def random_score(env_id, steps=30_000):
    with closing(make_env(EnvSettings(env=env_id))) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        total, episodes, ended = 0.0, 0, False
        while steps > 0 or not ended:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total, steps = total + float(reward), steps - 1
            if ended := terminated or truncated:
                episodes += 1
                env.reset()
    return total / episodes


@dataclass(frozen=True)
class Store:
    folder: Path

    def runs(self, task, changes, seeds, steps=None):
        steps = steps or task.steps
        folder = self.folder / task.title / (label(changes) or "default")
        seed_of = {f"{seed}-{steps}": seed for seed in seeds}

        def compute(name):
            # Training does not know its budget, so a longer run holds every shorter one.
            for path in folder.glob(f"{seed_of[name]}-*.json"):
                if (batches := json.loads(path.read_text()))[-1][0] >= steps:
                    return batches
            return train(task, changes, seed_of[name], steps)

        return [summarise(run, steps) for run in load_or_compute(folder, seed_of, compute)]

    def tuned_ppo(self, task):
        """Each candidate gets a third of the budget, and the best three all of it, anew."""
        task, ranked = task.tuned_on, ppo_candidates()
        for kept, seed, steps in zip((None, 3), TUNING_SEEDS, (task.steps // 3, None), strict=True):
            scores = [final_score(self.runs(task, c, [seed], steps)[0]) for c in ranked[:kept]]
            ranked = [ranked[index] for index in np.argsort(scores)[::-1]]
        return ranked[0]
