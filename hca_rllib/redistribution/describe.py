"""Turns a batch of trajectories into the steps that the reward model reads."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hca_rllib.credit.trajectories import Trajectories
from hca_rllib.networks.actions import ActionFamily
from hca_rllib.redistribution.pictures import PictureReader
from hca_rllib.redistribution.steps import Steps


def describe_steps(
    family: ActionFamily,
    reader: PictureReader,
    batch: Trajectories,
    pictures: Sequence[tuple[Tensor, Tensor]],
    applied_actions: Tensor | None,
) -> Steps:
    features, next_features = batch.features, batch.next_features
    changes = changed = pairs = features[..., :0]
    if pictures:
        before, after = (reader.shrink(side) for side in zip(*pictures, strict=True))
        view, next_view, changes, changed = reader.summarize(before, after)
        features = torch.cat([features, view], -1)
        next_features = torch.cat([next_features, next_view], -1)
        pairs = torch.cat([before, after], -1)
    actions = batch.actions if applied_actions is None else applied_actions
    return Steps(
        features=features,
        next_features=next_features,
        # Under a neutral policy the score is a one-hot code, or an action and its square.
        actions=family.score(torch.zeros_like(batch.policy), actions),
        changes=changes,
        pictures=pairs,
        changed=changed,
        rewards=batch.rewards,
        terminated=batch.terminated,
        ended=batch.ended,
        ages=batch.episode_steps,
        corrections=torch.zeros_like(batch.rewards),
    )
