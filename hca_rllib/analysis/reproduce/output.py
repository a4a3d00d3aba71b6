"""Runs every experiment, and writes pictures with their numbers beside them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hca_rllib.analysis.plots.saving import save_picture
from hca_rllib.analysis.reproduce import panels as experiments
from hca_rllib.analysis.reproduce.agents import METHODS
from hca_rllib.analysis.reproduce.causes import PROBLEMS, Causes, find_causes
from hca_rllib.analysis.reproduce.claims import CLAIMS, Estimate, judge_grid
from hca_rllib.analysis.reproduce.panels import Panel
from hca_rllib.analysis.reproduce.protocol import SETTINGS, Protocol
from hca_rllib.experiments.files import write_atomically, write_json, writing

_FIGURES = {
    "figure3": experiments.figure_3,
    "figure4": experiments.figure_4,
    "figure5": experiments.figure_5,
}
_LABELS = {"state": "State HCA", "return": "Return HCA", "baseline": "Actor-critic"}


def reproduce(out: Path, protocol: Protocol, announce: Callable[[str], None] = print) -> str:
    """Fills `out`, and gives the verdicts on the claims as Markdown."""
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)

    def save(name: str, figure: Figure, numbers: object) -> None:
        save_picture(figure, out / f"{name}.png")
        write_json(out / f"{name}.json", numbers)
        announce(f"Wrote {out / name}.png and .json")

    every_panel: dict[str, Panel] = {}
    for name, run in _FIGURES.items():
        every_panel |= (panels := run(protocol))
        save(name, _draw(panels), {key: _numbers(panel) for key, panel in panels.items()})
    information = experiments.grid_information()
    save("goal_grid", _draw_grid(information), {k: v.tolist() for k, v in information.items()})

    verdicts = _claim_tables(every_panel, information)
    write_atomically(out / "claims.md", verdicts.encode())
    write_atomically(out / "causes.md", _cause_table(find_causes(protocol.runs)).encode())
    announce(f"Wrote {out / 'claims.md'} and causes.md")
    return verdicts


def _numbers(panel: Panel) -> dict[str, object]:
    def summary(setting: str, method: str) -> dict[str, object]:
        values, setups = panel.scores[setting, method]
        return {
            "mean": values.mean(0).round(5).tolist(),
            "std": values.std(0).round(5).tolist(),
            "setups": [asdict(setup) for setup in setups],
        }

    return {"x": panel.x.tolist(), "reference": panel.reference.tolist()} | {
        setting: {method: summary(setting, method) for method in METHODS} for setting in SETTINGS
    }


def _draw(panels: dict[str, Panel]) -> Figure:
    figure = Figure(figsize=(4.2 * len(panels), 6.4), layout="constrained")
    grid = figure.subplots(len(SETTINGS), len(panels), sharey="col")
    for row, (setting, caption) in zip(grid, SETTINGS.items(), strict=True):
        for axes, panel in zip(row, panels.values(), strict=True):
            for method, label in _LABELS.items():
                values = panel.scores[setting, method].values
                mean, std = values.mean(0), values.std(0)
                (line,) = axes.plot(panel.x, mean, "o-" if len(mean) < 10 else "-", label=label)
                axes.fill_between(
                    panel.x, mean - std, mean + std, color=line.get_color(), alpha=0.12, lw=0
                )
            axes.plot(panel.x, panel.reference, "k--", lw=1, label="Optimum or oracle")
            axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
            axes.set_title(f"{panel.title}\n{caption}", fontsize=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _draw_grid(information: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for (reward, bits), style in zip(information.items(), ("o-", "x--", "s-"), strict=True):
        axes.plot(bits, style, label=f"{reward} reward")
    axes.set(xlabel="Step", ylabel="I(A; Z | S), bits", title="GoalGrid, uniform policy, exact")
    axes.legend()
    return figure


def _claim_tables(panels: dict[str, Panel], information: dict[str, np.ndarray]) -> str:
    hindsight = (
        [claim, *(judge(panels[name], setting) for setting in SETTINGS)]
        for name, claim, judge in CLAIMS
    )
    return (
        _table(["Harutyunyan et al.", *SETTINGS.values()], hindsight)
        + "\n"
        + _table(["Arumugam et al.", "Exact"], judge_grid(information).items())
    )


def _cause_table(causes: Causes) -> str:
    rows = (
        [_LABELS[method], change, *map(Estimate.of, values.values())]
        for (method, change), values in causes.items()
    )
    return _table(["Method", "Change", *PROBLEMS], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
