"""Between dense fragments and RLlib's episodes, for callers of `sample` and `Learner.update`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from hca_rllib.errors import UserError
from hca_rllib.learning.fragment import Fragment
from hca_rllib.sampling.spaces import Packed, Spaces

# What an env's own observations and actions lose: a mask from `info`, and a sample before clipping.
_PACKED = "packed_obs"
_SAMPLES = "action_samples"


def to_episodes(fragments: Sequence[Fragment], spaces: Spaces) -> list[list[SingleAgentEpisode]]:
    """Each row's episodes, from consecutive fragments that began at a reset."""
    rows = len(fragments[0].rewards)
    return [
        _row_episodes([each.rows(row, row + 1) for each in fragments], spaces)
        for row in range(rows)
    ]


def _row_episodes(parts: Sequence[Fragment], spaces: Spaces) -> list[SingleAgentEpisode]:
    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(part, name)[0] for part in parts])

    policy, samples, rewards = joined("policy"), joined("actions"), joined("rewards")
    terminated, truncated = joined("terminated"), joined("truncated")
    obs, last = {}, {}
    for key in parts[0].obs:
        frames = [part.to("cpu").obs[key][0].numpy() for part in parts]
        obs[key] = np.concatenate([each[:-1] for each in frames])
        last[key] = np.concatenate([*(part.final_obs[key] for part in parts), frames[-1][-1:]])
    stops = np.union1d(np.flatnonzero(terminated | truncated) + 1, [len(rewards)]).tolist()
    episodes = []
    for index, (start, stop) in enumerate(zip([0, *stops], stops, strict=False)):
        packed = {k: np.concatenate([obs[k][start:stop], last[k][index][None]]) for k in obs}
        outputs = {Columns.ACTION_DIST_INPUTS: policy, _SAMPLES: samples}
        episode = SingleAgentEpisode(
            observations=_unbatched(spaces.unpack(packed), stop - start + 1),
            actions=_unbatched(spaces.unpack_actions(samples[start:stop]), stop - start),
            rewards=rewards[start:stop].tolist(),
            terminated=bool(terminated[stop - 1]),
            truncated=bool(truncated[stop - 1]),
            extra_model_outputs={key: list(each[start:stop]) for key, each in outputs.items()},
            len_lookback_buffer=0,
        )
        episode.custom_data[_PACKED] = packed
        episodes.append(episode)
    return episodes


def _unbatched(batch: Any, count: int) -> list[Any]:
    return [tree.map_structure(lambda part, at=at: part[at], batch) for at in range(count)]


def to_fragment(episodes: Sequence[SingleAgentEpisode], module: Any) -> Fragment:
    """One row that holds them all. An unfinished episode counts as truncated."""
    obs: list[Packed] = [episode.custom_data.get(_PACKED) for episode in episodes]
    for episode, packed in zip(episodes, obs, strict=True):
        if not packed or len(next(iter(packed.values()))) != len(episode) + 1:
            raise UserError("The learner takes whole episodes, as HCAEnvRunner.sample gives them.")

    def joined(parts: Any, dtype: Any = None) -> np.ndarray:
        return np.concatenate([np.asarray(part, dtype) for part in parts])[None]

    ends = np.cumsum([len(episode) for episode in episodes]) - 1
    terminated, truncated = np.zeros((2, 1, ends[-1] + 1), bool)
    terminated[0, ends] = [episode.is_terminated for episode in episodes]
    truncated[0, ends] = ~terminated[0, ends]
    return Fragment(
        obs={key: joined([*(one[key][:-1] for one in obs), obs[0][key][:1]]) for key in obs[0]},
        final_obs={key: np.stack([one[key][-1] for one in obs]) for key in obs[0]},
        policy=joined(one.get_extra_model_outputs(Columns.ACTION_DIST_INPUTS) for one in episodes),
        actions=joined(one.get_extra_model_outputs(_SAMPLES) for one in episodes),
        rewards=joined((one.get_rewards() for one in episodes), np.float32),
        terminated=terminated,
        truncated=truncated,
        first_steps=np.zeros(1, np.int64),
        first_state=np.zeros((1, module.agent.state_size), np.float32),
    )
