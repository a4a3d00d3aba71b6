"""Makes GAE aim at the logged return, in which nothing follows a time limit."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from hca_rllib.credit.trajectories import Trajectories
from hca_rllib.optimization.all_reduce import max_over_learners, sum_over_learners

_MEMORY = 0.5


class TimeLimit(nn.Module):
    """Every episode gets one and the same bonus at the limit, however it ended and when.

    Bootstrapping there would reward states for a future that never comes. A bonus of 0 would be
    right too, but a critic that has no clock takes the sudden end for a large, random reward.
    """

    limit: Tensor  # the most steps after which an episode was truncated
    sums: Tensor  # [2], over recent ends: the value that truncation cut off, and their number

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.register_buffer("limit", torch.tensor(0))
        self.register_buffer("sums", torch.zeros(2))

    def forward(self, batch: Trajectories) -> Trajectories:
        """`batch` with the discounted bonus as the value after each episode's last step."""
        limit, (cut_off, ends) = self._with(batch)
        if not limit:
            return batch
        steps_left = (limit - 1 - batch.episode_steps).clamp_min(0)
        bonus = cut_off / ends * self.gamma**steps_left
        return replace(
            batch,
            terminated=torch.zeros_like(batch.ended),
            truncated=batch.ended,
            next_values=torch.where(batch.ended, bonus, batch.next_values),
        )

    def update(self, batch: Trajectories) -> None:
        self.limit, self.sums = self._with(batch)

    def _with(self, batch: Trajectories) -> tuple[Tensor, Tensor]:
        is_cut = batch.truncated & ~batch.terminated
        cut_off = (batch.values - batch.rewards) * is_cut / self.gamma
        sums = sum_over_learners(torch.stack([cut_off.sum(), batch.ended.sum()]))
        limit = max_over_learners(((batch.episode_steps + 1) * is_cut).max())
        return limit.maximum(self.limit), sums + self.sums * _MEMORY ** sums[1].sign()
