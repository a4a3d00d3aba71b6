"""The loop that acts and steps. It runs in the training process and in env workers alike."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hca_rllib.sampling.groups import Ending, EnvGroup
from hca_rllib.sampling.spaces import Packed


class Actor:
    """Chooses actions for a group's rows. Observations are kept where it reads them."""

    def act(
        self, inputs: Any, state: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The policy's parameters, its samples and the next recurrent state."""
        raise NotImplementedError

    def upload(self, group: EnvGroup, restarted: Sequence[int] | None) -> Any:
        """The group's observations. `restarted` lists the rows that did not simply step."""
        return group.obs

    def storage(self, shape: tuple[int, ...], like: np.ndarray) -> Any:
        return np.empty(shape, like.dtype)


@dataclass
class Rollout:
    """T steps of N rows. `obs` and `states` have T + 1 entries, and the rest T."""

    obs: dict[str, Any]
    states: np.ndarray
    policy: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray  # float64
    endings: list[Ending]

    @classmethod
    def of_rows(cls, parts: Sequence[Self]) -> Self:
        """Joins rollouts of consecutive rows, whose endings already count rows in the whole."""
        states, policy, actions, rewards = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("states", "policy", "actions", "rewards")
        )
        obs: Packed = {k: np.concatenate([part.obs[k] for part in parts]) for k in parts[0].obs}
        endings = [ending for part in parts for ending in part.endings]
        return cls(obs, states, policy, actions, rewards, endings)


def play(
    groups: Sequence[EnvGroup],
    actors: Sequence[Actor],
    state: np.ndarray,
    noise: np.ndarray | None,
    steps: int,
) -> Rollout:
    """With two groups, one plays while the other's actions are chosen. `noise` is [T, N, ...]."""
    count, first = len(state), groups[0].rows.start
    obs = {
        key: actors[0].storage((count, steps + 1, *part.shape[1:]), part)
        for key, part in groups[0].obs.items()
    }
    states = np.empty((count, steps + 1, state.shape[1]), np.float32)
    rewards, endings, is_recurrent = np.empty((count, steps)), [], state.shape[1] > 0
    states[:, 0] = state
    spans = [slice(group.rows.start - first, group.rows.stop - first) for group in groups]
    lanes = [(*lane, [], []) for lane in zip(groups, actors, spans, strict=True)]  # type: ignore[var-annotated]

    with ExitStack() as stack:
        for group in groups:
            stack.enter_context(group.playing())
        for time in range(steps + 1):
            for group, actor, rows, policies, actions in lanes:
                restarted = None
                if time:
                    rewards[rows, time - 1], ended = group.receive()
                    restarted = [ending.row for ending in ended]
                    for ending in ended:
                        ending.row, ending.time = ending.row + group.rows.start, time - 1
                        states[ending.row - first, time] = 0
                    endings += ended
                inputs = actor.upload(group, restarted)
                for key, part in inputs.items():
                    obs[key][rows, time] = part
                if time < steps:
                    policy, action, after = actor.act(
                        inputs, states[rows, time], None if noise is None else noise[time, rows]
                    )
                    group.send(action)
                    policies.append(policy)
                    actions.append(action)
                    if is_recurrent:
                        states[rows, time + 1] = after

    policy, action = (
        np.concatenate([np.array(lane[index]).swapaxes(0, 1) for lane in lanes]) for index in (3, 4)
    )
    policy, action = np.ascontiguousarray(policy), np.ascontiguousarray(action)
    return Rollout(obs, states, policy, action, rewards, endings)
