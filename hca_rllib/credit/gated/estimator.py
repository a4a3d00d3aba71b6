"""Adds the outcomes that evidence has picked to GAE's credit."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hca_rllib.credit.estimator import Credit, Metrics
from hca_rllib.credit.fitted import in_bits
from hca_rllib.credit.gae import GAECredit, generalized_advantage
from hca_rllib.credit.gated.contexts import Contexts, fold
from hca_rllib.credit.gated.evidence import Evidence
from hca_rllib.credit.gated.gates import Gates
from hca_rllib.credit.gated.outcomes import Outcomes
from hca_rllib.credit.gated.verdict import Verdict, judge
from hca_rllib.credit.trajectories import Trajectories
from hca_rllib.networks.actions import ActionFamily
from hca_rllib.optimization.all_reduce import sum_over_learners
from hca_rllib.settings import CreditSettings

_DIRECTIONS = 8  # larger scores are folded, which bounds the tests' cost
_STRIKING = 3.0  # standard deviations by which a feature must stand out to mark a reward


class Reading(NamedTuple):
    """A batch as the tests see it, all [N, T, ...]. Rewards are in units of the typical one."""

    situations: Tensor
    halves: Tensor
    sights: Tensor
    outcomes: Tensor


@dataclass(frozen=True, kw_only=True)
class GatedBatch(Credit):
    """Credit, with the work that `learn` would otherwise repeat."""

    plain: Credit  # GAE's
    reading: Reading | None = None
    verdict: Verdict | None = None


class GatedCredit(GAECredit):
    unit: Tensor  # the mean size of the first rewards seen; 0 until there are some

    def __init__(self, actions: ActionFamily, feature_size: int, settings: CreditSettings) -> None:
        super().__init__(actions, feature_size, settings)
        self.contexts = Contexts(feature_size)
        self.outcomes = Outcomes(self.contexts.signs, settings.discount)
        directions = min(actions.size, _DIRECTIONS)
        self.evidence = Evidence(*self.contexts.shape, directions, self.outcomes.count)
        self.gates = Gates(*self.contexts.shape, self.outcomes)
        self.register_buffer("unit", torch.zeros(()))

    @torch.no_grad()
    def credit(self, batch: Trajectories) -> GatedBatch:
        """A weighted mean of GAE's advantage and the chosen outcomes, so no reward counts twice."""
        plain = super().credit(batch)
        if not self.gates.strength.any():
            return GatedBatch(**vars(plain), plain=plain)
        reading = self._read(batch, plain)
        verdict = judge(
            self.evidence, self.gates, reading.situations, reading.halves, reading.outcomes
        )
        gae = verdict.keeps_gae * plain.weighted()["advantage"]
        weight = verdict.keeps_gae * plain.weight + verdict.weight / self.unit
        return GatedBatch(
            advantage=(gae + verdict.weight * verdict.advantage) / weight,
            weight=weight,
            value_targets=plain.value_targets,
            plain=plain,
            reading=reading,
            verdict=verdict,
        )

    @torch.no_grad()
    def learn(self, batch: Trajectories, credit: Credit) -> Metrics:
        assert isinstance(credit, GatedBatch)
        self.contexts.features.update(batch.features)
        if not self.unit:
            sizes = batch.rewards.abs()
            total, count = sum_over_learners(torch.stack([sizes.sum(), sizes.sign().sum()]))
            self.unit.copy_(total / count.clamp_min(1))
        if self.unit:
            reading = credit.reading or self._read(batch, credit.plain)
            score = fold(self.actions.score(batch.policy, batch.actions), _DIRECTIONS)
            variance = fold(self.actions.score_variance(batch.policy), _DIRECTIONS)
            steps = reading.situations, reading.halves, score, variance, reading.outcomes
            met = self.evidence.update(*(part.flatten(0, 1) for part in steps))
            self.gates.decide(self.evidence, met)
        return self._metrics(credit)

    @torch.no_grad()
    def explain(self, batch: Trajectories) -> Tensor:
        """In GAE's units, so that an open gate shows by how much it amplifies its outcomes."""
        credit, by_gae = self.credit(batch), super().explain(batch)
        if credit.reading is None or (verdict := credit.verdict) is None:
            return by_gae
        rewards, chosen = batch.rewards / self.unit, verdict.chosen.to(by_gae)
        shares = self.outcomes.shares(batch, rewards, credit.reading.sights, chosen)
        gains = verdict.weight / credit.plain.weight
        return by_gae * verdict.keeps_gae[..., None] + shares * gains[..., None]

    def _read(self, batch: Trajectories, plain: Credit) -> Reading:
        contexts = self.contexts
        standard = contexts.standard(batch.features)
        sights = contexts.sign(standard, contexts.standard(batch.next_features), beyond=_STRIKING)
        sums = self.outcomes.sums(batch, batch.rewards / self.unit, sights)
        assert plain.advantage is not None
        whole = generalized_advantage(batch, self.settings.discount, 1.0)
        return Reading(
            contexts.situations(standard, batch.episode_steps),
            contexts.halves(standard),
            sights,
            torch.cat([sums, torch.stack([whole, plain.advantage], -1) / self.unit], -1),
        )

    def _metrics(self, credit: GatedBatch) -> Metrics:
        kinds = ("final", "by_size", "by_sight", "by_lag", "whole")
        names = ("hindsight_bits", "hindsight_share", *(f"gate_{kind}" for kind in kinds))
        if credit.verdict is None:
            return dict.fromkeys(names, torch.zeros_like(self.unit))
        verdict = credit.verdict
        gae = credit.plain.weighted()["advantage"] * verdict.keeps_gae
        hindsight = (credit.weighted()["advantage"] - gae).square().sum()
        values = [
            in_bits(verdict.correlation.square().mean() / 2),
            hindsight / (hindsight + gae.square().sum()).clamp_min(1e-12),
            *(verdict.chosen[..., getattr(self.outcomes, k)].any(-1).float().mean() for k in kinds),
        ]
        return dict(zip(names, values, strict=True))
