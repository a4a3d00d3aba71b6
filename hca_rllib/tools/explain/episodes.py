"""Plays episodes with a trained agent, and asks its estimator and GAE for their credit maps."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import torch

from hca_rllib.credit import Trajectories, estimator_class
from hca_rllib.credit.gae import GAECredit
from hca_rllib.errors import UserError
from hca_rllib.experiments.run_folder import Run
from hca_rllib.learning.prepare import to_trajectories
from hca_rllib.policy import Policy, restored
from hca_rllib.sampling.envs import make_vector_env
from hca_rllib.sampling.sampler import Sampler
from hca_rllib.tools.evaluate import env_to_play

MOST_CELLS = 50_000_000
_STEPS_AT_ONCE = 64
# An estimator may take its scale from the batch, and one short episode would give a poor one.
_LEAST_STEPS = 512
_MOST_LINKS = 4
_CROWD = 20


@dataclass(frozen=True)
class Episode:
    """`credit[s, t]` is how much of the reward at step t went to the action at step s."""

    actions: np.ndarray  # [T, ...], as the env got them
    rewards: np.ndarray  # [T]
    credit: np.ndarray  # [T, T]
    gae_credit: np.ndarray  # [T, T]
    is_cut: bool

    def weights(self, credit: np.ndarray) -> np.ndarray:
        """Credit for each unit of reward, so that a small reward shows as well as a large one."""
        return np.divide(credit, self.rewards, np.zeros_like(credit), where=self.rewards != 0)

    @cached_property
    def links(self) -> list[tuple[int, int]]:
        """The few (action's step, later reward's step) that hindsight singles out, strongest first.

        Their credit is large, is not just GAE's, and stands out from that of the other pairs.
        """
        sizes = np.triu(np.minimum(abs(self.credit), abs(self.credit - self.gae_credit)), 1)
        ranked = np.sort(sizes[sizes > 0])[::-1]
        if not len(ranked):
            return []
        crowd = ranked[_CROWD] if len(ranked) > _CROWD else 0
        pairs = np.argwhere(sizes > max(ranked[0] / 4, 2 * crowd)).tolist()
        return sorted(((s, t) for s, t in pairs), key=lambda pair: -sizes[pair])[:_MOST_LINKS]

    @property
    def is_plain_gae(self) -> bool:
        return np.array_equal(self.credit, self.gae_credit)


@dataclass(frozen=True)
class Explanation:
    env: str
    estimator: str
    env_steps: int
    episodes: list[Episode]


@torch.no_grad()
def explain_run(run: Run, which: str, episodes: int, max_steps: int, seed: int) -> Explanation:
    checkpoint, settings = run.checkpoint(which), run.settings
    policy = Policy.restore(run, checkpoint)
    agent, env = policy.agent, env_to_play(run, policy)
    arguments = agent.actions, agent.feature_size, settings
    estimator = restored(estimator_class(settings.credit)(*arguments), checkpoint, "estimator")
    gae = GAECredit(*arguments)

    with closing(make_vector_env(env, episodes)) as envs:
        batch = _play(Sampler(envs, agent, seed, env.name), max_steps)
    if (cells := int((batch.last_times[:, 0] + 1).square().sum())) > MOST_CELLS:
        raise UserError(
            f"The maps of these episodes would have {cells:,} cells, and the limit is "
            f"{MOST_CELLS:,}. Lower --episodes or --max-steps."
        )
    explained = []
    for row, last in enumerate(batch.last_times[:, 0].tolist()):
        one = _joined([batch], slice(row, row + 1), slice(max(last + 1, _LEAST_STEPS)))
        steps = slice(last + 1)
        explained.append(
            Episode(
                actions=policy.spaces.unpack_actions(one.actions[0, steps].numpy()),
                rewards=one.rewards[0, steps].numpy(),
                credit=estimator.explain(one)[0, steps, steps].numpy(),
                gae_credit=gae.explain(one)[0, steps, steps].numpy(),
                is_cut=not one.ended[0, last],
            )
        )
    return Explanation(env.name, settings.credit, checkpoint.env_steps, explained)


def _play(sampler: Sampler, max_steps: int) -> Trajectories:
    """Until every env has ended an episode. Only features are kept, not frames."""
    parts, ended = [], torch.tensor(False)
    for start in range(0, max_steps, _STEPS_AT_ONCE):
        fragment, _ = sampler.sample(min(_STEPS_AT_ONCE, max_steps - start))
        parts.append(to_trajectories(sampler.agent, fragment.to("cpu")))
        ended = ended | parts[-1].ended.any(1)
        if ended.all() and len(parts) * _STEPS_AT_ONCE >= _LEAST_STEPS:
            break
    return _joined(parts, slice(None), slice(None))


def _joined(parts: Sequence[Trajectories], rows: slice, steps: slice) -> Trajectories:
    """Some rows and steps of consecutive `parts`, whose rows all start with an episode."""
    names = [field.name for field in fields(Trajectories) if field.name != "first_steps"]
    return Trajectories(
        **{name: torch.cat([getattr(p, name) for p in parts], 1)[rows, steps] for name in names}
    )
