"""The latest steps of each env, under a cap on memory."""

from dataclasses import replace

import torch
from torch import Tensor

from hca_rllib.redistribution.schedule import Schedule
from hca_rllib.redistribution.steps import Steps

MOST_STEPS = 2**18
MOST_BYTES = 256 * 2**20
# With very many envs only the first are kept, so that a row still holds whole episodes.
_SHORTEST_ROW = 4096
_PIECE_STEPS = 128


class Replay:
    """A ring of [rows, capacity] steps. Another number of envs starts it afresh."""

    def __init__(self) -> None:
        self._envs = self._rows = self._capacity = self._written = 0

    def __len__(self) -> int:
        return self._rows * self._length

    @property
    def _length(self) -> int:
        return min(self._written, self._capacity)

    def add(self, steps: Steps) -> None:
        if len(steps.rewards) != self._envs:
            self._allocate(steps)
        length = min(steps.rewards.shape[1], self._capacity)
        places = self._places(self._written, length)
        for name, column in vars(steps).items():
            getattr(self._ring, name)[:, places] = column[: self._rows, -length:]
        self._written += length

    def _allocate(self, like: Steps) -> None:
        step_bytes = sum(column[0, 0].nbytes for column in vars(like).values())
        room = max(min(MOST_STEPS, MOST_BYTES // step_bytes), 1)
        self._envs, self._written = len(like.rewards), 0
        self._rows = min(self._envs, max(room // _SHORTEST_ROW, 1))
        self._capacity = room // self._rows
        self._ring = like.map(lambda c: c.new_empty(self._rows, self._capacity, *c.shape[2:]))

    def _places(self, first: int, count: int) -> Tensor:
        return torch.arange(first, first + count, device=self._ring.ages.device) % self._capacity

    def latest(self, count: int) -> Steps:
        """About `count` steps, without their pictures."""
        length = min(self._length, max(count // self._rows, 1))
        places = self._places(self._written - length, length)
        nothing = self._ring.changes[..., :0]
        return replace(self._ring, pictures=nothing, changed=nothing).times(places)

    def longest_episode(self) -> int:
        return int(self._ring.ages[:, : self._length].max()) + 1

    def pieces(self, schedule: Schedule) -> Tensor:
        """[P, 3], the row, first time and length of stretches that each hold whole payments."""
        oldest = self._written - self._length
        places = self._places(oldest, self._length)
        timing = self._ring.map(lambda c: c[:, places] if c.ndim == 2 else c)
        stops, reach = schedule.paydays(timing), schedule.longest_lag
        if reach and not schedule.payday_share:
            stops = stops | ((timing.ages + 1) % max(_PIECE_STEPS, 4 * reach) == 0)
        row, last = stops.nonzero(as_tuple=True)
        episode_start = last - timing.ages[row, last]
        after_a_stop = torch.where(row == row.roll(1), last.roll(1) + 1, -(2**40))
        after_a_stop[:1] = -(2**40)
        first = torch.maximum(episode_start, after_a_stop - reach)
        return torch.stack([row, first + oldest, last + 1 - first], 1)[first >= 0]

    def read(self, pieces: Tensor) -> tuple[Steps, Tensor]:
        """The pieces end to end in one row, and where each begins."""
        row, first, length = pieces.T
        offsets = torch.arange(int(length.sum()), device=pieces.device)
        offsets -= (length.cumsum(0) - length).repeat_interleave(length)
        times = (first.repeat_interleave(length) + offsets) % self._capacity
        places = row.repeat_interleave(length) * self._capacity + times
        steps = self._ring.map(lambda column: column.flatten(0, 1).index_select(0, places)[None])
        return steps, (offsets == 0)[None]
