"""Learning curves over seeds, and figures as bytes. Uses no pyplot, so it needs no screen."""

import io
import textwrap
import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter
from numpy.typing import ArrayLike

from hca_rllib.analysis.statistics import mean_band

# Okabe and Ito's colours, which stay apart for colour-blind readers, with grey for their yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c8c")
_POINTS = 200
_SEEDS_DRAWN = 50

Curve = tuple[ArrayLike, ArrayLike]  # rising x, and y


def on_one_grid(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """x [X] and y [seeds, X]. y is NaN outside a seed's own range: nothing is extrapolated."""
    arrays = [(np.asarray(x, float), np.asarray(y, float)) for x, y in curves]
    first, last = min(x[0] for x, _ in arrays), max(x[-1] for x, _ in arrays)
    grid = np.linspace(first, last, _POINTS if last > first else 1)
    return grid, np.array([np.interp(grid, x, y, np.nan, np.nan) for x, y in arrays])


def draw_curves(axes: Axes, curves: Sequence[Curve], label: str, colour: str) -> Line2D:
    """The mean with its 95% band, over thin single seeds. It is dashed where a seed is missing."""
    grid, seeds = on_one_grid(curves)
    mean, low, high = mean_band(seeds)
    if len(seeds) > 1:
        lines = [np.c_[grid, seed] for seed in seeds[:_SEEDS_DRAWN]]
        axes.add_collection(LineCollection(lines, colors=colour, linewidths=0.6, alpha=0.35))
    # With two seeds the band is 13 standard errors wide. It must not set the axis.
    limits = axes.dataLim.frozen()
    axes.fill_between(grid, low, high, color=colour, alpha=0.14, linewidth=0)
    axes.dataLim.set(limits)
    axes.plot(grid, mean, "--", color=colour, linewidth=1.4)
    complete = np.where(np.isnan(seeds).any(0), np.nan, mean)
    marker = "o" if len(grid) == 1 else ""
    (line,) = axes.plot(grid, complete, color=colour, lw=2, marker=marker, label=as_text(label))
    return line


def style(axes: Axes, x_label: str, y_label: str = "") -> None:
    """Light frame and grid, and 20k for 20000."""
    axes.set(xlabel=as_text(x_label), ylabel=as_text(y_label))
    if axes.get_xlim()[1] > 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def as_text(name: str, width: int = 90) -> str:
    """A user's words, which Matplotlib would read as a formula between dollar signs."""
    printable = "".join(letter if letter.isprintable() else " " for letter in name)
    return textwrap.fill(printable, width, max_lines=3).replace("$", r"\$")


def figure_bytes(figure: Figure, kind: str = "png", dpi: int = 110) -> bytes:
    """`kind` is png or svg. An SVG keeps its words as text, in any script that a browser has."""
    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "hca"}), warnings.catch_warnings():
        if kind == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format=kind, dpi=dpi, metadata={"Date": None})
    return buffer.getvalue()
