"""A run: when it gave credit its own way, and for each episode what was paid and credited."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import FuncNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hca_rllib.analysis.plots import COLOURS, as_text, style
from hca_rllib.redistribution import Schedule
from hca_rllib.tools.explain.delay import payday
from hca_rllib.tools.explain.episodes import Episode, Explanation
from hca_rllib.tools.explain.words import heading, title

_CELLS = 120
_OURS, _GAE, _REWARD = COLOURS[0], COLOURS[1], COLOURS[-1]
# Inches. A fixed layout draws several times faster than a fitted one.
_WIDTH, _FULL, _ROW, _SUMMARY, _TOP = 13.0, 11.8, 3.7, 2.6, 0.35


def draw_run(explanation: Explanation) -> Figure:
    """Maps are drawn only for episodes in which the estimator's credit is not GAE's."""
    acted = {name: curve for name, curve in explanation.activity.items() if curve[1].any()}
    summary = _SUMMARY if acted or explanation.schedule else 0
    height = _TOP + summary + _ROW * len(explanation.episodes)
    figure = Figure(figsize=(_WIDTH, height))
    figure.suptitle(as_text(title(explanation), 120), y=1 - 0.1 / height)
    name = as_text(explanation.estimator.rpartition(":")[2], 20)

    def panel(floor: float, left: float, width: float, tall: float = 2.7) -> Axes:
        return figure.add_axes((left / _WIDTH, floor / height, width / _WIDTH, tall / height))

    floor = height - _TOP - summary + 0.65
    width = 5.3 if acted and explanation.schedule else _FULL
    if acted:
        _draw_activity(panel(floor, 0.8, width, 1.5), acted)
    if explanation.schedule:
        draw_schedule(panel(floor, 0.8 + _FULL - width, width, 1.5), explanation.schedule)
    for number, episode in enumerate(explanation.episodes, 1):
        floor = height - _TOP - summary - _ROW * number + 0.55
        width = _FULL if episode.is_plain_gae else 4.7
        above, below = panel(floor + 1.4, 0.8, width, 1.3), panel(floor, 0.8, width, 1.3)
        above.set_title(heading(number, episode), loc="left", fontsize=11)
        _draw_timeline(above, below, episode, name)
        if not episode.is_plain_gae:
            maps = panel(floor, 6.3, 2.7), panel(floor, 9.15, 2.7), panel(floor, 12.0, 0.13)
            _draw_maps(*maps, episode, name)
    return figure


def _draw_activity(axes: Axes, acted: dict[str, np.ndarray]) -> None:
    for colour, (method, curve) in zip(COLOURS, acted.items(), strict=False):
        axes.plot(*curve, color=colour, label=method, drawstyle="steps-pre", marker=".", ms=2)
    axes.set(title="When each method acted in training", xlim=(0, None), ylim=(0, None))
    axes.legend(fontsize=9, frameon=False)
    style(axes, "env steps", "share")


def draw_schedule(axes: Axes, schedule: Schedule) -> None:
    shares, far = schedule.lag_shares().numpy(), schedule.longest_lag
    if schedule.bands:
        axes.stairs(shares, np.arange(far + 2) - 0.5, fill=True, color=_OURS, ec=_OURS, lw=1)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        style(axes, "steps after the action", "share of late rewards")
        if schedule.payday_share:
            rest = f"and {schedule.payday_share:.0%} {payday(schedule)}"
            axes.text(0.02, 0.9, rest, transform=axes.transAxes)
    else:
        axes.bar_label(
            axes.barh(0, 1, 0.5, color=_OURS),
            [payday(schedule)],
            label_type="center",
            color="white",
        )
        axes.set(yticks=[], ylim=(-0.5, 0.5))
        style(axes, "share of late rewards")
    axes.set_title("When late rewards are paid")


def _draw_timeline(rewards: Axes, credits: Axes, episode: Episode, name: str) -> None:
    steps = np.arange(len(episode.rewards))
    width = np.clip(200 / len(steps), 1, 8)
    rewards.vlines(steps, 0, episode.rewards, _REWARD, linewidth=width)
    lower = episode.credit.sum(1) if episode.earned is None else episode.earned
    credits.vlines(steps, 0, lower, _OURS, linewidth=width, label=name)
    if episode.earned is None and not episode.is_plain_gae:
        credits.plot(steps, episode.gae_credit.sum(1), color=_GAE, linewidth=1.2, label="GAE")
        credits.legend(ncols=2, fontsize=9, frameon=False, loc=(0.6, -0.42), columnspacing=1)
    margin = 0.5 + 0.02 * len(steps)
    for axes in (rewards, credits):
        axes.set_xlim(-margin, len(steps) - 1 + margin)
        axes.axhline(0, color="black", linewidth=0.5)
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    rewards.set(ylabel="paid", xticklabels=[])
    credits.set(xlabel="step", ylabel="action's credit" if episode.earned is None else "earned")
    credits.margins(y=0.1)
    for step, time in episode.links:
        rewards.vlines(time, 0, episode.rewards[time], _OURS, linewidth=width)
        credits.annotate(
            "",
            (step, lower[step]),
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
