"""The README's picture: three robots whose rewards are held to the end."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.late.runs import BINS, curve
from benchmarks.late.suite import DEFAULT, MUJOCO, PPO, ROBOTS, SEEDS
from hca_rllib.analysis.plots import COLOURS, draw_curves, style


def draw(store):
    figure = Figure(figsize=(10.5, 3.6), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(ROBOTS)), MUJOCO, strict=False):
        steps = np.linspace(0, task.steps, BINS + 1)[1:]
        groups = {
            "hca-rllib, default settings": (task, DEFAULT, COLOURS[0]),
            "Tuned PPO": (task, store.tuned_ppo(task), COLOURS[1]),
            "PPO with rewards paid on time": (task.on_time, PPO, COLOURS[-1]),
        }
        for label, (paid, settings, colour) in groups.items():
            curves = [(steps, curve(run)) for run in store.runs(paid, settings, SEEDS)]
            draw_curves(axes, curves, label, colour)
        axes.set_title(task.title)
        style(axes, "Env steps", "Return" if task == MUJOCO[0] else "")
    entries = axes.get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path := store.folder / "late.png", dpi=100)
    print(f"Wrote {path}")
