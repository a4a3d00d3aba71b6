"""Reward-conditional hindsight: COCOA (Meulemans et al. 2023) with the reward as the outcome."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hca_rllib.credit.state import StateCredit
from hca_rllib.credit.trajectories import Trajectories

_DOUBLINGS = 3
_SIZES = 2 * (2 * _DOUBLINGS + 1)


class RewardCredit(StateCredit):
    """`state`'s sum with h(·|x_s, r_t): the reward, and whether it ends the episode.

    A later state often reveals the action, which brings back REINFORCE's noise. A reward tells the
    action only as far as the action changes it.
    """

    outcome_size = _SIZES + 3

    def outcomes(self, batch: Trajectories) -> Trajectories:
        never = torch.zeros_like(batch.ended)
        return replace(
            batch,
            features=self._describe(batch.rewards, batch.ended, never),
            next_features=self._describe(batch.bootstraps, never, ~never),
        )

    def _describe(self, rewards: Tensor, is_final: Tensor, is_bootstrap: Tensor) -> Tensor:
        scaled = rewards / self.standard_rewards.scale
        doublings = scaled.abs().log2().round().clamp(-_DOUBLINGS, _DOUBLINGS).long()
        sizes = one_hot(2 * (doublings + _DOUBLINGS) + (scaled > 0), _SIZES)
        sizes = sizes * ((rewards != 0) & ~is_final & ~is_bootstrap)[..., None]
        others = [scaled * is_final, is_final.to(scaled), scaled * is_bootstrap]
        return torch.cat([sizes.to(scaled), torch.stack(others, -1)], -1)
