"""Opens a log of any kind as a table."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from gymnasium import spaces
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
    """Of a dataset on this machine, given by its folder or its id. Nothing is downloaded."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    for folder in (path, path / "data", root / path / "data"):
        if folder.resolve().name == "data" and os.path.isfile(folder / "metadata.json"):
            return folder
    return None


def _minari_table(dataset: Any) -> Table:
    shapes = spaces.Dict(observation=dataset.observation_space, action=dataset.action_space)
    check_size(dataset.id, dataset.total_steps, space_width(shapes))
    episodes = list(dataset)
    lengths = [len(episode.rewards) for episode in episodes]

    def joined(parts: list[Any]) -> Any:
        """Without each episode's last observation, on which no action was taken."""
        if isinstance(parts[0], dict | tuple):
            keys = parts[0] if isinstance(parts[0], dict) else range(len(parts[0]))
            return {key: joined([part[key] for part in parts]) for key in keys}
        return np.concatenate([part[:size] for part, size in zip(parts, lengths, strict=True)])

    if not episodes:
        raise UserError(f"{dataset.id} has no episodes.")
    columns = {"episode": np.repeat([episode.id for episode in episodes], lengths)}
    for name in ("observation", "action"):
        values = joined([getattr(episode, f"{name}s") for episode in episodes])
        columns |= flat_columns(name, values, shapes[name])
    columns["reward"] = joined([episode.rewards for episode in episodes])
    return Table(dataset.id, pd.DataFrame(columns))


def space_width(space: Any) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(space_width, space.values() if isinstance(space, spaces.Dict) else space))
    return int(np.prod(space.shape or 1))


def flat_columns(name: str, values: Any, space: Any) -> dict[str, Any]:
    """A batch of values of `space`, as a column for each number. Choices are categories."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        columns: dict[str, Any] = {}
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            with suppress(KeyError):  # text in an env's observation is not kept
                columns |= flat_columns(f"{name}[{key}]", values[key], part)
        return columns
    entries = np.asarray(values).reshape(len(values), -1).T
    return {
        f"{name}[{index}]" if len(entries) > 1 else name: (
            entry if isinstance(space, spaces.Box) else pd.Categorical(entry)
        )
        for index, entry in enumerate(entries)
    }
