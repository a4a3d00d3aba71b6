"""Each section trains what it needs, and prints a table."""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.stats import gmean

from benchmarks.late import suite
from benchmarks.late.runs import BINS, FINAL_BINS, curve, final_score, random_score
from benchmarks.late.suite import DEFAULT, PPO, SEEDS
from benchmarks.timing import print_table
from hca_rllib.analysis.statistics import mean_interval


def scores(runs):
    return [final_score(run) for run in runs]


def shown(values):
    interval = mean_interval(values)
    return f"{interval:,.0f}" if abs(interval.value) >= 100 else f"{interval:.1f}"


def describe(ppo):
    names = "lambda_", "gamma", "lr", "entropy_coeff", "train_batch_size_per_learner"
    return ", ".join(f"{ppo[name]:g}" if name in ppo else "default" for name in names)


def share_of_budget(runs, score):
    """When the seeds' mean return over the last tenth of the budget first reaches `score`."""
    mean = np.mean([curve(run) for run in runs], 0)
    trailing = uniform_filter1d(mean, FINAL_BINS, mode="nearest", origin=(FINAL_BINS - 1) // 2)
    reached = np.flatnonzero(trailing >= score)
    return (reached[0] + 1) / BINS if len(reached) else np.inf


def recovery(store, tasks):
    rows, recovered = [], []
    for task in tasks:
        late, on_time = store.runs(task, DEFAULT, SEEDS), store.runs(task.on_time, PPO, SEEDS)
        chance = random_score(task.env)
        recovered.append((np.mean(scores(late)) - chance) / (np.mean(scores(on_time)) - chance))
        cells = shown(scores(late)), shown(scores(on_time)), f"{chance:.1f}", f"{recovered[-1]:.0%}"
        rows.append([task.title, *cells])
    rows.append(["Mean", "", "", "", f"{np.mean(recovered):.0%}"])
    print_table(["Task", "Default", "PPO, paid on time", "Random", "Recovered"], rows)


def against_ppo(store, tasks):
    rows, shares = [], []
    for task in tasks:
        ppo = store.tuned_ppo(task)
        ours, theirs = store.runs(task, DEFAULT, SEEDS), scores(store.runs(task, ppo, SEEDS))
        shares.append(share_of_budget(ours, np.mean(theirs)))
        share = f"{shares[-1]:.0%}" if np.isfinite(shares[-1]) else "Not reached"
        rows.append([task.title, shown(scores(ours)), shown(theirs), share, describe(ppo)])
    rows.append(["Geometric mean", "", "", f"{gmean(shares):.0%}", ""])
    header = ["Task", "Default", "Tuned PPO", "Steps to PPO's score", "λ, γ, lr, entropy, batch"]
    print_table(header, rows)


def million(store):
    rows = [
        [
            task.title,
            shown(scores(store.runs(task, DEFAULT, SEEDS[:3]))),
            f"{suite.CLEANRL[task.env]:,}",
        ]
        for task in suite.MILLION
    ]
    print_table(["Task", "Default", "CleanRL's PPO, paid on time"], rows)


def on_time(store):
    rows = []
    for task in suite.ON_TIME:
        ours, theirs = store.runs(task, DEFAULT, SEEDS), store.runs(task, PPO, SEEDS)
        areas = [
            [curve(run).mean() - random_score(task.env) for run in runs] for runs in (ours, theirs)
        ]
        ratio = mean_interval(100 + 100 * np.subtract(*areas) / np.mean(areas[1]))
        acting = np.mean([run["acting"] for run in ours])
        rows.append([task.game, f"{ratio:.0f}", f"{acting:.0%}", f"{added_time(ours):.1%}"])
    print_table(["Task", "Area, % of PPO's", "Batches redistributed", "Time added"], rows)


def added_time(runs):
    """Redistribution's CPU time over that of the rest of training."""
    spent, total = (sum(run[key] for run in runs) for key in ("stage_seconds", "seconds"))
    return spent / (total - spent)


def speed(store):
    tasks = [*suite.MUJOCO, *suite.MINATAR, *suite.OTHERS]
    speeds = [1 / (1 + added_time(store.runs(task, DEFAULT, SEEDS))) for task in tasks]
    rows = [[task.title, f"{share:.0%}"] for task, share in zip(tasks, speeds, strict=True)]
    print_table(["Task", "Speed, of that without redistribution"], rows)


SECTIONS = {
    "mujoco": lambda store: recovery(store, suite.MUJOCO),
    "mujoco-ppo": lambda store: against_ppo(store, suite.MUJOCO),
    "others": lambda store: against_ppo(store, suite.OTHERS),
    "million": million,
    "minatar": lambda store: recovery(store, suite.MINATAR),
    "minatar-ppo": lambda store: against_ppo(store, suite.MINATAR),
    "on-time": on_time,
    "speed": speed,
}
