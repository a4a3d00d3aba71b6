"""Plays a vector env and fills dense [N, T] arrays."""

import copy
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from hca_rllib.errors import UserError
from hca_rllib.learning.fragment import Array, Fragment
from hca_rllib.networks.agent import Agent
from hca_rllib.optimization.cuda_graphs import CudaGraphed, Tensors
from hca_rllib.sampling.spaces import Packed, Spaces


@dataclass
class Episodes:
    """The episodes that ended in a fragment, and the ages of those that did not."""

    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    successes: list[bool] = field(default_factory=list)  # from info["is_success"], where given
    ages: list[int] = field(default_factory=list)


class Sampler:
    """`env` must reset in the step that ends an episode. `name` is for error messages."""

    def __init__(
        self,
        env: VectorEnv,
        agent: Agent,
        seed: int | np.random.SeedSequence | None = None,
        name: str = "The env",
        greedy: bool = False,
    ) -> None:
        self.env, self.agent, self.name, self.greedy = env, agent, name, greedy
        self.spaces = Spaces(env.single_observation_space, env.single_action_space)
        # Vector envs count up from their seed, so nearby seeds would share streams.
        env_seed, action_seed = np.random.default_rng(seed).integers(2**30, size=2).tolist()
        self._generator = torch.Generator().manual_seed(action_seed)
        self._returns = np.zeros(env.num_envs)
        self._ages = np.zeros(env.num_envs, np.int64)
        # A small network acts sooner on the CPU than a GPU can be asked.
        stays = agent.has_large_images or not agent.initial_state(0).is_cuda
        self._actor = agent if stays else copy.deepcopy(agent).cpu()
        self._act = CudaGraphed(self._policy, self._actor)
        self._state = self._actor.initial_state(env.num_envs)
        self._obs = self._pack(env.reset(seed=env_seed)[0])

    @torch.inference_mode()
    def sample(self, steps: int) -> tuple[Fragment, Episodes]:
        """`steps` more steps of every env. Frames that went to a GPU to be acted on stay there."""
        if self._actor is not self.agent:
            self._actor.load_state_dict(self.agent.state_dict())
        count, family, device = self.env.num_envs, self.agent.actions, self._state.device
        obs = {
            key: _empty((count, steps + 1, *part.shape[1:]), part, device)
            for key, part in self._obs.items()
        }
        rewards = np.empty((count, steps), np.float32)
        terminated, truncated = np.empty((2, count, steps), bool)
        first_steps, first_state = self._ages.copy(), self._state.cpu().numpy().copy()
        noise = family.noise(steps, count, generator=self._generator).unbind()
        policies, actions, episodes = [], [], Episodes()
        finals: list[Packed] = []

        for time in range(steps):
            acted = self._act(self._store(obs, time) | {"state": self._state})
            self._state = acted["state"]
            policies.append(policy := acted["policy"].cpu())
            actions.append(family.choose(policy, None if self.greedy else noise[time]))
            raw_obs, reward, terminated[:, time], truncated[:, time], info = self.env.step(
                self.spaces.unpack_actions(actions[-1].numpy())
            )
            rewards[:, time] = reward
            self._returns += reward
            self._ages += 1
            if not np.isfinite(rewards[:, time]).all():
                self._refuse("a NaN or infinite reward", ~np.isfinite(rewards[:, time]))
            if (ended := terminated[:, time] | truncated[:, time]).any():
                finals.append(self._end_episodes(ended, info, episodes))
            self._obs = self._pack(raw_obs)

        self._store(obs, steps)
        episodes.ages = self._ages.tolist()
        # Ends were met step by step, and a fragment lists them row by row.
        by_row = np.nonzero((terminated | truncated).T)[1].argsort(kind="stable")
        fragment = Fragment(
            obs=obs,
            final_obs={
                key: np.concatenate([part[:0], *(final[key] for final in finals)])[by_row]
                for key, part in self._obs.items()
            },
            policy=torch.stack(policies, 1).numpy(),
            actions=torch.stack(actions, 1).numpy(),
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            first_steps=first_steps,
            first_state=first_state,
        )
        return fragment, episodes

    def _policy(self, inputs: Tensors) -> Tensors:
        policy, state = self._actor.act(inputs, inputs["state"])
        return {"policy": policy, "state": state}

    def _store(self, obs: dict[str, Array], time: int) -> Tensors:
        """Writes the current observations at `time`, and gives them on the acting device."""
        inputs = {}
        for key, part in self._obs.items():
            inputs[key] = torch.from_numpy(part).to(self._state.device)
            obs[key][:, time] = inputs[key] if self._state.is_cuda else part
        return inputs

    def _end_episodes(self, ended: np.ndarray, info: dict[str, Any], episodes: Episodes) -> Packed:
        """Records the episodes that just ended, and gives their true last observations."""
        rows = np.flatnonzero(ended)
        final = self.spaces.pack_each([info["final_obs"][row] for row in rows])
        self._check_finite(final, rows)
        episodes.returns += self._returns[rows].tolist()
        episodes.lengths += self._ages[rows].tolist()
        if (successes := info.get("final_info", {}).get("is_success")) is not None:
            episodes.successes += successes[rows].astype(bool).tolist()
        self._returns[rows], self._ages[rows] = 0, 0
        if self.agent.recurrent:
            self._state[rows] = 0
        return final

    def _pack(self, raw_obs: Any) -> Packed:
        packed = self.spaces.pack(raw_obs)
        self._check_finite(packed, slice(None))
        if "mask" in packed and (blocked := self.spaces.blocks_all_actions(packed["mask"])).any():
            self._refuse("an action_mask that allows no action", blocked)
        return packed

    def _check_finite(self, packed: Packed, rows: np.ndarray | slice) -> None:
        for key, part in packed.items():
            if part.dtype.kind == "f" and not np.isfinite(part).all():
                row, position = np.argwhere(~np.isfinite(part.reshape(len(part), -1)))[0]
                copies = np.arange(self.env.num_envs)
                field_name = self.spaces.field_name(key, position)
                self._refuse(f"a NaN or infinite {field_name}", copies == copies[rows][row])

    def _refuse(self, what: str, faulty: np.ndarray) -> NoReturn:
        index = int(faulty.argmax())
        raise UserError(
            f"{self.name} gave {what} at step {self._ages[index]} of an episode, in copy {index} "
            "of the env. Nothing from this batch was trained on."
        )


def _empty(shape: tuple[int, ...], like: np.ndarray, device: torch.device) -> Array:
    if device.type == "cpu":
        return np.empty(shape, like.dtype)
    return torch.empty(shape, dtype=torch.from_numpy(like).dtype, device=device)
