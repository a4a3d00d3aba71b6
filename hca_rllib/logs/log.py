"""From a table to episodes of numbers: which column is what, and in which order the rows come."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hca_rllib.errors import UserError
from hca_rllib.logs.cells import CellReader, identifiers
from hca_rllib.logs.encoding import Actions, Features, encode_actions, encode_features
from hca_rllib.logs.sources import open_table
from hca_rllib.logs.table import Columns, Table, check_size, folded, listed

_STEP_COUNTERS = ("step", "timestep", "time step", "timestamp")


@dataclass(frozen=True)
class Log:
    """M steps, one episode after another."""

    table: Table
    places: np.ndarray  # [M], each step's position among the table's rows
    features: Features
    actions: Actions
    rewards: Tensor  # [M]
    ended: Tensor  # [M]
    probabilities: Tensor | None  # [M], of the action taken
    decimal: str
    notes: list[str]


def read_log(source: Any, columns: Columns) -> Log:
    table = source if isinstance(source, Table) else open_table(source, columns)
    unused = _Unused(table)
    episode = unused.take_one("episode", columns.episode)
    reward = unused.take_one("reward", columns.reward)
    action = [cells for name in listed(columns.action) for cells in unused.take("action", name)]
    order = [unused.peek("order", name) for name in listed(columns.order)]
    for name in listed(columns.drop):
        unused.take("drop", name)
    if unused.find("earned"):
        raise UserError(
            f"{table.name} already has a column 'earned', which is what `hca explain` writes. "
            "Rename it, or give --drop earned to have it replaced."
        )
    probability = None
    if columns.probability or unused.find("probability"):
        probability = unused.take_one("probability", columns.probability or "probability")

    # Dropped columns have no say in the decimal mark.
    used = [
        episode,
        reward,
        *action,
        *unused.cells,
        *([] if probability is None else [probability]),
    ]
    reader = CellReader(table, used, columns.decimal)
    notes: list[str] = []
    ids = identifiers(episode)
    reader.refuse(episode, ids.isna(), "names no episode. Every row needs one")
    actions = [reader.read(cells).rename(cells.name) for cells in action]
    for cells, values in zip(action, actions, strict=True):
        reader.refuse(cells, values.isna() | values.isin([np.inf, -np.inf]), "is no action")
    rewards = _finite(
        reader, reward, "is no reward. Every row needs a number, 0 if nothing was paid"
    )
    chances = None if probability is None else _finite(reader, probability, "is no probability")

    # Shorter ids first, so that 9 comes before 10.
    episodes = ids.groupby([ids.str.len().to_numpy(), ids.to_numpy()]).ngroup().to_numpy()
    places = _sorted_places(reader, episodes, order, unused.cells, notes)
    encoded = encode_actions([values.iloc[places] for values in actions], table.name)
    if probability is not None and chances is not None:
        is_wrong = (chances <= 0) | (chances > 1) & encoded.is_discrete
        reader.refuse(probability, is_wrong, "is no probability of an action that was taken")
    observed = {str(cells.name): reader.read(cells).iloc[places] for cells in unused.observed()}
    return Log(
        table,
        places,
        encode_features(observed, len(places), table.name, notes),
        encoded,
        torch.tensor(rewards[places]).float(),
        torch.tensor(np.diff(episodes[places], append=-1) != 0),
        None if chances is None else torch.tensor(chances[places]).float(),
        reader.decimal,
        notes,
    )


class _Unused:
    """The columns that have no role yet. Those that are left are the observation."""

    def __init__(self, table: Table) -> None:
        self._name, self._header = table.name, [str(name) for name in table.rows.columns]
        self.cells = [part for _, cells in table.rows.items() for part in _unpacked(table, cells)]
        self._all = list(self.cells)

    def find(self, name: str, among: list[pd.Series] | None = None) -> list[pd.Series]:
        """The column of that name, or its parts: `action` also finds `action[0]`."""
        key, among = folded(name), self.cells if among is None else among
        found = [cells for cells in among if folded(cells.name) == key]
        if len(found) > 1:
            raise UserError(f"{self._name} has {len(found)} columns named {name!r}. Rename one.")
        return found or [cells for cells in among if folded(cells.name).startswith(f"{key}[")]

    def peek(self, role: str, name: str) -> pd.Series:
        return (self.find(name, self._all) or self._refuse(role, name))[0]

    def take(self, role: str, name: str) -> list[pd.Series]:
        if not (found := self.find(name)) and self.find(name, self._all):
            raise UserError(f"--{role} names {name!r}, but that column is already in use.")
        self.cells = [cells for cells in self.cells if all(cells is not one for one in found)]
        return found or self._refuse(role, name)

    def take_one(self, role: str, name: str) -> pd.Series:
        first, *others = self.take(role, name)
        if others:
            raise UserError(f"{self._name} has several values of {name!r} a row, and needs one.")
        return first

    def observed(self) -> list[pd.Series]:
        """By name, so that the columns' order changes nothing. A nameless one is a saved index."""
        names = sorted({folded(cells.name) for cells in self.cells} - {"", "unnamed: 0"})
        return [self.find(name)[0] for name in names]

    def _refuse(self, role: str, name: str) -> list[pd.Series]:
        shown = ", ".join(repr(column[:40]) for column in self._header[:30])
        raise UserError(
            f"{self._name} has no column {name!r}. Its columns are {shown}. "
            f"Name the right one with --{role}."
        )


def _unpacked(table: Table, cells: pd.Series) -> list[pd.Series]:
    """A column whose cells are vectors, as one column for each entry."""
    first = cells.iloc[0]
    if not isinstance(first, list | tuple | np.ndarray):
        return [cells]
    check_size(table.name, len(cells), np.size(first))
    try:
        entries = np.stack(cells.tolist()).reshape(len(cells), -1).T
    except ValueError:
        return [cells]  # lists of several lengths, such as tags, are read as text
    names = (f"{cells.name}[{index}]" for index in range(len(entries)))
    return [
        pd.Series(one, cells.index, name=name) for one, name in zip(entries, names, strict=True)
    ]


def _finite(reader: CellReader, cells: pd.Series, problem: str) -> np.ndarray:
    values = reader.numbers(cells)[0].to_numpy()
    reader.refuse(cells, ~(np.abs(values) < 1e15), problem)
    return values


def _sorted_places(
    reader: CellReader,
    episodes: np.ndarray,
    order: list[pd.Series],
    observed: list[pd.Series],
    notes: list[str],
) -> np.ndarray:
    """By episode, then by `order` or else by a column that counts steps, then as in the table."""
    as_written = np.argsort(episodes, kind="stable")
    counters = [cells for cells in observed if folded(cells.name) in _STEP_COUNTERS][:1]
    if order:
        keys = [reader.times(cells) for cells in order]
        for cells, key in zip(order, keys, strict=True):
            problem = "gives no order. That needs a number, or a time like 2025-01-31 14:05"
            reader.refuse(cells, np.isnan(key), problem)
        return np.lexsort([*reversed(keys), episodes])
    if not counters or np.isnan(key := reader.times(counters[0])).any():
        return as_written
    places, name = np.lexsort([key, episodes]), counters[0].name
    if (places == as_written).all():
        return as_written
    repeats = (np.diff(key[places]) == 0) & (np.diff(episodes[places]) == 0)
    if repeats.any():
        notes.append(f"Steps are in the table's order, not that of {name!r}. --order changes that.")
        return as_written
    notes.append(f"Each episode's rows were put in the order of {name!r}.")
    return places
