"""Sums over all learners. With one learner these change nothing."""

import torch.distributed as dist
from torch import Tensor


def learner_count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def learner_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def sum_over_learners(tensor: Tensor) -> Tensor:
    """Works in place, and every learner must call it."""
    if learner_count() > 1:
        dist.all_reduce(tensor)
    return tensor


def max_over_learners(tensor: Tensor) -> Tensor:
    if learner_count() > 1:
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor


def gather_from_learners[Value](value: Value) -> list[Value]:
    """Every learner's `value`, by rank. Every learner must call it."""
    values = [value] * learner_count()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values
