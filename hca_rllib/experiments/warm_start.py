"""An earlier run's policy and critic, as the start of another run."""

import os

from torch import Tensor

from hca_rllib.errors import UserError
from hca_rllib.experiments.run_folder import open_run
from hca_rllib.networks.agent import Agent
from hca_rllib.policy import load_policy
from hca_rllib.sampling.spaces import Spaces


def starting_weights(
    source: str | os.PathLike[str], agent: Agent, spaces: Spaces
) -> dict[str, Tensor]:
    """The weights and observation statistics of `source`, once they are known to fit `agent`."""
    try:
        run = open_run(source)
        policy = load_policy(run)
        policy.require_fit(spaces, "this env")
    except UserError as error:
        raise UserError(f"init_from: {error}") from error
    weights = policy.agent.state_dict()
    shapes = [{key: x.shape for key, x in each.items()} for each in (weights, agent.state_dict())]
    if shapes[0] != shapes[1] or policy.agent.normalizes != agent.normalizes:
        names = ("fcnet_hiddens", "recurrent", "normalize_observations", "encoder")
        used = ", ".join(f"{name}={getattr(run.settings, name)}" for name in names)
        raise UserError(f"init_from: the networks must be those of {source}, which has {used}.")
    return weights
