"""Acts with the agent itself: for pictures, memory, large networks and users' encoders."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from hca_rllib.networks.agent import Agent
from hca_rllib.optimization.cuda_graphs import CudaGraphed, Tensors
from hca_rllib.sampling.groups import EnvGroup
from hca_rllib.sampling.rollout import Actor


class TorchActor(Actor):
    """Serves one group. Observations that went to a GPU to be acted on stay there."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._device = agent, agent.initial_state(0).device
        self._act = CudaGraphed(self._policy, agent)
        self.uploads = self._device.type != "cpu"
        self._inputs: Tensors = {}

    def act(
        self, inputs: Any, state: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        with torch.inference_mode():
            tensors = {key: torch.as_tensor(part) for key, part in inputs.items()}
            acted = self._act(tensors | {"state": torch.from_numpy(state)})
            policy = acted["policy"].cpu()
            actions = self._agent.actions.choose(
                policy, None if noise is None else torch.from_numpy(noise)
            )
            after = acted["state"].cpu().numpy() if self._agent.recurrent else state
        return policy.numpy(), actions.numpy(), after

    def upload(self, group: EnvGroup, restarted: Sequence[int] | None) -> Any:
        if not self.uploads:
            return group.obs
        if restarted is None or not group.stacks_frames:
            self._inputs = {key: self._tensor(part) for key, part in group.obs.items()}
            return self._inputs
        # The device already has all of a stack but its newest frame.
        stacks, older = group.obs["image0"], self._inputs["image0"][:, 1:]
        shifted = torch.cat([older, self._tensor(stacks[:, -1:])], 1)
        if restarted:
            shifted[list(restarted)] = self._tensor(stacks[list(restarted)])
        self._inputs = {"image0": shifted}
        return self._inputs

    def storage(self, shape: tuple[int, ...], like: np.ndarray) -> Any:
        if not self.uploads:
            return super().storage(shape, like)
        return torch.empty(shape, dtype=torch.from_numpy(like).dtype, device=self._device)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device, copy=True)

    def _policy(self, inputs: Tensors) -> Tensors:
        policy, state = self._agent.act(inputs, inputs["state"])
        return {"policy": policy, "state": state}
