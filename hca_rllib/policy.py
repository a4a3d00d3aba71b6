"""A trained policy that acts on an env's own observations. Imports no Ray and loads no pickle."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hca_rllib.errors import UserError
from hca_rllib.experiments.checkpoints import Checkpoint
from hca_rllib.experiments.files import read_json
from hca_rllib.experiments.run_folder import SPACES_FILE, Run, open_run
from hca_rllib.networks.agent import Agent
from hca_rllib.sampling.action_coding import Numbers
from hca_rllib.sampling.space_json import spaces_from_json
from hca_rllib.sampling.spaces import MASK_KEY, BadOutput, Packed, Spaces


def load_policy(
    run: str | os.PathLike[str] | Run,
    checkpoint: str = "latest",
    seed: int | None = None,
    *,
    encoder: Any = None,
) -> Policy:
    """The policy of a run, from its `latest` or `best` checkpoint. `seed` fixes samples.

    `encoder` stands in for the run's own where that cannot be imported. It gets the saved weights.
    """
    run = run if isinstance(run, Run) else open_run(run)
    return Policy.restore(run, run.checkpoint(checkpoint), seed, encoder)


class Policy:
    """Takes one observation, or a batch of them laid out as a Gymnasium vector env gives it.

    A recurrent policy remembers what `act` has seen: call `reset` when an episode ends.
    """

    def __init__(
        self, agent: Agent, spaces: Spaces, env_steps: int = 0, seed: int | None = None
    ) -> None:
        self.agent, self.spaces, self.env_steps = agent, spaces, env_steps
        self.state: np.ndarray | None = None  # [N, H], the memory; None is a cleared one
        self._generator = torch.Generator()
        self._generator.manual_seed(int(np.random.default_rng(seed).integers(2**63)))

    @classmethod
    def restore(
        cls, run: Run, checkpoint: Checkpoint, seed: int | None = None, encoder: Any = None
    ) -> Policy:
        spaces = spaces_from_json(read_json(run.path / SPACES_FILE))
        settings = run.settings if encoder is None else replace(run.settings, encoder=encoder)
        agent = restored(Agent(spaces.spec, settings, seed=0), checkpoint, "agent")
        return cls(agent, spaces, checkpoint.env_steps, seed)

    def act(
        self,
        observation: Any,
        greedy: bool = False,
        *,
        action_mask: Any = None,
        info: Mapping[str, Any] | None = None,
    ) -> Any:
        """An action that the env accepts: a sample, or with `greedy` the most likely one.

        Where the env gives its mask beside the observation, pass `action_mask` or its `info`.
        """
        parameters, state, is_batch = self._forward(observation, action_mask, info)
        if self.agent.recurrent:
            self.state = state.numpy()
        family = self.agent.actions
        noise = None if greedy else family.noise(len(parameters), generator=self._generator)
        samples, coding = family.choose(parameters, noise).numpy(), self.spaces.actions
        return coding.batch(samples) if is_batch else coding.each(samples)[0]

    def distribution(
        self, observation: Any, *, action_mask: Any = None, info: Mapping[str, Any] | None = None
    ) -> dict[str, np.ndarray]:
        """What `act` would sample from; see `describe_distribution`. The memory stays as it is."""
        parameters, _, is_batch = self._forward(observation, action_mask, info)
        parts = describe_distribution(parameters, self.spaces)
        return {name: (part if is_batch else part[0]).numpy() for name, part in parts.items()}

    def reset(self, ended: Any = True) -> None:
        """Clears the memory, or only its rows where the bool array `ended` is true."""
        if self.state is None:
            return
        ended = np.asarray(ended, bool).reshape(-1, 1)
        self.state = None if ended.all() else np.where(ended, 0, self.state)

    def require_fit(self, spaces: Spaces, env_name: str) -> None:
        """Refuses an env whose spaces are not those that this policy was trained on."""
        ours = self.spaces
        if _coding(spaces) != _coding(ours):
            raise UserError(
                f"The policy was trained on observations {ours.observation_space} and actions "
                f"{ours.action_space}, but {env_name} has {spaces.observation_space} and "
                f"{spaces.action_space}. Use the env as it was in training."
            )

    @torch.no_grad()
    def _forward(
        self, observation: Any, mask: Any, info: Mapping[str, Any] | None
    ) -> tuple[Tensor, Tensor, bool]:
        if mask is None and info is not None:
            mask = info.get(MASK_KEY)
        if self.spaces.separate_mask and mask is None:
            raise UserError(
                "This policy was trained with the env's action mask, and may choose an illegal "
                "action without it. Pass action_mask=env.action_masks(), or info=info."
            )
        try:
            packed, is_batch = self._pack(observation, mask)
        except BadOutput as problem:
            raise UserError(f"The policy got {problem.what}.{problem.due}") from None
        count = len(next(iter(packed.values())))
        if self.state is not None and len(self.state) != count:
            raise UserError(
                f"The memory holds {len(self.state)} episodes, but {count} observations came. "
                "Call policy.reset() before the size of the batch changes."
            )
        state = self.agent.initial_state(count) if self.state is None else torch.tensor(self.state)
        inputs = {key: torch.from_numpy(part) for key, part in packed.items()}
        return *self.agent.act(inputs, state), is_batch

    def _pack(self, observation: Any, mask: Any) -> tuple[Packed, bool]:
        spaces = self.spaces
        is_batch = _is_batch(observation, spaces)
        packed = spaces.pack(observation) if is_batch else spaces.pack_each([observation])
        if mask is not None and spaces.mask_size:
            given = np.empty((len(packed[spaces.input_keys[0]]), spaces.mask_size), bool)
            spaces.write_mask(given, mask)
            packed["mask"] = given & packed.get("mask", True)
        spaces.check(packed)
        return packed, is_batch


def describe_distribution(parameters: Tensor, spaces: Spaces) -> dict[str, Tensor]:
    """`probabilities` of the discrete choices, side by side, and `mean` and `std` of the Box parts.

    The normal is in the env's units, and its samples are then clipped and, for integers, rounded.
    For a very wide Box, `mean` is the median and `std` the spread close to it.
    """
    coding, described = spaces.actions, {}
    if coding.choices:
        logits = parameters[:, : spaces.mask_size].split(list(coding.choice_sizes), -1)
        described["probabilities"] = torch.cat([part.softmax(-1) for part in logits], -1)
    if coding.numbers:
        mean, log_std = parameters[:, spaces.mask_size :].chunk(2, -1)
        sizes = [len(part.gain) for part in coding.numbers]
        parts = zip(coding.numbers, mean.split(sizes, -1), strict=True)
        values, slopes = zip(*(in_env_units(*part) for part in parts), strict=True)
        shape = spaces.action_space.shape
        shape = (sum(sizes),) if shape is None else shape
        described["mean"] = torch.cat(values, -1).float().reshape(-1, *shape)
        described["std"] = (torch.cat(slopes, -1).float() * log_std.exp()).reshape(-1, *shape)
    return described


def in_env_units(part: Numbers, samples: Tensor) -> tuple[Tensor, Tensor]:
    """`Numbers.decode` before its rounding and clipping, and its slope, in ONNX's operations."""
    gain = torch.tensor(part.gain)
    values = torch.tensor(part.centre) + gain * samples.double()
    if not part.has_wide:
        return values, gain.expand_as(values)
    is_wide = torch.tensor(part.is_wide)
    inner = values.clamp(torch.tensor(part.inner_low), torch.tensor(part.inner_high)) * is_wide
    rising, falling = inner.exp() / 2, (-inner).exp() / 2
    return torch.where(is_wide, rising - falling, values), gain * (rising + falling)


def restored[Module: nn.Module](module: Module, checkpoint: Checkpoint, part: str) -> Module:
    """`module` with the checkpoint's tensors for `part`, which is `agent` or `estimator`."""
    tensors = {
        key.removeprefix(f"{part}."): tensor
        for key, tensor in checkpoint.tensors.items()
        if key.startswith(f"{part}.")
    }
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        raise UserError(
            f"{checkpoint.path} does not fit the {part} that the run's settings describe. Use the "
            f"settings and the version of hca-rllib that trained it. {error}"
        ) from error
    return module


def _coding(spaces: Spaces) -> tuple[Any, ...]:
    """What decides the meaning of the networks' inputs and outputs."""
    paths = [leaf.path for leaf in spaces.leaves]
    return spaces.spec, spaces.action_space, spaces.is_adapted, paths


def _is_batch(observation: Any, spaces: Spaces) -> bool:
    """Whether every part has one more axis than its space. Refuses anything else that is odd."""
    leading = set()
    for leaf in spaces.leaves:
        values = leaf.read(observation)
        extra = values.ndim - len(leaf.space.shape)
        if extra not in (0, 1) or values.shape[extra:] != leaf.space.shape or not values.size:
            raise UserError(
                f"The {leaf.name} has shape {values.shape}, but needs {leaf.space.shape}, or one "
                "more axis in front for a batch."
            )
        leading.add(values.shape[:extra])
    if len(leading) > 1:
        raise UserError(f"The observation's parts have different batch sizes: {sorted(leading)}.")
    return leading != {()}
