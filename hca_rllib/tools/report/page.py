"""Writes the page, and the pictures and tables beside it."""

import base64
import math
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from hca_rllib.analysis.plots import figure_bytes
from hca_rllib.analysis.plots.report import MOST_METHODS, choose_colours, draw_task
from hca_rllib.experiment_files.naming import folder_name, label
from hca_rllib.experiments.files import write_atomically
from hca_rllib.tools.report.compare import Overall, Task, compare_tasks, count_statuses
from hca_rllib.tools.report.gather import changed_envs, gather
from hca_rllib.tools.report.tables import csv_files


def write_report(
    locations: Sequence[str],
    out: Path,
    metric: str = "return",
    thresholds: Sequence[str] = (),
    png: bool = False,
    csv: bool = False,
) -> str:
    """Gives a summary for the terminal, which ends with the files that were written."""
    seeds, metric = gather(locations, metric)
    notes = changed_envs(seeds)
    tasks = compare_tasks(seeds, thresholds)
    overall = Overall(tasks)
    colours = {task.name: choose_colours(task, tasks) for task in tasks}
    drawn = [task for task in tasks if not math.isnan(task.start)]

    def chart(task: Task, kind: str) -> bytes:
        return figure_bytes(draw_task(task, metric, colours[task.name], kind == "png"), kind)

    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(number=_number, statuses=count_statuses, label=label)
    page = templates.get_template("page.html.jinja").render(
        locations=locations,
        written=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        metric=metric,
        notes=notes,
        seeds=seeds,
        tasks=tasks,
        overall=overall,
        colours=colours,
        charts={task.name: base64.b64encode(chart(task, "svg")).decode() for task in drawn},
        most_methods=MOST_METHODS,
    )
    beside: dict[str, bytes] = {}
    if png:
        for number, task in enumerate(drawn, 1):
            name = folder_name(f"{number}-{re.split('[:/]', task.name)[-1]}")
            beside[f"{name}.png"] = chart(task, "png")
    if csv:
        beside |= {f"{name}.csv": data for name, data in csv_files(tasks, overall).items()}
    files = {out: page.encode(errors="replace")}
    files |= {out.with_name(f"{out.stem}-{name}"): data for name, data in beside.items()}
    for path, data in files.items():
        write_atomically(path, data)
    return "\n".join([*_summary(tasks, metric), *notes, *(f"Wrote {path}" for path in files)])


def _summary(tasks: Sequence[Task], metric: str) -> list[str]:
    lines = []
    for task in tasks:
        lines.append(f"{task.name}: final {metric}, with its 95% interval")
        shown = task.methods[:MOST_METHODS]
        width = max(len(method.name) for method in shown)
        for method in shown:
            final = f"{method.final:.4g}" if method.final else "none yet"
            lines.append(f"  {method.name:{width}}  {final}  ({method.statuses})")
        if others := [seed for method in task.methods[MOST_METHODS:] for seed in method.seeds]:
            lines.append(f"  and more methods on the page ({count_statuses(others)})")
    return lines


def _number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "–"
    if value == math.inf:
        return "not reached"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
