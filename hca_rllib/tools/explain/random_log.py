"""A log of an env under the uniform policy."""

from contextlib import closing

import numpy as np
import pandas as pd

from hca_rllib.logs.sources import flat_columns, space_width
from hca_rllib.logs.table import Table, check_size
from hca_rllib.sampling.envs import make_vector_env
from hca_rllib.sampling.sampler import Sampler
from hca_rllib.settings import EnvSettings
from hca_rllib.tools.diagnose.collect import initial_policies

_NUM_ENVS, _STEPS = 4, 25_000


def random_log(env_id: str, seed: int) -> Table:
    env = EnvSettings(env=env_id)
    with closing(make_vector_env(env, _NUM_ENVS, seed=seed)) as envs:
        packing, shown = envs.spaces, envs.spaces.observation_space
        check_size(env.name, envs.num_envs * _STEPS, space_width(shown))
        _, uniform = next(initial_policies(envs, seed))
        fragment, _ = Sampler(envs, uniform, seed, learning=False).sample(_STEPS)
    ended = np.array(fragment.terminated | fragment.truncated)
    ended[:, -1] = True
    obs = {key: np.concatenate(part[:, :-1]) for key, part in fragment.obs.items()}
    actions = packing.unpack_actions(np.concatenate(fragment.actions))
    columns = {
        "episode": ended.cumsum() - ended.ravel(),
        **flat_columns("observation", packing.unpack(obs), shown),
        **flat_columns("action", actions, packing.action_space),
        "reward": fragment.rewards.ravel(),
    }
    return Table(f"{env.name}, uniform policy", pd.DataFrame(columns))
