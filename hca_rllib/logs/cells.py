"""Turns a table's columns into numbers or categories, however their cells are spelled."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype, is_timedelta64_dtype

from hca_rllib.errors import UserError
from hca_rllib.logs.table import Table

_MISSING = r"|-|\?|na|n/a|nan|null|<na>|#(n/a|div/0!|value!|ref!|num!|name\?|null!)"
_PROBED_ROWS = 2000


def _number_pattern(decimal: str) -> str:
    thousands = "," if decimal == "." else "."
    whole = rf"\d+|[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+"
    return rf"[+-]?((({whole})([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?%?|inf(inity)?)"


class CellReader:
    """One decimal mark holds for the whole table."""

    def __init__(self, table: Table, columns: list[pd.Series], decimal: str | None) -> None:
        self._table = table
        self.decimal = decimal or self._find_decimal(columns)

    def read(self, cells: pd.Series) -> pd.Series:
        """Floats with NaN where empty, or a Categorical if most of the cells are not numbers."""
        if is_datetime64_any_dtype(cells) or is_timedelta64_dtype(cells):
            return (cells - cells.min()).dt.total_seconds()
        if is_numeric_dtype(cells):
            return cells.astype("Float64").astype(float)
        if not isinstance(cells.dtype, pd.CategoricalDtype):
            numbers, is_text = self.numbers(cells)
            if not is_text.any():
                return numbers
            # Levels such as 1, 2 and "3+" are categories, but a stray word among amounts is not.
            if is_text.sum() < numbers.count() and numbers.nunique() > 20:
                self.refuse(cells, is_text, "is not a number like the others. Correct or empty it")
        return categories(cells)

    def numbers(self, cells: pd.Series) -> tuple[pd.Series, pd.Series]:
        """The values, and where a cell is neither a number nor empty."""
        if is_numeric_dtype(cells) or is_datetime64_any_dtype(cells):
            return self.read(cells), pd.Series(False, cells.index)
        text = _text(cells)
        if self.decimal == ".":
            with suppress(pa.ArrowInvalid):
                return _floats(text), pd.Series(False, cells.index)
        codes, spellings = text.factorize()
        plain = _plain(pd.Series(spellings))
        is_number = plain.str.fullmatch(_number_pattern(self.decimal))
        is_text = ~is_number & ~plain.str.fullmatch(f"(?:{_MISSING}|none)")
        digits = plain.where(is_number, "nan").str.replace(
            "[, '%]" if self.decimal == "." else "[. '%]", "", regex=True
        )
        values = _floats(digits.str.replace(",", ".")) / np.where(plain.str.endswith("%"), 100, 1)
        # A column that holds no number at all is text, also if it only says "none".
        is_text |= ~is_number.any() & (plain == "none")
        return (
            pd.Series(values.to_numpy()[codes], cells.index),
            pd.Series(is_text.to_numpy(bool)[codes], cells.index),
        )

    def times(self, cells: pd.Series) -> np.ndarray:
        """Numbers, or ISO dates as seconds. NaN for others, since 01/02 may be either month."""
        values, is_text = self.numbers(cells)
        if is_text.any():
            dates = pd.to_datetime(_text(cells), errors="coerce", utc=True, format="ISO8601")
            values = self.read(dates) if dates.count() > values.count() else values
        return values.to_numpy()

    def refuse(self, cells: pd.Series, where: pd.Series | np.ndarray, problem: str) -> None:
        """Names the first cell of `where`, if there is one."""
        if (marks := np.asarray(where)).any():
            first, others = int(marks.argmax()), int(marks.sum()) - 1
            value = _text(cells.iloc[[first]]).iloc[0][:60]
            raise UserError(
                f"{self._table.name}, row {cells.index[first]}, column {cells.name!r}: "
                f"{repr(value) if value else 'an empty cell'} {problem}."
                + (f" So it is in {others:,} more rows." if others else "")
            )

    def _find_decimal(self, columns: list[pd.Series]) -> str:
        votes, unclear = {".": 0, ",": 0}, None
        for column in columns:
            if is_numeric_dtype(column):
                continue
            marked = _text(column).str.contains("[.,]")
            cells = column[marked.to_numpy(bool)].iloc[:_PROBED_ROWS]
            plain = _plain(_text(cells))
            point, comma = (plain.str.fullmatch(_number_pattern(mark)) for mark in votes)
            if 2 * (point | comma).sum() > len(cells):
                votes["."] += (point & ~comma).sum()
                votes[","] += (comma & ~point).sum()
                # In a file with semicolons, 1.234 is as doubtful as 1,234 is in any.
                marks = "[,.]" if self._table.separator == ";" else ","
                if (either := point & comma & plain.str.contains(marks)).any():
                    unclear = cells, either
        if unclear and not any(votes.values()):
            self.refuse(*unclear, "may have decimals or thousands. Give --decimal . or --decimal ,")
        return max(votes, key=lambda mark: votes[mark])


def categories(cells: pd.Series) -> pd.Series:
    """Spellings that differ in case, spaces or a full stop are one, named by the commonest."""
    codes, spellings = _text(cells).factorize()
    spellings = pd.Series(spellings)
    keys = spellings.str.normalize("NFKC").str.lower().str.removesuffix(".")
    keys = keys.mask(keys.str.fullmatch(r"|#.*[!?]|#n/a"))
    merged, _ = keys.factorize(sort=True)
    by_count = np.argsort(-np.bincount(codes), kind="stable")
    names = spellings.iloc[by_count].groupby(merged[by_count]).first().drop(-1, errors="ignore")
    return pd.Series(pd.Categorical.from_codes(merged[codes], names.astype(str)), cells.index)


def identifiers(cells: pd.Series) -> pd.Series:
    """Exactly as written, since ids may differ in case or in their twentieth digit."""
    text = _text(cells)
    return text.mask(text == "")


def _text(cells: pd.Series) -> pd.Series:
    return cells.astype("string[pyarrow]").fillna("").str.strip()


def _plain(text: pd.Series) -> pd.Series:
    """Without currency signs, and with an accountant's (5) or 5- as -5."""
    if text.str.contains(r"[^ -~]").any():
        text = text.str.normalize("NFKC").str.replace("−", "-").str.replace("’", "'")
    text = text.str.lower().str.replace(r"\s*[$€£¥₹]\s*|\s+(%)", r"\1", regex=True)
    return text.str.replace(r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2", regex=True)


def _floats(text: pd.Series) -> pd.Series:
    return pd.Series(pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False), text.index)
