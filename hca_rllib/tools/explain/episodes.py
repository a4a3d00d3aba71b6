"""Plays episodes with a trained agent, and asks its estimator and GAE for their credit maps."""

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from hca_rllib.credit import Trajectories
from hca_rllib.credit.gae import GAECredit
from hca_rllib.errors import UserError
from hca_rllib.experiments.checkpoints import Checkpoint
from hca_rllib.experiments.run_folder import Run
from hca_rllib.learning.fragment import Fragment
from hca_rllib.learning.prepare import to_trajectories
from hca_rllib.learning.redistribute import redistributor_inputs
from hca_rllib.learning.update import Updater
from hca_rllib.policy import Policy, restored
from hca_rllib.redistribution import Redistributor, Schedule
from hca_rllib.sampling.envs import make_vector_env
from hca_rllib.sampling.player import first_episodes
from hca_rllib.sampling.sampler import Sampler
from hca_rllib.tools.evaluate import env_to_play

MOST_CELLS = 50_000_000
_ACTIVITY_SCALARS = {"hindsight": "hindsight_share", "redistribution": "redistribution_on"}
# An estimator may take its scale from the batch, and one short episode would give a poor one.
_LEAST_STEPS = 512
_OLD_HINDSIGHT = (
    "This run is from an earlier version, whose hindsight state cannot be read. Train it a little "
    "further to see hindsight's part."
)
_MOST_LINKS = 4
_CROWD = 20


@dataclass(frozen=True)
class Episode:
    """`credit[s, t]` is how much of the reward at step t went to the action at step s."""

    actions: list[Any]  # as the env got them
    rewards: np.ndarray  # [T]
    credit: np.ndarray  # [T, T]
    gae_credit: np.ndarray  # [T, T]
    is_cut: bool
    earned: np.ndarray | None = None  # [T], where the run redistributes rewards

    @property
    def credited(self) -> np.ndarray:
        """The rewards as the estimator gets them."""
        return self.rewards if self.earned is None else self.earned

    def weights(self, credit: np.ndarray) -> np.ndarray:
        """Credit for each unit of reward, so that a small reward shows as well as a large one."""
        return np.divide(credit, self.credited, np.zeros_like(credit), where=self.credited != 0)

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
    schedule: Schedule | None  # of late rewards, where the run redistributes them
    activity: dict[str, np.ndarray]  # [2, updates], env steps and how much each method acted
    notes: list[str]


@torch.no_grad()
def explain_run(run: Run, which: str, episodes: int, max_steps: int, seed: int) -> Explanation:
    checkpoint = run.checkpoint(which)
    policy = Policy.restore(run, checkpoint)
    agent, env = policy.agent, env_to_play(run, policy)
    updater = Updater(agent, run.settings)
    estimator, settings = restored(updater.estimator, checkpoint, "estimator"), updater.settings
    gae = GAECredit(agent.actions, agent.feature_size, settings)
    redistributor = _acting_redistributor(updater, checkpoint)

    with closing(make_vector_env(env, episodes, seed=seed)) as envs:
        batch, paid = _play(Sampler(envs, agent, seed, learning=False), redistributor, max_steps)
    lasts = batch.last_times[:episodes, 0].clamp_max(max_steps - 1)
    if (cells := int((lasts + 1).square().sum())) > MOST_CELLS:
        raise UserError(
            f"The maps of these episodes would have {cells:,} cells, and the limit is "
            f"{MOST_CELLS:,}. Lower --episodes or --max-steps."
        )
    explained = []
    for row, last in enumerate(lasts.tolist()):
        one = _joined([batch], slice(row, row + 1), max(last + 1, _LEAST_STEPS))
        steps = slice(last + 1)
        explained.append(
            Episode(
                actions=policy.spaces.actions.each(one.actions[0, steps].numpy()),
                rewards=paid[row, steps].numpy(),
                credit=estimator.explain(one)[0, steps, steps].numpy(),
                gae_credit=gae.explain(one)[0, steps, steps].numpy(),
                is_cut=not one.ended[0, last],
                earned=one.rewards[0, steps].numpy() if redistributor else None,
            )
        )
    is_lost = checkpoint.format == 1 and settings.credit == "gated"
    return Explanation(
        env.name,
        settings.credit,
        checkpoint.env_steps,
        explained,
        redistributor.model.schedule if redistributor else None,
        _activity(run, checkpoint.env_steps),
        notes=[_OLD_HINDSIGHT] * is_lost,
    )


def _acting_redistributor(updater: Updater, checkpoint: Checkpoint) -> Redistributor | None:
    if updater.redistributor is None:
        return None
    # The best checkpoint leaves out what only further training needs.
    whole = replace(checkpoint, tensors=updater.state_dict() | checkpoint.tensors)
    redistributor = restored(updater.redistributor, whole, "redistributor")
    return redistributor if redistributor.is_acting else None


def _activity(run: Run, env_steps: int) -> dict[str, np.ndarray]:
    rows = [row for row in run.progress() if row["env_steps"] <= env_steps]
    return {
        method: np.array([(row["env_steps"], row.get(scalar, 0)) for row in rows]).T
        for method, scalar in _ACTIVITY_SCALARS.items()
        if any(scalar in row for row in rows)
    }


def _play(
    sampler: Sampler, redistributor: Redistributor | None, max_steps: int
) -> tuple[Trajectories, torch.Tensor]:
    """Until every env has ended an episode: the steps as the estimator gets them, and their pay.

    Only features are kept, not frames.
    """
    agent, parts, paid = sampler.agent, [], []

    def keep(sample: Fragment) -> None:
        fragment = sample.to("cpu")
        batch = to_trajectories(agent, fragment)
        paid.append(batch.rewards)
        if redistributor:
            earned = redistributor.earned(*redistributor_inputs(agent, fragment, batch))
            batch = replace(batch, rewards=earned, paid_rewards=batch.rewards)
        parts.append(batch)

    for sample, _ in first_episodes(sampler, max_steps):
        keep(sample)
    for _ in range(sum(part.shape[1] for part in paid), min(_LEAST_STEPS, max_steps), 64):
        keep(sampler.sample(64)[0])
    return _joined(parts, slice(None), sys.maxsize), torch.cat(paid, 1)


def _joined(parts: Sequence[Trajectories], rows: slice, steps: int) -> Trajectories:
    """The first steps of some rows of consecutive `parts`. Each row starts with an episode."""
    stop = min(steps, sum(part.rewards.shape[1] for part in parts))
    joined = {}
    for name in (field.name for field in fields(Trajectories) if field.name != "first_steps"):
        *earlier, last = pieces = [getattr(part, name) for part in parts]
        if last is not None:
            shared = name == "observations"  # a part's last is also the next part's first
            pieces = [piece[:, :-1] for piece in earlier] + [last] if shared else pieces
            joined[name] = torch.cat([piece[rows] for piece in pieces], 1)[:, : stop + shared]
    return Trajectories(**joined)
