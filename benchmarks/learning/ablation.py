"""`gated` with one rule at a time switched off, through its thresholds."""

from dataclasses import replace

import numpy as np

from benchmarks.learning import suite
from benchmarks.learning.sections import GATED, log_steps, table

WITHOUT = {
    "Nothing": {},
    "1, unusual steps first": {"unusual": 0.001},
    "2, significance": {"significance": 0},
    "4, only where clear": {"local_significance": 0},
    "2 and 4": {"significance": 0, "local_significance": 0},
    "5, the rest's evidence": {"rest_prior": 0, "rest_significance": 1e9},
    "6, exploration": {"exploration": 0},
    "7, patience": {"patience": 0},
    "8, boldness": {"boldness": 0},
    "10, lead over GAE": {"lead_over_gae": 0},
}
# Rules 11 and 12 are meant for tasks where a clear cost hides a gain that depends on the state.
WITHOUT_ON_COSTS = {
    "Nothing": {},
    "11, caution": {"caution": 0},
    "12, retention": {"retention": 0},
    "11 and 12": {"caution": 0, "retention": 0},
}
STEPS = 80_000
FIXED = [suite.HARD[2], suite.TRAPS[0], suite.TRAPS[2]]
GENERATED = range(100, 120)


def ablation(store):
    control, rows = suite.ORDINARY[0], []
    for name, config in WITHOUT.items():
        settings = _settings(config)
        logs = [_log_steps(store, task, settings, store.seeds) for task in FIXED]
        logs.append([_log_steps(store, suite.generated(n), settings, [1]) for n in GENERATED])
        returns = [t.last("returns", 1) for t in store.trials(control, settings, store.seeds)]
        steps = (f"{np.exp(np.mean(log)) / 1000:.0f}" for log in logs)
        rows.append([name, *steps, f"{np.mean(returns):.0f}"])
    names = *(task.name for task in FIXED), f"{len(GENERATED)} generated tasks"
    return table(["Without", *names, f"{control.name}, return"], rows) + "\n\n" + _on_costs(store)


def _on_costs(store):
    tasks, rows = [suite.generated(n) for n in suite.HIDDEN_GAINS], []
    methods = {name: _settings(config) for name, config in WITHOUT_ON_COSTS.items()}
    for name, settings in (methods | {"Monte Carlo PPO": suite.MONTE_CARLO_PPO}).items():
        trials = [store.trials(task, settings, [2])[0] for task in tasks]
        steps = np.exp(np.mean(log_steps(tasks[0], trials))) / 1000
        ends = [trial.final_success for trial in trials]
        solved = sum(bool(trial.solved_at) for trial in trials)
        rows.append([name, str(solved), f"{steps:.0f}", f"{np.mean(ends):.0%}"])
    return table(["Without", "Solved", "Thousands of steps", "Right at the end"], rows)


def _settings(config):
    return GATED | ({"credit_config": config} if config else {})


def _log_steps(store, task, settings, seeds):
    short = replace(task, name=f"{task.name}, short", steps=STEPS, stops_when_solved=True)
    return log_steps(short, store.trials(short, settings, seeds))
