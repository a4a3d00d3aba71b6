"""A diagnosis by step of the episode."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def draw(result: dict[str, Any]) -> Figure:
    groups = result["by_step"]

    def column(key: str) -> np.ndarray:
        return np.array([group[key] for group in groups], float)

    edges = np.append(column("first_step"), groups[-1]["last_step"] + 1) - 0.5
    centres = (edges[:-1] + edges[1:]) / 2
    has_actions = "divergence_bits" in groups[0]
    figure = Figure(figsize=(8, 6.5 if has_actions else 4.5), layout="constrained")
    information, lags, *rest = figure.subplots(2 + has_actions, sharex=True)
    figure.suptitle(f"{result['env']}, {result['policy']} policy", parse_math=False)

    colours = ["C0" if group["significant"] else "lightgrey" for group in groups]
    information.bar(centres, column("information_bits"), 0.9 * np.diff(edges), color=colours)
    information.vlines(centres, *column("information_interval").T, color="black", lw=0.8)
    information.set(ylabel="Bits", title="I(A; Z | S), with 95% intervals; grey may be chance")
    information.set_ylim(bottom=0)

    lags.plot(centres, column("reward_lag"), "o", color="C1", ms=4, clip_on=False)
    lags.set(ylabel="Steps later", title="When the rewards that depend on the action arrive")
    lags.set_ylim(0, 1.1 * max(1.0, *np.nan_to_num(column("reward_lag"))))

    for axes in rest:
        divergences = column("divergence_bits").T
        actions = np.arange(len(divergences) + 1) - 0.5
        shown = np.where(column("significant") > 0, divergences, np.nan)
        top = max(0.01, np.nan_to_num(shown).max())
        figure.colorbar(axes.pcolormesh(edges, actions, shown, vmin=0, vmax=top), label="Bits")
        axes.set(ylabel="Action", title="KL(p(Z | s, a) ‖ p(Z | s)), where it is not chance")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    last = (rest or [lags])[0]
    last.set_xlabel("Step of the episode")
    last.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
