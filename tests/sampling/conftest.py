from contextlib import ExitStack, closing

import pytest

from hca_rllib.networks.agent import Agent
from hca_rllib.sampling.envs import make_vector_env
from hca_rllib.sampling.sampler import Sampler
from hca_rllib.settings import EnvSettings, Settings


@pytest.fixture
def sampler_for():
    """An untrained agent on `env`. Keywords go to `EnvSettings`, and `machine` to the envs."""
    with ExitStack() as opened:

        def sampler_for(env, count=4, settings=None, machine=None, **options):
            envs = make_vector_env(EnvSettings(env=env, **options), count, **machine or {})
            opened.enter_context(closing(envs))
            return Sampler(envs, Agent(envs.spaces.spec, settings or Settings(), 0), 0)

        yield sampler_for
