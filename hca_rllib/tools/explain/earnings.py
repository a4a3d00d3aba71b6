"""What each row of a log earned, the mean by action, and the columns that change it most."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from hca_rllib.credit.effects import Effects
from hca_rllib.credit.effects.measure import MIN_STEPS
from hca_rllib.credit.effects.shapes import quantiles
from hca_rllib.credit.recording import independent_groups
from hca_rllib.errors import UserError
from hca_rllib.logs.log import Log
from hca_rllib.redistribution import FittedRewards, Schedule, fit_log
from hca_rllib.redistribution.offline import LATE_EVIDENCE
from hca_rllib.redistribution.schedule import Band
from hca_rllib.tools.diagnose.log_diagnosis import log_effects

_SAMPLE_ROWS = 20_000
_MOST_LEVELS = 24  # of all action columns together, in the table of means
_CONTROLS = 16
_BANDS = 4
_COLUMNS_AT_ONCE = 8


@dataclass(frozen=True)
class Earnings:
    log: Log
    earned: pd.Series  # in the order and with the index of the table's rows
    by_action: pd.DataFrame  # column, action, rows, paid, earned, low, high
    features: pd.Series  # by column, the largest first: how much `earned` changes with it
    schedule: Schedule | None  # None if no late rewards were found
    effect_found: bool  # whether the choice of action could be shown to matter

    @property
    def rows(self) -> pd.DataFrame:
        """The table, with the column `earned`."""
        return self.log.table.rows.assign(earned=self.earned.to_numpy())


def explain_log(log: Log, seed: int = 0) -> Earnings:
    count = len(log.rewards)
    if count < MIN_STEPS:
        raise UserError(
            f"Cannot tell from {count} rows what a step earns. It takes at least {MIN_STEPS}, and "
            "usually tens of thousands."
        )
    policy, effects = log_effects(log, seed)
    inputs, actions = _Inputs(log, policy.recording.steps, effects.patterns), _action_inputs(log)
    del policy  # its arrays are as large as the log's
    parts = torch.arange(count).split(_SAMPLE_ROWS)
    features = torch.cat([inputs(rows, log.features.values[rows]) for rows in parts])
    fitted = fit_log(features, actions, log.rewards, log.ended, seed, _as_schedule(effects))
    now, late = fitted.amounts(features, actions).unbind(1)
    earned = np.empty(count, np.float32)
    earned[log.places] = (now + late).numpy()
    importance = _importance(inputs, fitted, actions, seed)
    residuals = log.rewards - now - fitted.paid(late[:, None])[:, 0]
    return Earnings(
        log,
        pd.Series(earned, log.table.rows.index, name="earned"),
        _by_action(log, fitted, now + late, residuals, importance),
        importance,
        fitted.schedule if fitted.gain > LATE_EVIDENCE else None,
        bool(effects.immediate or effects.late),
    )


@dataclass(frozen=True)
class _Inputs:
    """The features, and the patterns that the pooled test found.

    The reward model searches for the delay with a linear fit, which alone would miss an effect
    that depends on a combination of features.
    """

    log: Log
    steps: Tensor
    patterns: list[Callable[[Tensor, Tensor, Tensor], Tensor]]

    def __call__(self, rows: Tensor, features: Tensor) -> Tensor:
        taken = features, self.steps[rows], self.log.actions.values[rows]
        return torch.column_stack([features, *(pattern(*taken) for pattern in self.patterns)])


def _as_schedule(effects: Effects) -> Schedule | None:
    """The delays that the pooled test found, as bands of equal shares."""
    if effects.fitted is None:
        return None
    levels = torch.linspace(0.02, 0.98, _BANDS + 1)
    cuts = quantiles(effects.fitted, effects.edges, levels).long().tolist()
    bands = Counter(pairwise(cuts))
    return Schedule(tuple(Band(*lags, count / _BANDS) for lags, count in bands.items()))


def _action_inputs(log: Log) -> Tensor:
    codes = log.actions.codes()
    return codes if log.actions.is_discrete else torch.cat([codes, codes.square() - 1], 1)


def _importance(inputs: _Inputs, fitted: FittedRewards, actions: Tensor, seed: int) -> pd.Series:
    """The standard deviation of `earned` that is due to each column, found by shuffling it."""
    log, generator = inputs.log, torch.Generator().manual_seed(seed)
    size = _SAMPLE_ROWS * 10 // max(len(log.features.columns), 10)
    rows = torch.randperm(len(actions), generator=generator)[:size]
    features, actions = log.features.values[rows], actions[rows]
    earned, changes = fitted.amounts(inputs(rows, features), actions).sum(1), {}
    for column, place in log.features.columns.items():
        shuffled = features.clone()
        shuffled[:, place] = features[:, place].roll(1, 0)
        change = fitted.amounts(inputs(rows, shuffled), actions).sum(1) - earned
        changes[column] = float((change.square().mean() / 2).sqrt())
    return pd.Series(changes, dtype=float).sort_values(ascending=False, kind="stable")


def _by_action(
    log: Log, fitted: FittedRewards, earned: Tensor, residuals: Tensor, importance: pd.Series
) -> pd.DataFrame:
    levels = [
        (column, name, torch.from_numpy(labels.codes == code))
        for column, labels in log.actions.labels.items()
        for code, name in enumerate(labels.categories)
    ]
    commonest = np.argsort([-int(taken.sum()) for *_, taken in levels], kind="stable")
    levels = [levels[index] for index in sorted(commonest[:_MOST_LEVELS])]
    taken = torch.stack([level[2] for level in levels], 1).float()
    places = [range(*log.features.columns[name].indices(10**9)) for name in importance.index]
    controls = log.features.values[:, [index for part in places for index in part][:_CONTROLS]]
    shares = taken / taken.sum(0)
    means = earned @ shares
    shifts, margins = _uncertainty(log, fitted, residuals, torch.cat([taken, controls], 1), shares)
    return pd.DataFrame(
        {
            "column": [level[0] for level in levels],
            "action": [level[1] for level in levels],
            "rows": taken.sum(0).long().numpy(),
            "paid": (log.rewards @ shares).numpy(),
            "earned": means.numpy(),
            "low": (means + shifts.clamp_max(0) - margins).numpy(),
            "high": (means + shifts.clamp_min(0) + margins).numpy(),
        }
    )


def _uncertainty(
    log: Log, fitted: FittedRewards, residuals: Tensor, inputs: Tensor, shares: Tensor
) -> tuple[Tensor, Tensor]:
    """How far each mean moves if the residuals are fitted too, and a 95% margin around that.

    The spread of `earned` over rows would leave out the model's own error, which is most of it.
    So `inputs` may earn more, at once and late, and their errors are summed by group of episodes.
    """
    design = torch.cat([inputs, *map(fitted.paid, inputs.split(_COLUMNS_AT_ONCE, 1))], 1)
    groups = independent_groups(log.ended)
    gram = sum(design[rows].double().T @ design[rows].double() for rows in groups)
    inverse = torch.linalg.pinv(gram, rtol=1e-9, hermitian=True)

    def pulls(errors: Tensor) -> Tensor:
        return torch.stack([errors[rows].double() @ design[rows].double() for rows in groups])

    weights = inverse @ pulls(residuals).sum(0)
    means = (shares.T @ inputs).repeat(1, 2).double()
    errors = (pulls(residuals - design @ weights.float()) @ inverse @ means.T).norm(dim=0)
    return (means @ weights).float(), stats.t.ppf(0.975, len(groups) - 1) * errors.float()
