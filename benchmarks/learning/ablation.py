"""`gated` with one rule at a time switched off, through its thresholds."""

from dataclasses import replace

import numpy as np

from benchmarks.learning import suite
from benchmarks.learning.sections import GATED, log_steps, table

WITHOUT = {
    "Nothing": {},
    "Unusual steps first": {"unusual": 0.001},
    "Significance": {"significance": 0},
    "Lead over GAE": {"lead_over_gae": 0},
    "Only where clear": {"local_significance": 0},
    "The rest's evidence": {"rest_prior": 0, "rest_significance": 1e9},
    "Exploration": {"exploration": 0},
    "Patience": {"patience": 0},
}
STEPS = 50_000
SOLVED = [suite.HARD[2], suite.HARD[7], suite.TRAPS[0], suite.TRAPS[2]]


def ablation(store):
    tasks = [
        replace(t, name=f"{t.name}, short", steps=STEPS, stops_when_solved=True) for t in SOLVED
    ]
    control, rows = suite.ORDINARY[0], []
    for name, config in WITHOUT.items():
        settings = GATED | ({"credit_config": config} if config else {})
        logs = [log_steps(task, store.trials(task, settings, store.seeds)).mean() for task in tasks]
        returns = [t.last("returns", 1) for t in store.trials(control, settings, store.seeds)]
        rows.append(
            [name, *(f"{np.exp(log) / 1000:.0f}" for log in logs), f"{np.mean(returns):.0f}"]
        )
    return table(["Without", *(task.name for task in SOLVED), f"{control.name}, return"], rows)
