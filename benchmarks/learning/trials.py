"""One training run, kept on disk so that an interrupted benchmark resumes."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.store import load_or_compute
from hca_rllib.experiment_files.naming import label
from hca_rllib.sampling.envs import make_vector_env
from hca_rllib.sampling.loop import LocalTrainer
from hca_rllib.sampling.sampler import Sampler
from hca_rllib.settings import Settings

GOAL = 0.9
TEST_EPISODES = 200
# A test costs more than an update, so it waits until the training batch is close.
WORTH_TESTING = 0.7


@dataclass
class Trial:
    """One entry for each batch. `returns` and `successes` are means over its `episodes`."""

    steps: list
    episodes: list
    returns: list
    successes: list
    hindsight_shares: list
    solved_at: int | None = None

    def curve(self, name, grid, before):
        """The batch's mean at each step of `grid`, holding the last known one."""
        known = np.array(self.episodes) > 0
        values = np.r_[before, np.array(getattr(self, name), float)[known]]
        starts = np.r_[0, self.steps[:-1]][known]
        return values[starts.searchsorted(grid, "right")]

    def last(self, name, share=0.1):
        """The mean over the episodes of the run's last `share`."""
        counts = np.array(self.episodes) * (np.array(self.steps) > (1 - share) * self.steps[-1])
        return float(np.nansum(counts * np.array(getattr(self, name), float)) / counts.sum())

    @property
    def final_success(self):
        """A run stops once it is solved, so it then counts as the goal."""
        return GOAL if self.solved_at else self.last("successes")

    def mean_of_first(self, name, episodes):
        """Over the first `episodes` episodes, counting the last batch in part."""
        counts = np.diff(np.r_[0, np.minimum(np.cumsum(self.episodes), episodes)])
        return float(np.nansum(counts * np.array(getattr(self, name), float)) / counts.sum())


def train(task, settings, seed, steps, at_least=0):
    """Trains for `steps`, or until the task is solved and `at_least` steps have passed."""
    trial = Trial([], [], [], [], [])
    # The default estimator gets no help: only the others are told the task's discount.
    told = {} if settings.get("credit", "gated") == "gated" else {"gamma": task.gamma}
    resolved = Settings(**told | task.shared | settings)
    with closing(LocalTrainer(task.env, resolved, seed)) as trainer:
        while trainer.env_steps < (at_least if trial.solved_at else steps):
            episodes, metrics = trainer.step()
            trial.steps.append(trainer.env_steps)
            trial.episodes.append(len(episodes.returns))
            trial.returns.append(_mean(episodes.returns))
            trial.successes.append(success := _mean(episodes.successes))
            trial.hindsight_shares.append(metrics.get("hindsight_share", 0))
            if task.stops_when_solved and not trial.solved_at and (success or 0) >= WORTH_TESTING:
                test = play(
                    task, trainer.agent, trainer.env_steps, TEST_EPISODES, max(episodes.lengths)
                )
                if np.mean(test.successes) >= GOAL:
                    trial.solved_at = trainer.env_steps
    return trial


def play(task, agent, seed, copies, steps):
    with closing(make_vector_env(task.env, copies)) as envs:
        return Sampler(envs, agent, seed).sample(steps)[1]


def _mean(values):
    return float(np.mean(values)) if values else None


@dataclass(frozen=True)
class Store:
    folder: Path
    seeds: range = range(1, 6)
    retune: bool = False  # search PPO's settings again, even where the suite records them

    def trials(self, task, settings, seeds, steps=None, at_least=0, train=train):
        def compute(seed):
            return vars(train(task, settings, seed, steps or task.steps, at_least))

        results = load_or_compute(self.folder / task.name / label(settings), seeds, compute)
        return [Trial(**result) for result in results]
