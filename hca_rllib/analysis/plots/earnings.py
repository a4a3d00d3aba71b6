"""A log: what each action was paid and what it earned, the delay, and the columns that matter."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hca_rllib.analysis.plots import COLOURS, as_text, style
from hca_rllib.analysis.plots.explanation import draw_schedule
from hca_rllib.tools.explain.earnings import Earnings

_MOST_FEATURES = 10


def draw_earnings(earnings: Earnings) -> Figure:
    means, features = earnings.by_action, earnings.features.head(_MOST_FEATURES)
    heights = [1.2 + 0.35 * len(means)]
    heights += [2.2] * bool(earnings.schedule) + [1 + 0.25 * len(features)] * bool(features.any())
    figure = Figure(figsize=(8, 0.5 + sum(heights)), layout="constrained")
    figure.suptitle(as_text(earnings.log.table.name))
    panels = iter(figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0])
    _draw_means(next(panels), means)
    if earnings.schedule:
        draw_schedule(next(panels), earnings.schedule)
    if features.any():
        axes = next(panels)
        axes.barh(range(len(features)), features, color=COLOURS[0])
        _label_rows(axes, list(features.index), "What changes a step's earnings")
        style(axes, "standard deviation of `earned` that is due to the column")
    return figure


def _draw_means(axes: Axes, means: pd.DataFrame) -> None:
    places = np.arange(len(means))
    axes.barh(places - 0.2, means["paid"], 0.4, color=COLOURS[-1], label="paid on that step")
    axes.barh(places + 0.2, means["earned"], 0.4, color=COLOURS[0], label="earned")
    axes.hlines(places + 0.2, means["low"], means["high"], color="black")
    names = means["action"]
    if means["column"].nunique() > 1:
        names = means["column"] + ": " + names
    _label_rows(axes, list(names), "The mean by action, with 95% intervals")
    axes.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    style(axes, "reward")


def _label_rows(axes: Axes, names: list[str], title: str) -> None:
    axes.set_yticks(range(len(names)), [as_text(name[:30]) for name in names])
    axes.set(title=title, ylim=(len(names) - 0.5, -0.5))
