"""Keeps the terminal for progress and warnings."""

import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from hca_rllib.experiments.files import writing
from hca_rllib.experiments.periodic import every
from hca_rllib.terminal.standings import Standing, sweep_table

LINE_EVERY_S = 30.0


class _Warnings(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__(logging.WARNING)
        self._console = console
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:  # a sweep's trials repeat theirs
            self._said.add(message)
            self._console.print(f"Warning: {message}", soft_wrap=True)


def plain_console(quiet: bool = False) -> Console:
    """Prints to standard output, and leaves the process's other output where it is."""
    return Console(markup=False, highlight=False, emoji=False, quiet=quiet)


@contextmanager
def warnings_on(console: Console) -> Iterator[None]:
    handler = _Warnings(console)
    if not console.quiet:
        logging.getLogger("hca_rllib").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("hca_rllib").removeHandler(handler)


@contextmanager
def chatter_to(path: Path) -> Iterator[Console]:
    """Sends all output of this process and its children to `path`, and gives the real terminal."""
    with writing(path):
        log_file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    _flush()
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    terminal = open(originals[1], "w", errors="replace", closefd=False)  # noqa: SIM115
    console = Console(file=terminal, markup=False, highlight=False, emoji=False)
    console.size = os.get_terminal_size(originals[1]) if terminal.isatty() else (120, 1000)
    for descriptor in originals:
        os.dup2(log_file, descriptor)
    try:
        yield console
    finally:
        _flush()
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)
        os.close(log_file)


def showing(
    console: Console, standings: Sequence[Standing], rank_by: str
) -> AbstractContextManager[object]:
    """A bar or table that is redrawn in place. Into a file or pipe, a copy now and then."""

    def view() -> RenderableType:
        if standings[0].trial.name:
            return sweep_table(standings, rank_by, max_rows=max(console.height - 6, 3))
        return _bar(standings[0])

    if not (console.is_terminal or console.is_jupyter):
        return every(LINE_EVERY_S, lambda: console.print(view()))
    return Live(
        console=console,
        get_renderable=view,
        refresh_per_second=2,
        transient=True,
        redirect_stdout=console.file is sys.stdout,  # a script's prints then appear above the bar
        redirect_stderr=False,
    )


def scores_of(row: Mapping[str, float], *names: str) -> list[str]:
    shown = [name for name in names if name in row]
    shown += [name for name in ("env_faults",) if name in row]
    if "return" not in row and "reward_per_step" in row:
        shown.insert(0, "reward_per_step")
    return [f"{name} {row[name]:.4g}" for name in shown]


def _bar(standing: Standing) -> Table:
    row, total = standing.row, standing.trial.config["steps"]
    steps = row.get("env_steps", 0)
    facts = [f"{steps:,}/{total:,}"]
    facts += scores_of(row, "return", "eval/return")
    if stalled := standing.stalled_s:
        facts.append(f"stalled: no batch for {stalled:.0f} s")
    elif steps and row["seconds"]:
        speed = steps / row["seconds"]
        left = timedelta(seconds=round(max(total - steps, 0) / speed))
        facts += [f"{speed:,.0f} steps/s", f"{left} left"]
    line = Table.grid(padding=(0, 2))
    line.add_row(ProgressBar(total, steps, width=10), *facts)
    return line


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # the log may be on a full disk
            stream.flush()
