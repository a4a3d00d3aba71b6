"""Numbers and categories as the tensors that the models read."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hca_rllib.errors import UserError
from hca_rllib.logs.table import MAX_CELLS
from hca_rllib.networks.actions import ActionFamily, Gaussian, MultiCategorical

MAX_ACTIONS = 200
_ACTION_LEVELS = 50  # up to this many whole numbers are choices, and not an amount
_FEATURE_LEVELS = 12
_MOST_CATEGORIES = 100
_LEAST_ROWS = 10  # of a category that gets a feature
_AMOUNT_RANGES = 4
_CLIP = 5.0


@dataclass(frozen=True)
class Features:
    values: Tensor  # [M, F]
    columns: dict[str, slice]  # which features each of the table's columns gave


@dataclass(frozen=True)
class Actions:
    values: Tensor  # [M, k], choices or standard scores
    family: ActionFamily
    labels: dict[str, pd.Categorical]  # for each column, the choice or the range of the amount

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.family, MultiCategorical)

    def codes(self, rows: Tensor | slice = slice(None)) -> Tensor:
        """One-hot choices, or the amounts."""
        if not isinstance(self.family, MultiCategorical):
            return self.values[rows]
        sizes, chosen = torch.tensor(self.family.sizes), self.values[rows]
        codes = torch.zeros(len(chosen), self.family.size)
        return codes.scatter_(1, chosen + sizes.cumsum(0) - sizes, 1.0)


def encode_features(
    columns: dict[str, pd.Series], rows: int, name: str, notes: list[str]
) -> Features:
    parts: list[np.ndarray] = []
    places, ignored = {}, []
    for column, values in columns.items():
        if values.nunique(dropna=False) == 1:
            continue
        start = len(parts)
        if (levels := _levels(values, _FEATURE_LEVELS)) is None:
            is_missing = ~np.isfinite(values.to_numpy())
            parts += [_standard(values.mask(is_missing))] + [is_missing] * bool(is_missing.any())
        else:
            counts = np.bincount(levels.codes[levels.codes >= 0], minlength=1)
            commonest = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
            parts += [levels.codes == code for code in commonest if counts[code] >= _LEAST_ROWS]
        if len(parts) * rows > 2 * MAX_CELLS:
            raise UserError(
                f"With one for each category, {name} has over {len(parts):,} features in "
                f"{rows:,} rows. The limit is {2 * MAX_CELLS:,} cells: --drop some columns."
            )
        if len(parts) > start:
            places[column] = slice(start, len(parts))
        else:
            ignored.append(repr(column))
    if ignored:
        notes.append(f"Left out, as no value is in {_LEAST_ROWS} rows: {', '.join(ignored)}.")
    features = np.stack(parts or [np.zeros(rows)], 1, dtype=np.float32)
    return Features(torch.from_numpy(features), places)


def encode_actions(columns: list[pd.Series], name: str) -> Actions:
    levels = {str(values.name): _levels(values, _ACTION_LEVELS) for values in columns}
    sizes = [len(one.categories) for one in levels.values() if one is not None]
    if sum(sizes) > MAX_ACTIONS or sum(sizes) * len(columns[0]) > MAX_CELLS:
        raise UserError(
            f"{name} has {sum(sizes):,} different actions. The limits are {MAX_ACTIONS}, and "
            f"{MAX_CELLS:,} for actions times rows. Group them into kinds."
        )
    labels = {
        column: _ranges(values) if one is None else one
        for (column, one), values in zip(levels.items(), columns, strict=True)
    }
    if len(sizes) == len(columns):
        choices = np.stack([one.codes for one in labels.values()], 1, dtype=np.int64)
        return Actions(torch.from_numpy(choices), MultiCategorical(sizes), labels)
    # Beside an amount, a choice is a set of amounts that are 0 or 1.
    amounts = [
        _standard(part)
        for one, values in zip(levels.values(), columns, strict=True)
        for _, part in (
            values.to_frame() if one is None else pd.get_dummies(one, drop_first=True, dtype=float)
        ).items()
    ]
    return Actions(torch.from_numpy(np.stack(amounts, 1)), Gaussian(len(amounts)), labels)


def _levels(values: pd.Series, most: int) -> pd.Categorical | None:
    """None for amounts. A few distinct numbers are often codes, whose order means nothing."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.array
    distinct = values.dropna().unique()
    is_whole = len(distinct) <= most and (distinct == distinct.round()).all()
    if not (is_whole or len(distinct) <= _FEATURE_LEVELS):
        return None
    return pd.Categorical(values).rename_categories(lambda level: str(level).removesuffix(".0"))


def _ranges(amounts: pd.Series) -> pd.Categorical:
    """Ranges of about equally many rows. A value that fills one by itself stands alone."""
    cuts = amounts.quantile(np.arange(1, _AMOUNT_RANGES) / _AMOUNT_RANGES).to_numpy()
    codes, _ = pd.factorize(np.searchsorted(cuts, amounts.to_numpy()), sort=True)
    bounds = amounts.groupby(codes).agg(["min", "max"]).to_numpy()
    for digits in range(3, 18):
        names = [f"{low:.{digits}g} to {high:.{digits}g}" for low, high in bounds]
        if len(set(names)) == len(names):
            break
    return pd.Categorical.from_codes(codes, names)


def _standard(values: pd.Series) -> np.ndarray:
    """Standard scores, with 0 where missing. A stray huge value does not set the scale."""
    low, high = values.quantile([0.005, 0.995])
    usual = values.clip(low, high) if low < high else values
    scores = (values - usual.mean()) / (usual.std() or 1.0)
    return scores.clip(-_CLIP, _CLIP).fillna(0).to_numpy(np.float32)
