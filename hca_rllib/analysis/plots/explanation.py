"""For each episode a timeline, the estimator's map, and GAE's."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import FuncNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hca_rllib.analysis.plots import COLOURS, as_text
from hca_rllib.analysis.plots.saving import save_picture
from hca_rllib.tools.explain.episodes import Episode, Explanation
from hca_rllib.tools.explain.words import heading, title

_CELLS = 120
_OURS, _GAE, _REWARD = COLOURS[0], COLOURS[1], COLOURS[-1]
# Inches. A fixed layout draws several times faster than a fitted one.
_WIDTH, _ROW, _TOP = 13.0, 3.7, 0.35


def write_picture(explanation: Explanation, path: Path) -> None:
    height = _TOP + _ROW * len(explanation.episodes)
    figure = Figure(figsize=(_WIDTH, height))
    figure.suptitle(as_text(title(explanation), 120), y=1 - 0.1 / height)
    name = as_text(explanation.estimator.rpartition(":")[2], 20)
    for number, episode in enumerate(explanation.episodes, 1):
        floor = height - _TOP - _ROW * number + 0.55

        def panel(left: float, width: float, lift: float = 0, tall: float = 2.7) -> Axes:
            box = left / _WIDTH, (floor + lift) / height, width / _WIDTH, tall / height  # noqa: B023
            return figure.add_axes(box)

        rewards, credits = panel(0.8, 4.7, 1.4, 1.3), panel(0.8, 4.7, 0, 1.3)
        rewards.set_title(heading(number, episode), loc="left", fontsize=11)
        _draw_timeline(rewards, credits, episode, name)
        _draw_maps(panel(6.3, 2.7), panel(9.15, 2.7), panel(12.0, 0.13), episode, name)
    save_picture(figure, path, dpi=90)


def _draw_timeline(rewards: Axes, credits: Axes, episode: Episode, name: str) -> None:
    steps = np.arange(len(episode.rewards))
    width = np.clip(200 / len(steps), 1, 8)
    rewards.vlines(steps, 0, episode.rewards, _REWARD, linewidth=width)
    credits.vlines(steps, 0, episode.credit.sum(1), _OURS, linewidth=width, label=name)
    credits.plot(steps, episode.gae_credit.sum(1), color=_GAE, linewidth=1.2, label="GAE")
    credits.legend(ncols=2, fontsize=9, frameon=False, loc=(0.6, -0.42), columnspacing=1)
    margin = 0.5 + 0.02 * len(steps)
    for axes in (rewards, credits):
        axes.set_xlim(-margin, len(steps) - 1 + margin)
        axes.axhline(0, color="black", linewidth=0.5)
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    rewards.set(ylabel="reward", xticklabels=[])
    credits.set(xlabel="step", ylabel="action's credit")
    credits.margins(y=0.1)
    for step, time in episode.links:
        rewards.vlines(time, 0, episode.rewards[time], _OURS, linewidth=width)
        credits.annotate(
            "",
            (step, episode.credit[step].sum()),
            (time, episode.rewards[time]),
            textcoords=rewards.transData,
            arrowprops={"arrowstyle": "-|>", "color": _OURS, "linewidth": 1.2},
        )


def _draw_maps(ours: Axes, gae: Axes, bar: Axes, episode: Episode, name: str) -> None:
    length = len(episode.rewards)
    size = math.ceil(length / _CELLS)
    maps = [pooled(episode.weights(one), size) for one in (episode.credit, episode.gae_credit)]
    peak = float(np.abs(maps).max()) or 1.0
    # A square root, or one strong link would leave all the others white.
    scale = (lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: x * np.abs(x))
    norm = FuncNorm(scale, -peak, peak)
    far, margin = len(maps[0]) * size - 0.5, 0.5 + 0.04 * length
    for axes, cells, label in zip((ours, gae), maps, (name, "GAE"), strict=True):
        extent = (-0.5, far, far, -0.5)
        image = axes.imshow(cells, "RdBu", norm, extent=extent, interpolation="nearest")
        axes.set(xlim=(-margin, length - 1 + margin), ylim=(length - 1 + margin, -margin))
        axes.set(xlabel="step of the reward", facecolor=image.cmap(0.5))
        axes.set_title(label, fontsize=11)
        axes.locator_params(integer=True)
        if episode.links:
            steps, times = np.transpose(episode.links)
            axes.scatter(times, steps, 150, "none", edgecolors="black", linewidths=0.8)
    ours.set_ylabel("step of the action")
    gae.set_yticklabels([])
    ticks = peak * np.array([-1, -0.25, 0, 0.25, 1])
    bar.figure.colorbar(image, bar, label="credit ÷ reward", ticks=ticks, format="%.3g")


def pooled(cells: np.ndarray, size: int) -> np.ndarray:
    """The value furthest from zero in each square of `size`. A mean would hide a lone link."""
    padded = np.pad(cells, (0, -len(cells) % size))
    squares = padded.reshape(len(padded) // size, size, -1, size)
    high, low = squares.max((1, 3)), squares.min((1, 3))
    return np.where(high >= -low, high, low)
