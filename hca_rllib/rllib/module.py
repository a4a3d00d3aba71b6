"""The agent as an RLModule."""

from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from hca_rllib.networks.agent import Agent
from hca_rllib.sampling.space_json import spaces_from_json
from hca_rllib.sampling.spaces import Spaces

Arrays = dict[str, np.ndarray]
MEMORY = "memory"
MASK = "action_mask"  # beside `obs`, for an env that gives its mask outside the observation


def to_arrays(tensors: dict[str, Tensor]) -> Arrays:
    """Copies. RLlib's own conversion would round float64 statistics to float32."""
    return {key: tensor.detach().to("cpu", copy=True).numpy() for key, tensor in tensors.items()}


def to_tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {key: torch.tensor(array) for key, array in arrays.items()}


class HCAModule(TorchRLModule):
    """Takes a batch of the env's own observations, and gives `actions` that the env accepts."""

    def setup(self) -> None:
        settings, record = self.model_config["settings"], self.model_config["spaces"]
        given = self.observation_space, self.action_space
        self.spaces = spaces_from_json(record) if record else Spaces(*given)
        self.agent = Agent(self.spaces.spec, settings, self.model_config["seed"])
        self.agent.mix_precision(settings.mixed_precision)

    def is_stateful(self) -> bool:
        return self.agent.recurrent

    def get_initial_state(self) -> dict[str, np.ndarray]:
        return {MEMORY: np.zeros(self.agent.state_size, np.float32)} if self.is_stateful() else {}

    def _forward(self, batch: dict[str, Any], explore: bool = False, **_: Any) -> dict[str, Any]:
        """RLlib gives a stateful module observations [B, T, ...]. Plain [B, ...] works too."""
        raw = tree.map_structure(_as_array, batch[Columns.OBS])
        state = batch.get(Columns.STATE_IN)
        state = state.get(MEMORY) if isinstance(state, dict) else state
        mask = batch.get(MASK)
        leaf = self.spaces.leaves[0]
        shape = reduce(getitem, leaf.path, raw).shape
        if len(shape) < len(leaf.space.shape) + 2:
            outputs, state = self._step(raw, mask, state, explore)
        else:
            steps = []
            for time in range(shape[1]):
                now = tree.map_structure(lambda part, time=time: part[:, time], raw)
                outputs, state = self._step(
                    now, None if mask is None else mask[:, time], state, explore
                )
                steps.append(outputs)
            outputs = tree.map_structure(_stack_in_time, *steps)
        return outputs | ({Columns.STATE_OUT: {MEMORY: state}} if self.is_stateful() else {})

    def _step(
        self, raw: Any, mask: Any, state: Any, explore: bool
    ) -> tuple[dict[str, Any], Tensor]:
        packed = self.spaces.pack(raw)
        if mask is not None and "mask" in packed:
            self.spaces.write_mask(packed["mask"], _as_array(mask))
        blank = self.agent.initial_state(len(next(iter(packed.values()))))
        obs = {key: torch.as_tensor(part, device=blank.device) for key, part in packed.items()}
        state = blank if state is None else torch.as_tensor(state, device=blank.device)
        policy, state = self.agent.act(obs, state)
        family = self.agent.actions
        noise = family.noise(len(state)) if explore else None
        actions = self.spaces.unpack_actions(family.choose(policy.detach().cpu(), noise).numpy())
        return {Columns.ACTION_DIST_INPUTS: policy, Columns.ACTIONS: actions}, state

    def _forward_exploration(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        with torch.no_grad():
            return self._forward(batch, explore=True)

    def get_state(self, *_: Any, **__: Any) -> Arrays:
        return to_arrays(self.agent.state_dict())

    def set_state(self, state: Arrays) -> None:
        self.agent.load_state_dict(to_tensors(state))


def _as_array(part: Any) -> np.ndarray:
    return part.cpu().numpy() if isinstance(part, Tensor) else np.asarray(part)


def _stack_in_time(*parts: Any) -> Any:
    return torch.stack(parts, 1) if isinstance(parts[0], Tensor) else np.stack(parts, 1)
