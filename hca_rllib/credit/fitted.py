"""The training loop that estimators with a neural classifier share."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from hca_rllib.credit.estimator import Estimator
from hca_rllib.credit.unusual import UNUSUAL, replay_odds
from hca_rllib.networks.moments import Moments
from hca_rllib.optimization.flat_adam import FlatAdam

_MINIBATCH = 512
_REPLAY_NUMBERS = 2**22


class FittedEstimator(Estimator):
    """Subclasses build their networks, then call `prepare`."""

    def prepare(self) -> None:
        self.standard_features = Moments(self.feature_size, memory=0.99)
        self.optimizer = FlatAdam(self.parameters(), self.settings.hindsight_lr)
        self._replay: tuple[Tensor, ...] = ()  # newest first; each learner has its own

    def fit(self, loss_of: Callable[..., Tensor], features: Tensor, *columns: Tensor) -> Tensor:
        """Minimises `loss_of(features, *columns)` on replayed steps, and gives its mean.

        The arguments are [N, T, ...], and unusual steps are the likeliest to enter the replay.
        The number of gradient steps is fixed, so that learners with unequal shards stay in step.
        """
        chances = unusualness(self.standard_features, features)
        kept = torch.rand(chances.shape).to(chances) * chances.max().clamp_max(1) <= chances
        columns = tuple(column[kept] for column in (features, *columns))
        if self._replay:
            columns = tuple(torch.cat(pair) for pair in zip(columns, self._replay, strict=True))
        room = min(self.settings.hindsight_replay, _REPLAY_NUMBERS // self.feature_size)
        self._replay = columns = tuple(column[:room] for column in columns)
        count = len(columns[0])
        orders = torch.randint(count, (self.settings.hindsight_steps, min(_MINIBATCH, 4 * count)))
        losses = []
        with torch.enable_grad():
            for rows in orders.to(columns[0].device):
                loss = loss_of(*(column[rows] for column in columns))
                self.optimizer.minimize(loss)
                losses.append(loss.detach())
        return torch.stack(losses).mean()


def unusualness(moments: Moments, features: Tensor) -> Tensor:
    """[...], from 1/64 for an ordinary step to 64 for one with a very rare feature."""
    deviation = ((features - moments.centre) / moments.scale).abs().amax(-1)
    return replay_odds(deviation, UNUSUAL)


def in_bits(nats: Tensor) -> Tensor:
    return nats / math.log(2)
