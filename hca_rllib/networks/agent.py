"""The policy and the critic, with the encoders that feed them."""

import torch
from torch import Tensor, nn

from hca_rllib.networks.custom import CustomEncoder
from hca_rllib.networks.images import FrameEncoder, make_image_encoder
from hca_rllib.networks.layers import MLP
from hca_rllib.networks.memory import MEMORY_SIZE, Memory
from hca_rllib.networks.moments import Moments, ObservationNormalizer
from hca_rllib.networks.spec import LOWEST_LOG_STD, MASKED_LOGIT, SPREAD_OFFSET, AgentSpec
from hca_rllib.optimization.threads import one_thread
from hca_rllib.settings import Settings

__all__ = ["Agent", "AgentSpec", "Critic", "Observations"]

# Keys: "vector" (float32), "image0", "image1", ... (bytes or float32) and "mask" (bool).
Observations = dict[str, Tensor]

_LARGEST_TARGET = 200.0  # in standard deviations
_NARROWING, _MOST_FORCES = 0.3, 32  # with n forces, the first spread is n^-0.3 of the usual one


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
        # One absurd reward would otherwise set the units, and drown the rest for many batches.
        targets = self.returns.without_outliers(targets, _LARGEST_TARGET)
        self.returns.update(targets)
        output = self.standard_value.output
        output.weight.mul_(scale / self.returns.scale)
        output.bias.mul_(scale).add_(centre - self.returns.centre).div_(self.returns.scale)
        return (targets - self.returns.centre) / self.returns.scale


class Agent(nn.Module):
    def __init__(self, spec: AgentSpec, settings: Settings, seed: int | None = None) -> None:
        super().__init__()
        self.spec, self.settings = spec, settings
        self.actions = spec.action_family()
        self.recurrent = settings.recurrent
        self.normalizes = settings.normalize_observations and spec.vector_size > 0
        self.state_size = MEMORY_SIZE if settings.recurrent else 0
        with torch.random.fork_rng(devices=[], enabled=seed is not None), one_thread():
            if seed is not None:
                torch.default_generator.manual_seed(seed)
            self._build(settings)

    def _build(self, settings: Settings) -> None:
        spec, hiddens = self.spec, tuple(settings.fcnet_hiddens)
        self.normalizer = ObservationNormalizer(spec.vector_size)
        self.encoder = None if settings.encoder is None else CustomEncoder(spec, settings)
        self._encoders = [
            make_image_encoder(shape, index in spec.float_images)
            for index, shape in enumerate(() if self.encoder else spec.image_shapes)
        ]
        self.images = nn.ModuleList(self._encoders)
        encoded = spec.vector_size + sum(encoder.size for encoder in self._encoders)
        encoded = self.encoder.size if self.encoder else encoded
        self.feature_size = encoded + self.state_size
        if self.recurrent:
            self.memory = Memory(encoded)
        elif not spec.vector_size and not self.encoder:
            hiddens = ()  # The image encoder already ends in a dense layer.
        self.actor = MLP(self.feature_size, hiddens, self.actions.size, gain=0.01)
        self.critic = Critic(self.feature_size, hiddens)
        if spec.spaces and spec.continuous_size:
            self._narrow_forces(torch.tensor(spec.spaces.actions.are_symmetric()))

    @torch.no_grad()
    def _narrow_forces(self, is_force: Tensor) -> None:
        """Noise on many forces at once throws a body about, so each of those starts with less.

        Bounds that are not symmetric suggest an amount, whose best value may lie far away.
        """
        usual = LOWEST_LOG_STD * torch.tensor(SPREAD_OFFSET).sigmoid()
        log_std = usual - _NARROWING * is_force.sum().clamp(1, _MOST_FORCES).log()
        shift = (log_std / LOWEST_LOG_STD).logit() - SPREAD_OFFSET
        self.actor.output.bias[-len(is_force) :] = shift * is_force

    @property
    def has_large_images(self) -> bool:
        return self.spec.has_large_images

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
        if self.encoder:
            return self.encoder(obs | {"vector": parts[0]} if parts else obs)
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
        if not (count := self.spec.continuous_size):
            return output if mask is None else torch.where(mask, output, MASKED_LOGIT)
        logits, mean, spread = output.split([self.actions.size - 2 * count, count, count], -1)
        # The spread follows the state: a decision that matters can be precise on its own.
        normals = [mean, LOWEST_LOG_STD * (spread + SPREAD_OFFSET).sigmoid()]
        if self.spec.action_kind == "box":
            return torch.cat(normals, -1)
        logits = logits if mask is None else torch.where(mask, logits, MASKED_LOGIT)
        return torch.cat([logits, *normals], -1)

    def act(self, obs: Observations, state: Tensor) -> tuple[Tensor, Tensor]:
        """The policy and the next state for one step. `state` is zeros when an episode starts."""
        features, state = self.unroll_step(self.encode(obs), state)
        return self.policy(features, obs.get("mask")), state

    def applied(self, actions: Tensor) -> Tensor:
        """Samples as the env got them, in the policy's units: within the bounds of each Box."""
        if not (count := self.spec.continuous_size):
            return actions
        limits = [[-1.0] * count, [1.0] * count]
        if self.spec.spaces:
            limits = self.spec.spaces.actions.limits()
        choices, numbers = actions.tensor_split([-count], -1)
        return torch.cat([choices, numbers.clamp(*actions.new_tensor(limits))], -1)

    def initial_state(self, count: int) -> Tensor:
        return self.actor.output.weight.new_zeros(count, self.state_size)
