"""The training loop that estimators with a neural classifier share."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from hca_rllib.credit.estimator import Estimator
from hca_rllib.networks.moments import Moments
from hca_rllib.optimization.flat_adam import FlatAdam

_MINIBATCHES = 4
_SMALLEST_MINIBATCH = 256


class FittedEstimator(Estimator):
    """Subclasses build their networks, then call `prepare`."""

    def prepare(self) -> None:
        self.standard_features = Moments(self.feature_size, memory=0.99)
        self.optimizer = FlatAdam(self.parameters(), self.settings.hindsight_lr)

    def fit(self, loss_of: Callable[..., Tensor], *columns: Tensor) -> Tensor:
        """Minimises `loss_of(*rows)` on random steps of [N, T, ...] columns; gives its mean.

        The number of steps is fixed, so that learners with unequal shards stay in step.
        """
        columns = tuple(column.flatten(0, 1) for column in columns)
        count = len(columns[0])
        size = min(count, max(count // _MINIBATCHES, _SMALLEST_MINIBATCH))
        orders = [torch.randperm(count)[:size] for _ in range(self.settings.hindsight_steps)]
        losses = []
        with torch.enable_grad():
            for rows in torch.stack(orders).to(columns[0].device):
                loss = loss_of(*(column[rows] for column in columns))
                self.optimizer.minimize(loss)
                losses.append(loss.detach())
        return torch.stack(losses).mean()


def in_bits(nats: Tensor) -> Tensor:
    return nats / math.log(2)
