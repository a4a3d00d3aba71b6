"""The decisions that the classifier learns from, and those that still wait for their outcomes."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from hca_rllib.credit.gated.outcomes import OUTCOME_COUNT, LabelledRewards
from hca_rllib.optimization.all_reduce import learner_count, learner_rank, sum_over_learners

CAPACITY = 4096
_MOST_SCORES = 2**16  # bounds a fit's cost where there are very many actions
_LONGEST_WAIT = 20_000  # steps, for episodes that never end
_NEGLIGIBLE_DISCOUNT = 0.01


@dataclass(frozen=True, kw_only=True)
class Decisions:
    """M steps."""

    priority: Tensor  # [M]; the lowest leave first
    weight: Tensor  # [M], how many steps this one stands for, given its action
    variance: Tensor  # [M], the mean of score² under the policy that acted
    inputs: Tensor  # [M, F]
    score: Tensor  # [M, P]
    outcomes: Tensor  # [M, K]

    def __getitem__(self, index: Tensor | slice) -> Self:
        return type(self)(**{name: part[index] for name, part in vars(self).items()})

    def __len__(self) -> int:
        return len(self.priority)

    def join(self, other: Self) -> Self:
        parts = vars(self).items()
        return type(self)(**{name: torch.cat([part, vars(other)[name]]) for name, part in parts})


def highest(priority: Tensor, count: int) -> Tensor:
    """The indices of up to `count` priorities, highest first."""
    return priority.argsort(descending=True, stable=True)[:count]


class Waiting:
    """Decisions whose episode goes on past a fragment's end. Each learner has its own."""

    def __init__(self) -> None:
        self._held: tuple[Decisions, Tensor, Tensor] | None = None
        self._next_steps = torch.zeros(0)

    def settle(
        self, new: Decisions, rows: Tensor, times: Tensor, paid: LabelledRewards
    ) -> Decisions:
        """Adds a batch's rewards to every decision, and gives those whose outcomes are complete."""
        batch = paid.batch
        if self._held and len(self._next_steps) == len(batch.rewards):
            held, held_rows, held_times = self._held
            # A row that does not go on where it stopped comes from another env.
            same = torch.ones_like(held_rows, dtype=torch.bool)
            if batch.first_steps is not None:
                same = (batch.first_steps == self._next_steps)[held_rows]
            new = new.join(held[same])
            rows, times = torch.cat([rows, held_rows[same]]), torch.cat([times, held_times[same]])
        new.outcomes.add_(paid.outcomes(rows, times))
        times_in_next = times - len(batch.times)
        complete = batch.ended[rows, batch.last_times[rows, times.clamp_min(0)]]
        complete |= -times_in_next >= _LONGEST_WAIT
        complete |= paid.gamma**-times_in_next < _NEGLIGIBLE_DISCOUNT
        waits = (~complete).nonzero()[:, 0]
        waits = waits[highest(new.priority[waits], CAPACITY)]
        self._held = new[waits], rows[waits], times_in_next[waits]
        self._next_steps = batch.episode_steps[:, -1] + 1
        return new[complete]


class Replay(nn.Module):
    """Complete decisions. All learners hold the same ones."""

    size: Tensor
    added: Tensor

    def __init__(self, input_size: int, score_size: int) -> None:
        super().__init__()
        self.capacity = max(1, min(CAPACITY, _MOST_SCORES // score_size))
        shapes = {"inputs": [input_size], "score": [score_size], "outcomes": [OUTCOME_COUNT]}
        for field in fields(Decisions):
            self.register_buffer(
                field.name, torch.zeros(self.capacity, *shapes.get(field.name, []))
            )
        self.register_buffer("size", torch.tensor(0))
        self.register_buffer("added", torch.tensor(0))

    @property
    def decisions(self) -> Decisions:
        stored = {field.name: self.get_buffer(field.name) for field in fields(Decisions)}
        return Decisions(**stored)[: int(self.size)]

    def add(self, new: Decisions) -> None:
        new = _from_all_learners(new)
        size = int(self.size)
        # Priorities are logarithms, so the old ones fall by e for each replay's worth of new ones.
        self.get_buffer("priority").sub_(len(new) / self.capacity)
        kept = highest(torch.cat([self.decisions.priority, new.priority]), self.capacity)
        is_free = torch.ones(self.capacity, dtype=torch.bool, device=kept.device)
        is_free[kept[kept < size]] = False
        entering = new[kept[kept >= size] - size]
        slots = is_free.nonzero()[: len(entering), 0]
        for name, part in vars(entering).items():
            self.get_buffer(name)[slots] = part
        self.size.fill_(len(kept))
        self.added.add_(len(new))


def _from_all_learners(own: Decisions) -> Decisions:
    if learner_count() == 1:
        return own
    counts = torch.zeros(learner_count(), dtype=torch.long, device=own.priority.device)
    counts[learner_rank()] = len(own)
    sum_over_learners(counts)
    room = int(counts[: learner_rank()].sum()), int(counts[learner_rank() + 1 :].sum())
    return Decisions(
        **{
            name: sum_over_learners(pad(part, (0, 0) * (part.ndim - 1) + room).contiguous())
            for name, part in vars(own).items()
        }
    )
