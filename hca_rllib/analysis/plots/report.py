"""The report's pictures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from hca_rllib.analysis.plots import COLOURS, Curve, as_text, draw_curves, style
from hca_rllib.tools.report.compare import Method, Task

MOST_METHODS = len(COLOURS)


def choose_colours(task: Task, tasks: Sequence[Task]) -> dict[str, str]:
    """For the methods that are drawn. Each keeps its colour across tasks if there are enough."""
    names = list(dict.fromkeys(method.name for one in tasks for method in one.methods))
    drawn = [method.name for method in task.methods[:MOST_METHODS]]
    order = names if len(names) <= MOST_METHODS else drawn
    return {name: COLOURS[order.index(name)] for name in drawn}


def curves_of(method: Method, axis: str) -> list[Curve]:
    """By `steps` or `seconds`. A finished seed keeps its last value until the others end."""
    seeds = [seed for seed in method.seeds if len(seed.values)]
    end = max((getattr(seed, axis)[-1] for seed in seeds), default=0)
    return [
        (np.r_[getattr(seed, axis), end], np.r_[seed.values, seed.values[-1]])
        if seed.counts
        else (getattr(seed, axis), seed.values)
        for seed in seeds
    ]


def draw_task(task: Task, metric: str, colours: dict[str, str], standalone: bool) -> Figure:
    """On the page, the heading and the table serve as title and legend."""
    figure = Figure(figsize=(11, 3.7), layout="constrained" if standalone else None)
    margins = {"left": 0.075, "right": 0.985, "bottom": 0.14, "top": 0.97, "wspace": 0.06}
    panels = figure.subplots(1, 2, sharey=True, gridspec_kw={} if standalone else margins)
    for axes, axis in zip(panels, ("steps", "seconds"), strict=True):
        lines = [
            draw_curves(axes, curves, method.name, colours[method.name])
            for method in task.methods[:MOST_METHODS]
            if (curves := curves_of(method, axis))
        ]
        if task.threshold is not None:
            axes.axhline(task.threshold, color="#555555", linestyle=":", linewidth=1)
    style(panels[0], "env steps", metric)
    style(panels[1], "seconds of training")
    if standalone:
        labels = [str(line.get_label()) for line in lines]
        columns = max(1, 110 // (max(map(len, labels)) + 10))
        figure.set_figheight(4.2 + 0.25 * len(lines) / columns)
        figure.suptitle(as_text(task.name))
        figure.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False)
    return figure
