"""Success over env steps, for every estimator on every hard task."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.learning import suite
from benchmarks.learning.papers import paper_estimators
from benchmarks.learning.sections import SHOWN_STEPS, contenders
from hca_rllib.analysis.statistics import mean_band

COLOURS = {
    "gated": "#0072b2",
    "tuned PPO": "#d55e00",
    "state": "#009e73",
    "return": "#999999",
    "reward": "#cc79a7",
}


def draw_curves(store, path, with_paper_estimators):
    figure = Figure(figsize=(10, 7), layout="constrained")
    grid = np.linspace(0, SHOWN_STEPS, 120, endpoint=False)
    for axes, task in zip(
        figure.subplots(3, 3, sharex=True, sharey=True).flat, suite.HARD, strict=True
    ):
        ours, theirs, _ = contenders(store, task)
        groups = {"gated": ours, "tuned PPO": theirs}
        if with_paper_estimators:
            groups |= paper_estimators(store, task)
        for name, trials in groups.items():
            mean, low, high = mean_band(
                [trial.curve("successes", grid, np.nan) for trial in trials]
            )
            axes.plot(grid / 1000, 100 * mean, color=COLOURS[name], label=name)
            axes.fill_between(
                grid / 1000, 100 * low, 100 * high, color=COLOURS[name], alpha=0.15, lw=0
            )
        axes.set(title=task.name, ylim=(0, 102))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Thousands of env steps")
    figure.supylabel(f"Successful episodes, %  (mean of {len(store.seeds)} seeds, 95% interval)")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    figure.savefig(path, dpi=90)
