"""The papers' estimators, tuned for each task by the same search as PPO."""

from dataclasses import replace
from itertools import product

from benchmarks.learning import suite
from benchmarks.learning.sections import contenders, log_steps, table, thousands
from benchmarks.learning.tuning import best_of, speed_of_success

_THRESHOLDS = "hindsight_threshold", [0.5, 1.0, 2.0]
# Each estimator's search covers the entropy bonus, the classifier's rate, and this.
OWN_SETTING = {"reward": _THRESHOLDS, "state": _THRESHOLDS, "return": ("lr", [1e-3, 3e-3, 1e-2])}
TUNING_STEPS = 80_000


def tuned(store, task, name):
    key, values = OWN_SETTING[name]
    grid = [
        suite.MONTE_CARLO_PPO
        | {"credit": name, "entropy_coeff": entropy, "hindsight_lr": rate, key: value}
        for entropy, rate, value in product([0.003, 0.03], [3e-4, 3e-3], values)
    ]
    short = replace(task, name=f"{task.name}, tuning", steps=TUNING_STEPS)
    return best_of(store, short, grid, speed_of_success)


def paper_estimators(store, task):
    return {name: store.trials(task, tuned(store, task, name), store.seeds) for name in OWN_SETTING}


def other_estimators(store):
    rows, choices, wins = [], [], dict.fromkeys(OWN_SETTING, 0)
    for task in suite.HARD:
        ppo, groups = contenders(store, task)[1], paper_estimators(store, task)
        rows.append([task.name, *(thousands(task, group) for group in (ppo, *groups.values()))])
        choices.append([task.name, *(_describe(tuned(store, task, name)) for name in groups)])
        for name, group in groups.items():
            wins[name] += log_steps(task, group).mean() < log_steps(task, ppo).mean()
    rows.append(["Tasks with fewer steps than PPO", "", *map(str, wins.values())])
    names = [f"`{name}`" for name in OWN_SETTING]
    steps = table(["Thousands of steps", "Tuned PPO", *names], rows)
    return f"{steps}\n\n{table(['Entropy, hindsight_lr, own setting', *names], choices)}"


def _describe(settings):
    keys = "entropy_coeff", "hindsight_lr", OWN_SETTING[settings["credit"]][0]
    return ", ".join(f"{settings[key]:g}" for key in keys)
