"""Hindsight classifiers. Each starts equal to the policy, so no knowledge means no credit."""

import torch
from torch import Tensor, nn

from hca_rllib.networks.layers import MLP

_HIDDENS = (64,)
_RANK = 16
_EXACT_LAGS = 16
_LAG_BUCKETS = 48


class PairClassifier(nn.Module):
    """h(a | x, y) = softmax(log π + φ(x)[a] · ψ(y)): all pairs are one batched matrix product."""

    def __init__(
        self, feature_size: int, outcome_size: int, action_count: int, use_lag: bool
    ) -> None:
        super().__init__()
        self.decision = MLP(feature_size, _HIDDENS, action_count * _RANK, gain=0.0)
        self.outcome = MLP(outcome_size, _HIDDENS, _RANK, gain=1.0)
        self.lag_gains = nn.Parameter(torch.ones(_LAG_BUCKETS, _RANK)) if use_lag else None

    def forward(self, policy: Tensor, features: Tensor, outcomes: Tensor, lags: Tensor) -> Tensor:
        """Logits [N, S, A, U] for S decisions and U outcomes that `outcome` has encoded."""
        decisions = self.decision(features).unflatten(-1, (-1, _RANK))
        if self.lag_gains is None:
            shift = (decisions.flatten(1, 2) @ outcomes.mT).unflatten(1, decisions.shape[1:3])
        else:
            shift = decisions @ (outcomes[:, None] * self.lag_gains[_bucket(lags)]).mT
        return shift.add_(policy[..., None])


def _bucket(lags: Tensor) -> Tensor:
    """Short lags are exact. Longer ones get four buckets for each doubling."""
    doublings = (lags.clamp_min(_EXACT_LAGS) / _EXACT_LAGS).log2()
    return (lags.clamp(0, _EXACT_LAGS) + (4 * doublings).long()).clamp_max(_LAG_BUCKETS - 1)


class ReturnClassifier(nn.Module):
    """How far knowing the return shifts the policy's parameters."""

    knots: Tensor

    def __init__(self, feature_size: int, policy_size: int) -> None:
        super().__init__()
        self.register_buffer("knots", torch.linspace(-2, 2, 9), persistent=False)
        self.shift = MLP(feature_size + len(self.knots), _HIDDENS * 2, policy_size, gain=0.0)

    def forward(self, features: Tensor, standard_returns: Tensor) -> Tensor:
        # Soft steps at several levels let a small network tell spreads apart, not only means.
        levels = (2 * (standard_returns[..., None] - self.knots)).tanh()
        return self.shift(torch.cat([features, levels], -1))
