"""Shuffles a batch's columns into minibatches."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from hca_rllib.settings import Settings

# [N, T, ...]. Observations keep their step T + 1, which is never drawn: cutting it would copy them.
Columns = dict[str, Tensor]


def minibatches(columns: Columns, settings: Settings, mean_rows: float) -> Iterator[Columns]:
    """Equal in number on all learners, which otherwise would hang. All are drawn at the call."""
    rows, length = columns["actions"].shape[:2]
    epochs, device = int(settings.num_epochs), columns["actions"].device
    each_epoch = max(mean_rows * length / settings.minibatch_size, 1)
    if settings.recurrent:
        # Memory is trained through time, so a minibatch holds whole rows.
        count = math.ceil(min(each_epoch, mean_rows))
        whole = {key: part if key == "state" else part[:, :length] for key, part in columns.items()}
        picks = _draw(rows, epochs * count, math.ceil(rows / count)).to(device)
        return ({key: part[pick] for key, part in whole.items()} for pick in picks)
    # One size for batches of any length, because each new size has to be traced.
    size = min(settings.minibatch_size, rows * length)
    picks = _draw(rows * length, math.ceil(epochs * each_epoch), size).to(device)
    by_length = {length: picks.unbind(), length + 1: (picks + picks // length).unbind()}
    flat = {key: (part.flatten(0, 1), by_length[part.shape[1]]) for key, part in columns.items()}
    return (
        {key: part.index_select(0, steps[index]) for key, (part, steps) in flat.items()}
        for index in range(len(picks))
    )


def _draw(units: int, count: int, size: int) -> Tensor:
    """[count, size], cut from one shuffle of the units after another."""
    orders = torch.cat([torch.randperm(units) for _ in range(math.ceil(count * size / units))])
    return orders[: count * size].view(count, size)
