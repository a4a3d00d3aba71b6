"""Chooses GAE's λ: how far to trust the critic in place of the rewards that really followed."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from hca_rllib.credit.gated.classifier import TINY
from hca_rllib.networks.layers import Projection
from hca_rllib.optimization.all_reduce import sum_over_learners
from hca_rllib.settings.credit import DEFAULT_LAMBDA

LAMBDAS = DEFAULT_LAMBDA, 0.5, 0.8, 0.99  # the usual one first, and the least biased last
_PARTS = 8
_MOST_SCORES = 32
_MEMORY = 0.95
_RIDGE = 0.3


class Horizon(nn.Module):
    """Prefers the λ whose policy gradient points most nearly along the least biased one."""

    leads: Tensor  # [J], each λ's cosine less the usual one's, summed over recent batches
    variances: Tensor

    def __init__(self, score_size: int, significance: float) -> None:
        super().__init__()
        self.significance = significance
        self.directions = Projection(score_size, _MOST_SCORES)
        for name in ("leads", "variances"):
            self.register_buffer(name, torch.zeros(len(LAMBDAS)))

    @property
    def choice(self) -> int:
        """An index into `LAMBDAS`. The usual one scores 0, and so wins without evidence."""
        return int((self.leads - self.significance * self.variances.sqrt()).argmax())

    def update(self, inputs: Tensor, scores: Tensor, advantages: Tensor) -> None:
        """All are [N, T, ...], and `advantages` has a column for each λ."""
        columns = inputs, self.directions(scores), advantages
        leads = cosines(*(column.flatten(0, 1) for column in columns))
        leads = sum_over_learners(leads - leads[0])
        self.leads.mul_(_MEMORY).add_(leads)
        self.variances.mul_(_MEMORY**2).add_(leads.square())


def cosines(inputs: Tensor, scores: Tensor, advantages: Tensor) -> Tensor:
    """[J], between a linear policy's gradients for each column of `advantages` and the last.

    Only different parts of the batch are compared. Within a part, the two share their noise.
    """
    inputs = pad(inputs - inputs.mean(0), (1, 0), value=1.0)
    moments = inputs.T @ inputs / len(inputs)
    moments.diagonal()[1:].add_(_RIDGE)
    advantages = advantages - advantages.mean(0)
    advantages = advantages / advantages.abs().max().clamp_min(torch.finfo().tiny)
    terms = (scores[:, :, None] * advantages[:, None]).flatten(1)
    parts = zip(inputs.tensor_split(_PARTS), terms.tensor_split(_PARTS), strict=True)
    gradients = torch.cat([states.T @ credit for states, credit in parts], 1)
    factor, _ = torch.linalg.cholesky_ex(moments)
    whitened = torch.linalg.solve_triangular(factor, gradients, upper=False)
    whitened = whitened.unflatten(1, (_PARTS, -1, advantages.shape[1]))
    total = whitened.sum(1, keepdim=True)
    agreement = (whitened * (total - whitened)[..., -1:]).sum((0, 1, 2))
    sizes = total.square().sum((0, 1, 2)).sqrt()
    return agreement / (sizes * sizes[-1]).clamp_min(TINY)
