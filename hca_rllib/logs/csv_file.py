"""Reads CSV files as spreadsheets save them, and writes ones that are safe to open in one."""

import csv
import io
import json
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from hca_rllib.errors import UserError
from hca_rllib.experiments.files import write_atomically
from hca_rllib.logs.table import Columns, Table, check_size, folded, listed

MAX_BYTES = 2**30
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100  # rows
_ROWS_AT_ONCE = 100_000
# What a spreadsheet would run as a formula, unless it is only a signed number.
_FORMULA, _SIGNED_NUMBER = r"\s*[=+\-@]|[\t\r]", r"\s*[+\-][\d.,\s]*([eE][+\-]?\d+)?"


def read_csv(path: Path, columns: Columns) -> Table:
    """Every cell stays the text that it was, so that the rows can be written back unchanged."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than 1 GB. Use Parquet, or a sample of its episodes.")
    data = path.read_bytes()
    encoding = json.detect_encoding(data)  # UTF-8, or what a byte-order mark says
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding, newline="")
        separator, above, header = _find_header(list(islice(text, _HEADER_WITHIN)), columns)
        check_size(str(path), data.count(b"\n") - above - 1, len(header))
        text.seek(0)
        next(islice(csv.reader(text, delimiter=separator), above, None), None)
        rows = _read_rows(text, separator, len(header))
    except UnicodeError as error:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except (csv.Error, pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise UserError(
            f"{path} has a row with more cells than its header, or a quote that never closes. "
            f"Below the header: {str(error).strip()}"
        ) from error
    rows.columns, rows.index = header, rows.index + above + 2
    is_filled = np.array([cells.str.strip() != "" for _, cells in rows.items()], bool)
    is_filled = is_filled.reshape(rows.shape[::-1])
    is_named = np.array([bool(name.strip()) for name in header], bool)
    rows = rows.loc[is_filled.any(0), is_filled.any(1) | is_named]
    return Table(str(path), rows, separator, encoding)


def _find_header(lines: list[str], columns: Columns) -> tuple[str, int, list[str]]:
    """The separator, and the place and cells of the first row that names the most known columns."""
    wanted = {folded(name) for name in (columns.episode, columns.reward, *listed(columns.action))}
    candidates = [
        (separator, above, cells)
        for separator in _SEPARATORS
        for above, cells in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    ]

    def fit(candidate: tuple[str, int, list[str]]) -> tuple[int, int]:
        names = [folded(cell) for cell in candidate[2] if cell.strip()]
        return len(wanted.intersection(names)), len(names)

    return max(candidates, key=fit, default=(",", 0, []))


def _read_rows(text: io.TextIOWrapper, separator: str, width: int) -> pd.DataFrame:
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # it warns when it drops cells
        chunks = pd.read_csv(
            text,
            sep=separator,
            names=range(width + 1),  # some programs end each row with a separator
            index_col=False,
            dtype="string[pyarrow]",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=_ROWS_AT_ONCE,
        )
        rows = pd.concat(chunks).fillna("")
    if (is_long := rows.pop(width).str.strip() != "").any():
        raise csv.Error(f"line {is_long.argmax() + 1}")
    return rows


def write_csv(rows: pd.DataFrame, path: Path, like: Table, decimal: str) -> None:
    safe = rows.apply(_as_text)
    header = _as_text(pd.Series(rows.columns.map(str))).tolist()
    buffer = io.BytesIO()
    safe.to_csv(
        buffer,
        sep=like.separator,
        header=header,
        index=False,
        encoding=like.encoding,
        decimal=decimal,
        lineterminator="\r\n",  # as in RFC 4180; it also gets a lone \r in a cell quoted
    )
    write_atomically(path, buffer.getvalue())


def _as_text(cells: pd.Series) -> pd.Series:
    """A leading apostrophe keeps a spreadsheet from running the cell."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    text = cells.astype("string[pyarrow]").fillna("")
    is_formula = text.str.match(f"(?:{_FORMULA})") & ~text.str.fullmatch(_SIGNED_NUMBER)
    return text.mask(is_formula, "'" + text[is_formula])
