"""One clipped policy loss for every estimator."""

from torch import Tensor

from hca_rllib.networks.actions import ActionFamily, pessimistic


def policy_loss(
    family: ActionFamily,
    policy: Tensor,
    old_policy: Tensor,
    actions: Tensor,
    *,
    advantage: Tensor | None = None,
    spread: Tensor | None = None,
    clip: float = 0.2,
    clip_scale: Tensor | None = None,
) -> Tensor:
    """The mean over steps of -Σ_a min(ρ_a g_a, clip(ρ_a) g_a), with ρ = π_new / π_old.

    With `advantage` alone this is PPO's loss. `clip_scale` multiplies `clip` for each step.
    """
    gains = []
    if advantage is not None:
        width = clip if clip_scale is None else clip * clip_scale
        log_ratios = family.log_prob(policy, actions) - family.log_prob(old_policy, actions)
        gains.append(pessimistic(log_ratios.clamp(max=20).exp(), advantage, width))
    if spread is not None:
        width = clip if clip_scale is None else clip * clip_scale[..., None]
        gains.append(family.clipped_gain(old_policy, policy, spread, width))
    return -sum(gains[1:], gains[0]).mean()
