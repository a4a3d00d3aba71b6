"""Which steps of a batch enter the replay."""

from typing import NamedTuple

import torch
from torch import Tensor

from hca_rllib.credit.gated.classifier import TINY
from hca_rllib.credit.gated.replay import highest
from hca_rllib.optimization.all_reduce import learner_rank

_MOST_STEPS = 1024  # of one batch, whose outcomes are summed

Places = tuple[Tensor, Tensor]  # rows and times


class Drawn(NamedTuple):
    """All [M]."""

    at: Places
    priority: Tensor
    weight: Tensor  # how many steps each stands for, given its action


def draw(odds: Tensor, score: Tensor, batches: int) -> Drawn:
    """Takes each step by its `odds` [N, T]. The number of `batches` so far seeds the draw."""
    # A generator of its own leaves PPO's minibatches as they would be without hindsight.
    generator = torch.Generator().manual_seed(hash((batches, learner_rank())) % 2**63)
    draws = torch.rand(2, *odds.shape, generator=generator).to(odds).clamp_min(TINY)
    # An action that was all but certain tells little, so a few stand for many.
    kept_share = (3 * score.abs().sum(-1)).clamp(0.05, 1)
    priority = (odds / draws[0]).log() * (draws[1] < kept_share)
    at = foremost(priority)
    return Drawn(at, priority[at], 1 / kept_share[at])


def foremost(priority: Tensor) -> Places:
    """The steps with a `priority` [N, T] above 0, highest first, and not too many."""
    picks = highest(priority.flatten(), min(_MOST_STEPS, int((priority > 0).sum())))
    return picks // priority.shape[1], picks % priority.shape[1]
