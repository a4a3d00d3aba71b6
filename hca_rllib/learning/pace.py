"""Slows the policy's learning where a batch moves it too far."""

import torch
from torch import Tensor, nn

from hca_rllib.optimization.all_reduce import learner_count, sum_over_learners

_SLOWEST = 0.01


class Pace(nn.Module):
    """The share of the learning rate that the policy gets. The critic always gets all of it.

    As a Gaussian policy narrows, the same step in its weights changes its actions' odds ever more.
    """

    share: Tensor

    def __init__(self, target_kl: float) -> None:
        super().__init__()
        self.target_kl = target_kl
        self.register_buffer("share", torch.ones(()))

    def update(self, kl: Tensor) -> None:
        """One batch's KL is noisy, so the share moves only a little of the way each time."""
        kl = sum_over_learners(kl.clone()) / learner_count()
        change = (self.target_kl / kl.clamp_min(1e-9)).pow(0.2).clamp(0.8, 1.1)
        self.share.mul_(change).clamp_(_SLOWEST, 1)
