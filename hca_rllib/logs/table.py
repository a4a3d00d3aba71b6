"""A log as its user keeps it: one row for each step."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from hca_rllib.errors import UserError

MAX_ROWS = 5_000_000
MAX_COLUMNS = 1_000
MAX_CELLS = 100_000_000


@dataclass(frozen=True)
class Columns:
    """Which column is which. Names match in any letter case."""

    episode: str = "episode"
    action: str | Sequence[str] = "action"
    reward: str = "reward"
    probability: str | None = None  # by default `probability`, if there is one
    order: str | Sequence[str] = ()
    drop: str | Sequence[str] = ()
    decimal: str | None = None  # by default, whichever mark the numbers show

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise UserError(f"--decimal takes '.' or ',', not {self.decimal!r}.")


@dataclass(frozen=True)
class Table:
    """The index of `rows` is what messages call each row. For CSV, it counts as a spreadsheet."""

    name: str
    rows: pd.DataFrame
    separator: str = ","
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        check_size(self.name, *self.rows.shape)
        if self.rows.empty:
            raise UserError(f"{self.name} has no rows.")


def check_size(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise UserError(
            f"{name} has {rows:,} rows and {columns:,} columns. The limits are {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Use a sample of its episodes, or "
            "fewer columns."
        )


def folded(name: object) -> str:
    """A name without what people do not see as a difference: letter case and extra spaces."""
    return " ".join(str(name).casefold().replace("_", " ").split())


def listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
