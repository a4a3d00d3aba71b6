"""GAE's credit, replaced by hindsight's in the states where held-out evidence supports that."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hca_rllib.credit.estimator import Credit, Metrics
from hca_rllib.credit.fitted import in_bits
from hca_rllib.credit.gae import GAECredit, generalized_advantage, standardized, td_errors
from hca_rllib.credit.gated import outcomes, rules
from hca_rllib.credit.gated.bet import Bet, Prediction
from hca_rllib.credit.gated.choice import Choice, choose_outcomes
from hca_rllib.credit.gated.classifier import TINY, Basis, Fit, z_scores
from hca_rllib.credit.gated.horizon import LAMBDAS, Horizon
from hca_rllib.credit.gated.hunch import Hunch
from hca_rllib.credit.gated.inputs import Inputs, Steps
from hca_rllib.credit.gated.outcomes import GAE, WHOLE, LabelledRewards
from hca_rllib.credit.gated.replay import Decisions, Replay, Waiting, highest
from hca_rllib.credit.gated.scores import Scores
from hca_rllib.credit.gated.thresholds import Thresholds
from hca_rllib.credit.gated.time_limit import TimeLimit
from hca_rllib.credit.trajectories import Trajectories
from hca_rllib.credit.unusual import replay_odds
from hca_rllib.networks.actions import ActionFamily
from hca_rllib.networks.moments import Moments
from hca_rllib.optimization.all_reduce import (
    learner_count,
    learner_rank,
    max_over_learners,
    sum_over_learners,
)
from hca_rllib.settings import CreditSettings

_MOST_STEPS = 1024  # of one batch, whose outcomes are summed
_LONG_EPISODE = 1024
_FEWEST_DECISIONS = 16
_RARE_GAIN = 3.0  # the size of Monte Carlo credit at a rare step; GAE's is 1
# New decisions, as a share of the replay. It is idle while no outcome is bet on.
_REFIT_AFTER, _REFIT_IDLE_AFTER = 0.15, 0.5
_LONGEST_IDLE = 0.1  # of the run so far, which bounds how late a gate can open


@dataclass(frozen=True, kw_only=True)
class GatedBatch(Credit):
    """Credit, with its parts."""

    plain: Credit  # GAE's
    by_lambda: Tensor | None  # [N, T, J], GAE's advantages, if λ is ours to choose
    openness: Tensor | None = None  # [N, T], from 0 for GAE's credit to 1 for hindsight's


class GatedCredit(GAECredit):
    handles_unset = reads_observations = True
    ignores = GAECredit.ignores - {"credit_config"}

    reward_unit: Tensor  # the mean size of the first rewards seen; 0 until there are some
    has_evidence: Tensor  # whether any outcome tells the action
    has_long_episodes: Tensor  # so long that most batches hold none of their few decisions
    batches: Tensor
    fitted_at: Tensor  # how many decisions the replay had been given at the last fit
    information: Tensor  # what the chosen outcomes tell about a replayed action, in nats

    def __init__(self, actions: ActionFamily, feature_size: int, settings: CreditSettings) -> None:
        super().__init__(actions, feature_size, settings)
        self.thresholds = Thresholds.from_config(settings.credit_config)
        self.inputs = Inputs(
            feature_size, self.thresholds.unusual, getattr(settings, "recurrent", False)
        )
        self.time_limit = TimeLimit(settings.discount)
        self.horizon = Horizon(actions.size, self.thresholds.lambda_significance)
        self._chooses_lambda = settings.lambda_ is None and settings.n_step is None
        self.advantages = Moments(memory=0.98)
        self.waiting = Waiting()
        self.replay = Replay(self.inputs.size, actions.size)
        self.basis = Basis(self.inputs.size)
        # GAE is a bet too: that the critic and the discount leave nothing out.
        self.on_gae = Bet(actions.size, self.thresholds)
        self.on_outcomes = Bet(actions.size, self.thresholds)
        self.hunch = Hunch(actions.size)
        for name in ("reward_unit", "information"):
            self.register_buffer(name, torch.zeros(()))
        for name in ("has_evidence", "has_long_episodes"):
            self.register_buffer(name, torch.tensor(False))
        for name in ("batches", "fitted_at"):
            self.register_buffer(name, torch.tensor(0))

    @property
    def trace_decay(self) -> float:
        return LAMBDAS[self.horizon.choice] if self._chooses_lambda else super().trace_decay

    @torch.no_grad()
    def credit(self, batch: Trajectories) -> GatedBatch:
        plain, by_lambda = self._plain_credit(batch)
        unchanged = GatedBatch(**vars(plain), plain=plain, by_lambda=by_lambda)
        scores = Scores(self.actions, batch.policy)
        is_active = self.has_evidence or self.has_long_episodes
        if not (is_active or (self.fitted_at and scores.is_choice.any())):
            return unchanged
        steps = self.inputs(batch)
        odds = replay_odds(steps.deviation, self.thresholds.unusual)
        patience = rules.patience(odds, self.thresholds.patience)
        if not (is_active or patience.any()):
            return unchanged
        assert plain.advantage is not None
        states, attention = self.basis(steps.inputs), odds.clamp_max(1)

        def gradient(effect: Tensor, said: Prediction) -> Tensor:
            floor = rules.cautious_floor(
                self.thresholds.exploration, said.distrust, self.thresholds.caution
            )
            stakes = said.effect.abs() + said.rest.abs()
            push = rules.exploration(stakes, said.doubt * attention, floor)
            return (scores.gradient(effect) + push[..., None] * scores.toward_uniform) * self._unit

        advantage, weight, openness = plain.advantage, plain.weight, None
        step_share = clip_scale = None
        if self.has_long_episodes:
            weight, step_share = rules.steady(weight, self.advantages.scale)
        spread = (patience / weight)[..., None] * scores.toward(rules.leaning(self.hunch(states)))
        if self.on_gae.chosen.any():
            said = self.on_gae(states, attention, scores.is_choice)
            spread = spread.lerp(gradient(said.rest, said), said.openness[..., None])
        overflows = self.replay.added > self.replay.size
        if self._chooses_lambda and overflows and scores.is_choice.all() and patience.any():
            share = self._monte_carlo_share(batch, patience > 0)
            advantage = advantage.lerp(self._monte_carlo(batch, advantage), share)
            spread = spread * (1 - share[..., None])
        if self.on_outcomes.chosen.any():
            said = self.on_outcomes(states, attention, scores.is_choice)
            openness = said.openness
            known, correction = self._doubly_robust(batch, steps, said)
            spread = spread.lerp(gradient(known + said.rest, said), openness[..., None])
            advantage = advantage.lerp(correction, openness)
            chance, trust = scores.chance_of_best(said.effect + said.rest), attention * openness
            boost, clip_scale = rules.boldness(chance, trust, self.thresholds.boldness)
            if not scores.is_choice.all():
                clip_scale = None
            gain = boost * self.thresholds.gain / (self.on_outcomes.size * self._unit)
            weight = weight + gain * trust
        credit = GatedBatch(
            advantage=advantage,
            spread=spread,
            weight=weight,
            value_targets=plain.value_targets,
            plain=plain,
            by_lambda=by_lambda,
            openness=openness,
            step_share=step_share,
            clip_scale=clip_scale,
        )
        if clip_scale is None or self.has_long_episodes:
            return credit
        share = self._hindsight_share(batch, credit)
        stride = rules.stride(share, chance, trust, self.thresholds.boldness)
        return replace(credit, step_share=sum_over_learners(stride) / learner_count())

    @torch.no_grad()
    def learn(self, batch: Trajectories, credit: Credit) -> Metrics:
        assert isinstance(credit, GatedBatch)
        self.inputs.update(batch)
        if self.settings.gamma is None:
            self.time_limit.update(batch)
        self.has_long_episodes |= max_over_learners(batch.episode_steps.max()) >= _LONG_EPISODE
        if self.has_long_episodes and credit.plain.advantage is not None:
            self.advantages.update(credit.plain.advantage)
        if not self.reward_unit:
            sizes = _paid(batch).abs()
            total, count = sum_over_learners(torch.stack([sizes.sum(), sizes.sign().sum()]))
            self.reward_unit.copy_(total / count.clamp_min(1))
        steps = self.inputs(batch)
        scores = Scores(self.actions, batch.policy)
        score = scores.of(batch.actions)
        if credit.by_lambda is not None:
            self.horizon.update(steps.inputs, score, credit.by_lambda)
        drawn = self._draw(batch, steps, credit, score, scores.variance)
        self.replay.add(self.waiting.settle(*drawn, self._labelled(batch, steps)))
        if self._is_refit_due():
            self._refit()
        return self._metrics(batch, credit)

    @torch.no_grad()
    def explain(self, batch: Trajectories) -> Tensor:
        """In GAE's units, so that an open gate shows by how much it amplifies its outcomes."""
        credit, by_gae = self.credit(batch), super().explain(batch)
        if credit.openness is None:
            return by_gae
        rows, times = at = credit.openness.nonzero(as_tuple=True)
        shares = self._labelled(batch, self.inputs(batch)).shares(
            rows, times, self.on_outcomes.chosen
        )
        mixed = by_gae[at].lerp(shares * self.reward_unit, credit.openness[at][:, None])
        return by_gae.index_put_(at, mixed * (credit.weight / credit.plain.weight)[at][:, None])

    def _plain_credit(self, batch: Trajectories) -> tuple[Credit, Tensor | None]:
        if self.settings.gamma is None:
            batch = self.time_limit(batch)
        if not self._chooses_lambda:
            return super().credit(batch), None
        gamma, values = self.settings.discount, batch.values
        errors = td_errors(batch, gamma)[..., None].expand(-1, -1, len(LAMBDAS))
        by_lambda = batch.sum_ahead(errors, gamma * values.new_tensor(LAMBDAS))
        # The critic keeps the usual λ: with a low one it would learn from its own errors.
        credit = standardized(by_lambda[..., self.horizon.choice], by_lambda[..., 0] + values)
        return credit, by_lambda

    def _monte_carlo_share(self, batch: Trajectories, is_rare: Tensor) -> Tensor:
        """[N, T]. A batch that cuts its episodes short does not hold their returns."""
        whole = (batch.ended.gather(1, batch.last_times) & is_rare).sum() / is_rare.sum()
        return is_rare * whole * rules.forgotten(self.replay.size, self.replay.added)

    def _monte_carlo(self, batch: Trajectories, by_gae: Tensor) -> Tensor:
        """[N, T], the return's advantage, amplified because the steps that get it are few."""
        if self.settings.gamma is None:
            batch = self.time_limit(batch)
        advantage = generalized_advantage(batch, self.settings.objective_discount, 1.0)
        spread = advantage.std(correction=0).clamp_min(TINY)
        return (advantage - advantage.mean()) / spread * _RARE_GAIN * by_gae.std(correction=0)

    def _draw(
        self, batch: Trajectories, steps: Steps, credit: GatedBatch, score: Tensor, variance: Tensor
    ) -> tuple[Decisions, Tensor, Tensor]:
        """The steps to replay, with their rows and times."""
        assert credit.plain.advantage is not None
        # A generator of its own leaves PPO's minibatches as they would be without hindsight.
        seed = hash((int(self.batches.add_(1)), learner_rank())) % 2**63
        draws = torch.rand(2, *batch.rewards.shape, generator=torch.Generator().manual_seed(seed))
        draws = draws.to(batch.rewards).clamp_min(TINY)
        # An action that was all but certain tells little, so a few stand for many.
        kept_share = (3 * score.abs().sum(-1)).clamp(0.05, 1)
        odds = replay_odds(steps.deviation, self.thresholds.unusual)
        priority = ((odds / draws[0]).log() * (draws[1] < kept_share)).flatten()
        picks = highest(priority, min(_MOST_STEPS, int((priority > 0).sum())))
        at = picks // len(batch.times), picks % len(batch.times)
        if credit.openness is not None:
            # Trials that test a bet are scarce, and other steps would soon push them out.
            priority += self.thresholds.retention * (credit.openness * odds.clamp_max(1)).flatten()
        known = batch.rewards.new_zeros(len(picks), outcomes.OUTCOME_COUNT)
        known[:, GAE.start] = credit.plain.advantage[at] / self._unit
        known[:, WHOLE.start] = -batch.values[at] / self._unit
        decisions = Decisions(
            priority=priority[picks],
            weight=1 / kept_share[at],
            variance=variance[at].mean(-1),
            inputs=steps.inputs[at],
            score=score[at],
            outcomes=known,
        )
        return decisions, *at

    def _is_refit_due(self) -> bool:
        size, added = int(self.replay.size), int(self.replay.added)
        wanted = size * _REFIT_AFTER
        if not self.on_outcomes.chosen.any():
            wanted = max(wanted, min(size * _REFIT_IDLE_AFTER, added * _LONGEST_IDLE))
        return size >= _FEWEST_DECISIONS and added - int(self.fitted_at) >= wanted

    def _refit(self) -> None:
        self.fitted_at.copy_(self.replay.added)
        thresholds, decisions = self.thresholds, self.replay.decisions
        fit = Fit(self.basis, decisions)
        self.hunch.update(fit)
        held_out = fit.held_out()
        z = z_scores(held_out, fit.surprises)
        confidence = rules.confidence(z, thresholds.significance)
        significant = confidence > 0
        self.has_evidence.copy_(significant.any())
        choice = choose_outcomes(fit, held_out, z, thresholds)
        self.on_outcomes.place(fit, held_out, choice, confidence)
        only_gae = significant & outcomes.columns(GAE).to(z.device)
        self.on_gae.place(fit, held_out, Choice(only_gae, z), confidence)
        self.information.copy_((z * choice.mix).square().max() / (2 * decisions.weight.sum()))

    def _doubly_robust(
        self, batch: Trajectories, steps: Steps, said: Prediction
    ) -> tuple[Tensor, Tensor]:
        """The classifier's effect [N, T, P], and its error [N, T] where the batch shows it.

        The error lets the policy learn cues that the classifier blurs.
        """
        bet = self.on_outcomes
        usable = (said.openness * batch.ended.gather(1, batch.last_times)).flatten()
        picks = highest(usable, min(_MOST_STEPS, int((usable > 0).sum())))
        at = picks // len(batch.times), picks % len(batch.times)
        seen = self._labelled(batch, steps).outcomes(*at) @ bet.chosen
        seen -= bet.chosen[WHOLE] * batch.values[at] / self._unit
        scores = Scores(self.actions, batch.policy[at])
        # A slope measured at a Gaussian's earlier means may have turned since, so it is dropped.
        effect = said.effect[at] * scores.is_choice
        errors = seen - said.baseline[at] - scores.advantage(effect, batch.actions[at])
        if scores.is_choice.all():
            errors *= (bet.size / bet.noise).clamp_max(1)
        correction = torch.zeros_like(batch.rewards).index_put_(at, errors * self._unit)
        return said.effect.index_put(at, effect), correction

    @property
    def _unit(self) -> Tensor:
        return torch.where(self.reward_unit > 0, self.reward_unit, 1.0)

    def _labelled(self, batch: Trajectories, steps: Steps) -> LabelledRewards:
        markers = self.inputs.markers(batch, steps)
        gamma, rewards = self.settings.objective_discount, _paid(batch)
        if self.settings.gamma is not None:
            # The logged return stops at a time limit, but a discounted one goes on.
            rewards = rewards + gamma * batch.truncated * batch.bootstraps
        return LabelledRewards(batch, rewards / self._unit, markers, gamma)

    def _hindsight_share(self, batch: Trajectories, credit: GatedBatch) -> Tensor:
        """The open gates' share of the squared credit."""
        if credit.openness is None:
            return torch.zeros_like(self.reward_unit)
        sizes = credit.gradient(self.actions, batch).square().sum(-1) * credit.weight.square()
        return (sizes * credit.openness).sum() / sizes.sum().clamp_min(TINY)

    def _metrics(self, batch: Trajectories, credit: GatedBatch) -> Metrics:
        share = self._hindsight_share(batch, credit)
        opened = 0 if credit.openness is None else credit.openness.mean()
        chosen = self.on_outcomes.chosen
        gates = {f"gate_{name}": opened * chosen[at].max() for name, at in outcomes.KINDS.items()}
        return gates | {
            "hindsight_bits": in_bits(self.information),
            "hindsight_share": share,
            "gae_lambda": share.new_tensor(self.trace_decay),
        }


def _paid(batch: Trajectories) -> Tensor:
    return batch.rewards if batch.paid_rewards is None else batch.paid_rewards
