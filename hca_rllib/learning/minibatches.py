"""Shuffles a batch's columns into minibatches."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from hca_rllib.settings import Settings

# [N, T, ...]. Observations keep their step T + 1, which is never drawn: cutting it would copy them.
Columns = dict[str, Tensor]


def minibatches(columns: Columns, settings: Settings, mean_rows: float) -> Iterator[Columns]:
    """Equal in size, and equal in number on all learners, which otherwise would hang."""
    rows, length = columns["actions"].shape[:2]
    count = math.ceil(mean_rows * length / settings.minibatch_size)
    epochs = int(settings.num_epochs)
    device = columns["actions"].device
    if settings.recurrent:
        # Memory is trained through time, so a minibatch holds whole rows.
        whole = {key: part if key == "state" else part[:, :length] for key, part in columns.items()}
        for pick in _draw(rows, min(count, math.ceil(mean_rows)), epochs).to(device):
            yield {key: part[pick] for key, part in whole.items()}
        return
    picks = _draw(rows * length, count, epochs).to(device)
    by_length = {length: picks.unbind(), length + 1: (picks + picks // length).unbind()}
    flat = {key: (part.flatten(0, 1), by_length[part.shape[1]]) for key, part in columns.items()}
    for index in range(len(picks)):
        yield {key: part.index_select(0, steps[index]) for key, (part, steps) in flat.items()}


def _draw(units: int, count: int, epochs: int) -> Tensor:
    """[epochs * count, size]. Each epoch's last minibatch is filled from its first."""
    size = math.ceil(units / count)
    orders = torch.stack([torch.randperm(units) for _ in range(epochs)])
    return orders[:, torch.arange(count * size) % units].view(-1, size)
