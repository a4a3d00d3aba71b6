"""Opens a log of any kind as a table."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from gymnasium import Space, spaces
from pyarrow import parquet

from hca_rllib.errors import UserError
from hca_rllib.extras import require_extra
from hca_rllib.logs.csv_file import read_csv
from hca_rllib.logs.table import Columns, Table, check_size

_PARQUET = (".parquet", ".pq")
_TEXT = (".csv", ".tsv", ".txt")
_OTHER_TABLES = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".gz", ".zip", ".hdf5", ".feather")


def is_log(source: Any) -> bool:
    """Whether it names a log, and so no env or run."""
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, pd.DataFrame) or hasattr(source, "iterate_episodes")
    path = Path(source).expanduser()
    is_table = path.suffix.lower() in (*_PARQUET, *_TEXT, *_OTHER_TABLES)
    return is_table or os.path.isfile(path) or _minari_folder(path) is not None


def open_table(source: Any, columns: Columns) -> Table:
    if isinstance(source, pd.DataFrame):
        named = [name for name in source.index.names if name not in (None, *source.columns)]
        return Table("The DataFrame", source.reset_index(named) if named else source)
    if not isinstance(source, str | os.PathLike):
        return _minari_table(source)
    path = Path(source).expanduser()
    try:
        if folder := _minari_folder(path):
            require_extra("minari", "minari")
            from minari import MinariDataset

            return _minari_table(MinariDataset(folder))
        if path.suffix.lower() in _OTHER_TABLES:
            raise UserError(f"Cannot read {path.suffix} files. Save {path} as CSV or Parquet.")
        return _read_parquet(path) if path.suffix.lower() in _PARQUET else read_csv(path, columns)
    except UserError:
        raise
    except (OSError, ValueError, KeyError, ImportError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', 0) or error}") from error


def _read_parquet(path: Path) -> Table:
    path.stat()  # for a plain message if it is missing
    dataset = parquet.ParquetDataset(path)
    rows = sum(part.metadata.num_rows for part in dataset.fragments)
    check_size(str(path), rows, len(dataset.schema))
    frame = open_table(dataset.read().flatten().to_pandas(), Columns()).rows
    return Table(str(path), frame.set_axis(range(1, rows + 1)))


def _minari_folder(path: Path) -> Path | None:
    """Of a dataset that is on this machine, given by its folder or its id. Nothing is downloaded."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    for folder in (path, path / "data", root / path / "data"):
        if folder.resolve().name == "data" and os.path.isfile(folder / "metadata.json"):
            return folder
    return None


def _minari_table(dataset: Any) -> Table:
    shapes = dataset.observation_space, dataset.action_space
    check_size(dataset.id, dataset.total_steps, sum(map(_width, shapes)))
    episodes = ((one.id, one.observations, one.actions, one.rewards) for one in dataset)
    return episodes_table(dataset.id, episodes, *shapes)


def episodes_table(
    name: str,
    episodes: Iterable[tuple[int, Any, Any, np.ndarray]],
    observation_space: Space[Any],
    action_space: Space[Any],
) -> Table:
    """From each episode's id, and its observations, actions and rewards as arrays over steps."""
    parts: dict[str, list[np.ndarray]] = {}
    discrete = set()
    for number, observations, actions, rewards in episodes:
        for column, values, is_discrete in (
            ("episode", np.full(len(rewards), number), False),
            *_flat_columns("observation", observations, observation_space),
            *_flat_columns("action", actions, action_space),
            ("reward", rewards, False),
        ):
            parts.setdefault(column, []).append(values[: len(rewards)])
            discrete |= {column} if is_discrete else set()
    rows = pd.DataFrame({column: np.concatenate(values) for column, values in parts.items()})
    return Table(name, rows.astype(dict.fromkeys(discrete, "category")))


def _width(space: Any) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_width, space.values() if isinstance(space, spaces.Dict) else space))
    return int(np.prod(space.shape or 1))


def _flat_columns(name: str, values: Any, space: Any) -> Iterator[tuple[str, np.ndarray, bool]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _flat_columns(f"{name}[{key}]", values[key], part)
        return
    columns = np.asarray(values).reshape(len(values), -1).T
    for index, column in enumerate(columns):
        yield f"{name}[{index}]" if len(columns) > 1 else name, column, type(space) is not spaces.Box
