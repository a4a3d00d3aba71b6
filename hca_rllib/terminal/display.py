"""Keeps the terminal for progress and warnings, and turns stop signals into a request."""

from __future__ import annotations

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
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

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(f"Warning: {record.getMessage()}", soft_wrap=True)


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
    handler = _Warnings(console)
    logging.getLogger("hca_rllib").addHandler(handler)
    for descriptor in originals:
        os.dup2(log_file, descriptor)
    try:
        yield console
    finally:
        _flush()
        logging.getLogger("hca_rllib").removeHandler(handler)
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

    if not console.is_terminal:
        return every(LINE_EVERY_S, lambda: console.print(view()))
    return Live(
        console=console,
        get_renderable=view,
        refresh_per_second=2,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )


@contextmanager
def catching_signals() -> Iterator[Callable[[], int]]:
    """Gives a function that returns the stop signal received, or 0. Ctrl-C again kills."""
    received = [0]
    numbers = (signal.SIGINT, signal.SIGTERM)

    def note(number: int, frame: object) -> None:
        received[0] = number
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    before = [signal.signal(number, note) for number in numbers]
    try:
        yield lambda: received[0]
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


def _bar(standing: Standing) -> Table:
    row, total = standing.row, standing.trial.config["steps"]
    steps = row.get("env_steps", 0)
    facts = [f"{steps:,}/{total:,}"]
    if "return" in row:
        facts.append(f"return {row['return']:.4g}")
    if steps and row["seconds"]:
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
