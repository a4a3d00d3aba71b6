"""What the classifier says about the whole return, before any outcome is significant."""

import torch
from torch import Tensor, nn

from hca_rllib.credit.gated.classifier import LANDMARKS, TINY, Encoded, Fit
from hca_rllib.credit.gated.outcomes import WHOLE, columns

_RIDGE = 3.0  # an effect that is not yet significant is small beside the noise


class Hunch(nn.Module):
    moments: Tensor  # [H, P]
    covariance: Tensor  # [H, H], of a column of `moments`

    def __init__(self, score_size: int) -> None:
        super().__init__()
        self.register_buffer("moments", torch.zeros(LANDMARKS, score_size))
        self.register_buffer("covariance", torch.zeros(LANDMARKS, LANDMARKS))

    def update(self, fit: Fit) -> None:
        whole = columns(WHOLE).to(fit.moments)
        self.moments.copy_(fit.moments @ whole)
        self.covariance.copy_(fit.covariance(whole))

    def forward(self, states: Encoded) -> Tensor:
        """[..., P], the z score of each action's effect on the return."""
        shrunk = states.features / (states.information + _RIDGE)
        variance = (shrunk @ self.covariance * shrunk).sum(-1, keepdim=True)
        return shrunk @ self.moments / variance.clamp_min(TINY).sqrt()
