"""The README's picture: HalfCheetah with its rewards held to the end."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.late.runs import BINS, curve
from benchmarks.late.suite import DEFAULT, MUJOCO, PPO, SEEDS
from hca_rllib.analysis.plots import COLOURS, draw_curves, style


def draw(store):
    task, figure = MUJOCO[0], Figure(figsize=(8, 3.8), layout="constrained")
    axes, steps = figure.subplots(), np.linspace(0, task.steps, BINS + 1)[1:]
    groups = {
        "PPO with rewards on time": (task.on_time, PPO, COLOURS[-1]),
        "hca-rllib, default settings": (task, DEFAULT, COLOURS[0]),
        "Tuned PPO": (task, store.tuned_ppo(task), COLOURS[1]),
    }
    for label, (paid, settings, colour) in groups.items():
        curves = [(steps, curve(run)) for run in store.runs(paid, settings, SEEDS)]
        draw_curves(axes, curves, label, colour)
    axes.set_title("HalfCheetah, with the whole reward paid after 1,000 steps")
    style(axes, "Env steps", "Return")
    axes.legend(loc="upper left", frameon=False)
    figure.savefig(path := store.folder / "late.png", dpi=100)
    print(f"Wrote {path}")
