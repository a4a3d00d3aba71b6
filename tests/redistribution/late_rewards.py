"""Streams of experience whose true rewards are known."""

import numpy as np
import torch

from hca_envs.wrappers import _Ledger
from hca_rllib.credit import Categorical, Trajectories
from hca_rllib.redistribution import Redistributor
from hca_rllib.redistribution.steps import Steps

FEATURES, ROWS = 3, 8


def steps_with(rewards, ended, first_age=0):
    """One row."""
    rewards, ended = torch.tensor([rewards]).float(), torch.tensor([ended]).bool()
    ages = [first_age]
    for end in ended[0, :-1]:
        ages.append(0 if end else ages[-1] + 1)
    empty = dict.fromkeys(
        ["features", "next_features", "actions", "changes", "pictures", "changed"],
        rewards[..., None][..., :0],
    )
    return Steps(
        **empty,
        rewards=rewards,
        terminated=ended,
        ended=ended,
        ages=torch.tensor([ages]),
        corrections=0 * rewards,
    )


def cue_times_action(features, actions):
    return features[..., 0] * (2 * actions - 1) + 0.5


class Stream:
    """Random actions on random features. `late` is paid after `delay`, and `at_once` on time."""

    def __init__(
        self, delay, late=cue_times_action, at_once=None, noise=0.0, length=90, spread=3, seed=0
    ):
        self.late, self.at_once, self.noise = late, at_once, noise
        self.lengths = length + spread * torch.arange(ROWS)[:, None]
        self.generator = torch.Generator().manual_seed(seed)
        self.ledger = _Ledger(ROWS, delay)
        self.ledger.reset(seed)
        self.ages = torch.zeros(ROWS, dtype=torch.long)
        self.last = torch.randn(ROWS, 1, FEATURES, generator=self.generator)

    def draw(self, count=64):
        """A batch that cuts through episodes, and what each of its steps truly earned."""
        features = torch.cat(
            [self.last, torch.randn(ROWS, count, FEATURES, generator=self.generator)], 1
        )
        self.last = features[:, -1:]
        actions = torch.randint(2, (ROWS, count), generator=self.generator)
        lengths = self.lengths
        ended = (self.ages[:, None] + torch.arange(1, count + 1)) % lengths == 0
        earned = self.late(features[:, :-1], actions)
        paid = [
            self.ledger.exchange(*pair)
            for pair in zip(earned.T.numpy(), ended.T.numpy(), strict=True)
        ]
        on_time = self.at_once(features[:, :-1], actions) if self.at_once else 0 * earned
        noise = self.noise * torch.randn(earned.shape, generator=self.generator)
        batch = Trajectories(
            features=features[:, :-1],
            next_features=features[:, 1:],
            policy=torch.zeros(ROWS, count, 2),
            actions=actions,
            rewards=torch.from_numpy(np.stack(paid, 1)).float() + on_time + noise,
            terminated=torch.zeros_like(ended),
            truncated=ended,
            values=0 * earned,
            next_values=0 * earned,
            first_steps=self.ages,
        )
        self.ages = (self.ages + count) % lengths[:, 0]
        return batch, earned + on_time


def some_rows(batch, rows):
    return Trajectories(
        **{name: part[rows] for name, part in vars(batch).items() if part is not None}
    )


def new_stage(**options):
    torch.manual_seed(0)
    return Redistributor(Categorical(2), FEATURES, **options)


def trained_on(stream, steps=9000, stage=None):
    stage = stage or new_stage()
    for _ in range(steps // (ROWS * 64)):
        stage(stream.draw()[0])
    return stage


def relative_error(estimate, truth):
    return float((estimate - truth).square().mean().sqrt() / truth.std())
