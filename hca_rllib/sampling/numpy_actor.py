"""A small policy's forward pass in numpy: several times quicker than torch on a few rows."""

from itertools import pairwise
from typing import Any

import numpy as np

from hca_rllib.networks.spec import CLIP, LOWEST_LOG_STD, MASKED_LOGIT, SPREAD_OFFSET, AgentSpec
from hca_rllib.sampling.rollout import Actor
from hca_rllib.settings.networks import NetworkSettings

# Past these, torch's matrix products win.
_MOST_WEIGHTS, _MOST_ROWS = 200_000, 512


def suits_numpy(spec: AgentSpec, settings: NetworkSettings, rows: int) -> bool:
    weights = spec.plain_weights(settings)
    return weights is not None and weights <= _MOST_WEIGHTS and rows <= _MOST_ROWS


class NumpyActor(Actor):
    """A snapshot of `Agent.act` and `ActionFamily.choose` for vector observations.

    Each row gets a matrix product of its own. Its result therefore has the same bits whichever
    rows share its process, which one product for all rows would not give.
    """

    def __init__(self, agent: Any) -> None:
        def array(tensor: Any) -> np.ndarray:
            return np.array(tensor.detach().cpu().numpy(), order="C")

        self._layers = [(array(each.weight.T), array(each.bias)) for each in agent.actor.layers]
        self._moments = None
        if agent.normalizes:
            self._moments = array(agent.normalizer.centre), array(agent.normalizer.scale)
        self._kind, self._continuous = agent.spec.action_kind, agent.spec.continuous_size
        self._choices = [
            slice(*ends) for ends in pairwise(np.cumsum((0, *agent.spec.choice_sizes)))
        ]
        self._logits = sum(agent.spec.choice_sizes)

    def act(
        self, inputs: Any, state: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        hidden = inputs["vector"]
        if self._moments:
            hidden = (hidden - self._moments[0]) / self._moments[1]
            np.minimum(np.maximum(hidden, -CLIP, out=hidden), CLIP, out=hidden)
        hidden = hidden[:, None]
        for weight, bias in self._layers[:-1]:
            hidden = np.tanh(hidden @ weight + bias)
        weight, bias = self._layers[-1]
        policy, split = (hidden @ weight)[:, 0] + bias, self._logits

        columns = []
        if split:
            logits = policy[:, :split]
            if "mask" in inputs:
                logits[~inputs["mask"]] = MASKED_LOGIT
            if noise is not None:
                logits = logits + noise[:, :split]
            if self._kind == "discrete":
                return policy, logits.argmax(1), state
            columns = [logits[:, options].argmax(1)[:, None] for options in self._choices]
            if not self._continuous:
                return policy, np.concatenate(columns, 1), state
        middle = split + self._continuous
        # The sigmoid as a tanh, which cannot overflow.
        log_std = (np.tanh((policy[:, middle:] + SPREAD_OFFSET) / 2) + 1) * (LOWEST_LOG_STD / 2)
        policy[:, middle:] = log_std
        numbers = policy[:, split:middle]
        if noise is not None:
            numbers = numbers + np.exp(log_std) * noise[:, split:]
        if columns:
            numbers = np.concatenate([*columns, numbers], 1, dtype=np.float32)
        return policy, numbers, state
