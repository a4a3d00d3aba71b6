"""The policy and the critic, with the encoders that feed them."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from hca_rllib.networks.actions import ActionFamily, Categorical, Gaussian, MultiCategorical
from hca_rllib.networks.images import FrameEncoder, make_image_encoder
from hca_rllib.networks.layers import MLP
from hca_rllib.networks.memory import MEMORY_SIZE, Memory
from hca_rllib.networks.moments import Moments, ObservationNormalizer
from hca_rllib.settings import Settings

# Keys: "vector" (float32), "image0", "image1", ... (as the env gives them) and "mask" (bool).
Observations = dict[str, Tensor]

# Probability zero in float32, yet finite, so that entropies and ratios stay numbers.
_MASKED_LOGIT = -1e4
# A Gaussian's standard deviation stays from 0.02 to 1, in half ranges, and starts near 0.6.
_LOWEST_LOG_STD = -4.0
_SPREAD_OFFSET = -2.0


@dataclass(frozen=True)
class AgentSpec:
    """The sizes that an env's spaces give the networks."""

    vector_size: int
    action_kind: Literal["discrete", "multi_discrete", "box"]
    action_sizes: tuple[int, ...]
    image_shapes: tuple[tuple[int, ...], ...] = ()

    def action_family(self) -> ActionFamily:
        if self.action_kind == "multi_discrete":
            return MultiCategorical(self.action_sizes)
        return (Gaussian if self.action_kind == "box" else Categorical)(self.action_sizes[0])


class Critic(nn.Module):
    """Learns values in standard units, so that the rewards' scale never reaches the optimiser."""

    def __init__(self, inputs: int, hiddens: tuple[int, ...]) -> None:
        super().__init__()
        self.standard_value = MLP(inputs, hiddens, 1, gain=0.0)
        # With all-zero inputs, biases and output weights, no hidden layer would ever learn.
        for layer in self.standard_value.hidden:
            nn.init.normal_(layer.get_parameter("bias"), std=0.1)
        self.returns = Moments(memory=0.9)

    def forward(self, features: Tensor) -> Tensor:
        return self.standard_value(features)[..., 0] * self.returns.scale + self.returns.centre

    @torch.no_grad()
    def standardize(self, targets: Tensor) -> Tensor:
        """Adapts the units to `targets` and keeps every value as it was (PopArt)."""
        centre, scale = self.returns.centre.clone(), self.returns.scale.clone()
        self.returns.update(targets)
        output = self.standard_value.output
        output.weight.mul_(scale / self.returns.scale)
        output.bias.mul_(scale).add_(centre - self.returns.centre).div_(self.returns.scale)
        return (targets - self.returns.centre) / self.returns.scale


class Agent(nn.Module):
    def __init__(self, spec: AgentSpec, settings: Settings, seed: int | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.actions = spec.action_family()
        self.recurrent = settings.recurrent
        self.normalizes = settings.normalize_observations and spec.vector_size > 0
        self.state_size = MEMORY_SIZE if settings.recurrent else 0
        with torch.random.fork_rng(devices=[], enabled=seed is not None):
            if seed is not None:
                torch.default_generator.manual_seed(seed)
            self._build(tuple(settings.fcnet_hiddens))

    def _build(self, hiddens: tuple[int, ...]) -> None:
        spec = self.spec
        self.normalizer = ObservationNormalizer(spec.vector_size)
        self._encoders = [make_image_encoder(shape) for shape in spec.image_shapes]
        self.images = nn.ModuleList(self._encoders)
        encoded = spec.vector_size + sum(encoder.size for encoder in self._encoders)
        self.feature_size = encoded + self.state_size
        if self.recurrent:
            self.memory = Memory(encoded)
        elif not spec.vector_size:
            hiddens = ()  # The image encoder already ends in a dense layer.
        self.continuous = spec.action_kind == "box"
        self.actor = MLP(self.feature_size, hiddens, self.actions.size, gain=0.01)
        self.critic = Critic(self.feature_size, hiddens)

    @property
    def has_large_images(self) -> bool:
        return any(isinstance(encoder, FrameEncoder) for encoder in self._encoders)

    def mix_precision(self, enabled: bool) -> None:
        """Lets large image encoders work in bfloat16 where the hardware has it."""
        for encoder in self._encoders:
            if isinstance(encoder, FrameEncoder):
                encoder.mixed_precision = enabled

    def update_obs_stats(self, obs: Observations) -> None:
        """Updates the statistics that scale observations."""
        if self.normalizes:
            self.normalizer.update(obs["vector"])
        for index, encoder in enumerate(self._encoders):
            encoder.update_obs_stats(obs[f"image{index}"])

    def encode(self, obs: Observations) -> Tensor:
        """Features of observations with any leading axes, before memory."""
        parts = []
        if "vector" in obs:
            parts.append(self.normalizer(obs["vector"]) if self.normalizes else obs["vector"])
        for index, encoder in enumerate(self._encoders):
            images = obs[f"image{index}"]
            parts.append(encoder(images.flatten(0, -4)).unflatten(0, images.shape[:-3]))
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def unroll(self, encoded: Tensor, state: Tensor, starts: Tensor) -> Tensor:
        """Adds the recurrent state, if there is one, to encoded sequences [N, T, F]."""
        if not self.recurrent:
            return encoded
        return torch.cat([encoded, self.memory(encoded, state, starts)], -1)

    def unroll_step(self, encoded: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The same for one step [N, F]. Also gives the next state."""
        if not self.recurrent:
            return encoded, state
        state = self.memory.step(encoded, state)
        return torch.cat([encoded, state], -1), state

    def policy(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """The parameters of the action distribution."""
        output = self.actor(features)
        if self.continuous:
            # The spread follows the state: a decision that matters can be precise on its own.
            mean, spread = output.chunk(2, -1)
            return torch.cat([mean, _LOWEST_LOG_STD * (spread + _SPREAD_OFFSET).sigmoid()], -1)
        return output if mask is None else torch.where(mask, output, _MASKED_LOGIT)

    def act(self, obs: Observations, state: Tensor) -> tuple[Tensor, Tensor]:
        """The policy and the next state for one step. `state` is zeros when an episode starts."""
        features, state = self.unroll_step(self.encode(obs), state)
        return self.policy(features, obs.get("mask")), state

    def initial_state(self, count: int) -> Tensor:
        return self.actor.output.weight.new_zeros(count, self.state_size)
