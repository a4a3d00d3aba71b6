"""The features of a step on which the linear reward model works."""

import torch
from torch import Tensor, nn

from hca_rllib.networks.layers import Projection
from hca_rllib.redistribution.steps import Steps

# The regression costs the square of its width, so wide inputs get fewer terms, then a projection.
_NARROW = 40
_WIDEST = 384
_MOST_ACTIONS = 64
_MOST_PRODUCTS = 96
_CLIP = 30.0  # standard deviations; a better policy goes far from where the scale was measured
_STEPS_MEASURED = 4096


class StepFeatures(nn.Module):
    """A constant, the termination, the action, the observation, its change, and their products."""

    centre: Tensor
    scale: Tensor

    def __init__(self, feature_size: int, action_size: int, change_size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(feature_size))
        self.register_buffer("scale", torch.ones(feature_size))
        self.project_features = Projection(feature_size, _WIDEST)
        self.project_actions = Projection(action_size, _MOST_ACTIONS)
        features, actions = self.project_features.size, self.project_actions.size
        self._has_changes = features <= _NARROW and not change_size
        self._has_products = features * actions <= _MOST_PRODUCTS
        # Features of one group share a prior.
        self.group_sizes = [1, 1, actions, features, change_size]
        self.group_sizes += [features] * 4 * self._has_changes
        self.group_sizes += [features * actions] * self._has_products
        self.size = sum(self.group_sizes)

    def update_scale(self, steps: Steps) -> None:
        """Flags are left as they are, so that their products with the action stay sparse."""
        samples = steps.features.flatten(0, 1)
        if not samples.numel():
            return
        is_flag = ((samples == 0) | (samples == 1)).all(0)
        samples = samples[:: -(-len(samples) // _STEPS_MEASURED) | 1]
        samples = samples.clamp(*samples.quantile(samples.new_tensor([0.001, 0.999]), 0))
        deviation = samples.std(0, correction=0)
        self.centre.copy_(torch.where(is_flag, 0, samples.mean(0)))
        self.scale.copy_(torch.where(is_flag | (deviation == 0), 1, deviation))

    def forward(self, steps: Steps) -> Tensor:
        """[N, T, size]. The constant comes first."""
        before, actions = (
            self.project_features(self.standard(steps.features)),
            self.project_actions(steps.actions),
        )
        terminated = steps.terminated[..., None].float()
        parts = [torch.ones_like(terminated), terminated, actions, before, steps.changes]
        if self._has_changes:
            after = self.standard(steps.next_features)
            # Rewards often pay for coming nearer to zero, and for the state in which it all ends.
            zero = (self.centre / self.scale).clamp(-_CLIP, _CLIP)
            approach = (after + zero).abs_() - (before + zero).abs_()
            parts += [after, after - before, approach, after * terminated]
        if self._has_products:
            parts.append((before[..., None] * actions[..., None, :]).flatten(-2))
        return torch.cat(parts, -1)

    def standard(self, features: Tensor) -> Tensor:
        return ((features - self.centre) / self.scale).clamp_(-_CLIP, _CLIP)
