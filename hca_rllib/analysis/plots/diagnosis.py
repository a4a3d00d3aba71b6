"""A diagnosis, with a panel for each thing that it found."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hca_rllib.analysis.plots import COLOURS, as_text, style
from hca_rllib.tools.diagnose.findings import Result, title

_MEASURED, _FITTED = COLOURS[0], COLOURS[1]


def draw(result: Result) -> Figure | None:
    """None if nothing was found."""
    steps = result.get("by_step", [])
    clear = [group for group in steps if group["significant"]]
    wanted: list[tuple[Any, Callable[[Axes, Result], None], float]] = [
        (result["effect_found"], _draw_sizes, 1.4),
        (result["by_delay"], _draw_delays, 3.0),
        (clear, _draw_information, 2.2),
        (any(group["reward_lag"] for group in steps), _draw_lags, 2.2),
        (clear and "divergence_bits" in clear[0], _draw_divergences, 2.2),
    ]
    panels = [(panel, height) for content, panel, height in wanted if content]
    if not panels:
        return None
    heights = [height for _, height in panels]
    figure = Figure(figsize=(8, 0.5 + sum(heights)), layout="constrained")
    figure.suptitle(as_text(title(result)))
    column = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (panel, _) in zip(column, panels, strict=True):
        panel(axes, result)
    return figure


def _draw_sizes(axes: Axes, result: Result) -> None:
    for place, key in enumerate(("immediate_effect", "late_effect")):
        if result[key]:
            axes.barh(place, result[key], 0.6, color=_MEASURED)
            axes.hlines(place, *result[f"{key}_interval"], color="black")
        else:
            axes.text(0, place, "  cannot tell from zero", va="center", color="grey")
    axes.set(yticks=[0, 1], yticklabels=["at once", "later"], ylim=(1.5, -0.5), xlim=(0, None))
    axes.set_title("How much a step's action changes the reward, with 95% intervals")
    style(axes, "")


def _draw_delays(axes: Axes, result: Result) -> None:
    bars = result["by_delay"]
    edges = _edges(bars, "delay")
    centres, widths = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
    axes.bar(
        centres, _column(bars, "effect") / widths, 0.9 * widths, color=_MEASURED, label="measured"
    )
    axes.vlines(centres, *_column(bars, "effect_interval").T / widths, color="black", lw=0.8)
    axes.stairs(_column(bars, "fitted") / widths, edges, color=_FITTED, lw=1.5, label="fitted")
    marks: dict[str, Any] = {
        "transform": axes.get_xaxis_transform(),
        "clip_on": False,
        "color": "black",
    }
    axes.plot(result["delay_quantiles"], [1] * 3, "v", label="10%, 50%, 90%", **marks)
    axes.legend(frameon=False, fontsize=9, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.2))
    axes.set_title("When the late part arrives", pad=10)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    style(axes, "Steps after the action", "Effect at each delay")


def _draw_information(axes: Axes, result: Result) -> None:
    groups = result["by_step"]
    centres, widths = _by_step(axes, groups, "Bits")
    colours = [_MEASURED if group["significant"] else "lightgrey" for group in groups]
    axes.bar(centres, _column(groups, "information_bits"), 0.9 * widths, color=colours)
    axes.vlines(centres, *_column(groups, "information_interval").T, color="black", lw=0.8)
    axes.set(title="What the return tells about the action; grey may be chance", ylim=(0, None))


def _draw_lags(axes: Axes, result: Result) -> None:
    lags = _column(result["by_step"], "reward_lag")
    centres, _ = _by_step(axes, result["by_step"], "Steps later")
    axes.plot(centres, lags, "o", color=_FITTED, ms=4, clip_on=False)
    axes.set(title="When most of each step's effect arrives", ylim=(0, 1.1 * np.nanmax(lags)))


def _draw_divergences(axes: Axes, result: Result) -> None:
    groups = result["by_step"]
    _by_step(axes, groups, "Action")
    shown = np.where(
        _column(groups, "significant") > 0, _column(groups, "divergence_bits").T, np.nan
    )
    actions, top = np.arange(len(shown) + 1) - 0.5, max(0.01, np.nan_to_num(shown).max())
    mesh = axes.pcolormesh(_edges(groups, "step"), actions, shown, vmin=0, vmax=top)
    axes.figure.colorbar(mesh, label="Bits")
    axes.set_title("How far each action moves the return's distribution")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _by_step(axes: Axes, groups: list[Result], y_label: str) -> tuple[np.ndarray, np.ndarray]:
    """Sets up an axis of steps, and gives the groups' centres and widths on it."""
    edges = _edges(groups, "step")
    axes.set_xlim(edges[0] - 0.01 * edges[-1], 1.01 * edges[-1])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    style(axes, "Step of the episode", y_label)
    return (edges[:-1] + edges[1:]) / 2, np.diff(edges)


def _column(groups: list[Result], key: str) -> np.ndarray:
    return np.array([group[key] for group in groups], float)


def _edges(groups: list[Result], unit: str) -> np.ndarray:
    return np.append(_column(groups, f"first_{unit}"), groups[-1][f"last_{unit}"] + 1) - 0.5
