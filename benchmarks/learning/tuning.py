"""Picks settings for a task, on seeds that no result is reported on."""

import numpy as np

from benchmarks.learning.suite import PPO_GRID, TUNED_PPO

# Every setting gets one seed, and the best four get two more.
ROUNDS = [(None, [100]), (4, [100, 101, 102])]


def tuned_ppo(store, task, score):
    if task.name in TUNED_PPO and not store.retune:
        return TUNED_PPO[task.name]
    return best_of(store, task, PPO_GRID, score)


def best_of(store, task, grid, score):
    """`score(task, trial)` is higher for a better trial."""
    ranked = grid
    for kept, seeds in ROUNDS:
        ranked = sorted(
            ranked[:kept],
            key=lambda settings: (
                -np.mean([score(task, t) for t in store.trials(task, settings, seeds)])
            ),
        )
    return ranked[0]


def speed_of_success(task, trial):
    """Solving sooner wins. Among trials that never solve, more success on the way wins."""
    if trial.solved_at:
        return np.log(task.steps / trial.solved_at)
    return trial.mean_of_first("successes", np.inf) - 1
