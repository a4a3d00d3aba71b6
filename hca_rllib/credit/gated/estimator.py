"""GAE's credit, replaced by hindsight's in the states where held-out evidence supports that."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hca_rllib.credit.estimator import Credit, Metrics
from hca_rllib.credit.fitted import in_bits
from hca_rllib.credit.gae import GAECredit, standardized, td_errors
from hca_rllib.credit.gated import lottery, monte_carlo, outcomes, rules
from hca_rllib.credit.gated.bet import Bet, Prediction
from hca_rllib.credit.gated.choice import Choice, choose_outcomes
from hca_rllib.credit.gated.classifier import TINY, Basis, Fit, z_scores
from hca_rllib.credit.gated.horizon import LAMBDAS, Horizon
from hca_rllib.credit.gated.hunch import Hunch
from hca_rllib.credit.gated.inputs import Inputs, Steps
from hca_rllib.credit.gated.outcomes import GAE, WHOLE, LabelledRewards
from hca_rllib.credit.gated.replay import Decisions, Replay, Waiting
from hca_rllib.credit.gated.scores import Scores
from hca_rllib.credit.gated.thresholds import Thresholds
from hca_rllib.credit.gated.time_limit import TimeLimit
from hca_rllib.credit.trajectories import Trajectories
from hca_rllib.credit.unusual import replay_odds
from hca_rllib.networks.actions import ActionFamily
from hca_rllib.networks.moments import Moments
from hca_rllib.optimization.all_reduce import learner_count, max_over_learners, sum_over_learners
from hca_rllib.settings import CreditSettings

_LONG_EPISODE = 1024
_FEWEST_DECISIONS = 16
# New decisions, as a share of the replay. It is idle while no outcome is bet on.
_REFIT_AFTER, _REFIT_IDLE_AFTER = 0.15, 0.5
_LONGEST_IDLE = 0.1  # of the run so far, which bounds how late a gate can open


@dataclass(frozen=True, kw_only=True)
class GatedBatch(Credit):
    """Credit, with its parts."""

    plain: Credit  # GAE's
    by_lambda: Tensor | None  # [N, T, J], GAE's advantages, if λ is ours to choose
    openness: Tensor | None = None  # [N, T], from 0 for GAE's credit to 1 for hindsight's
    hindsight_share: Tensor  # the open gates' share of the squared credit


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
        limited = self.time_limit(batch) if self.settings.gamma is None else batch
        plain, by_lambda = self._plain_credit(limited)
        unchanged = GatedBatch(
            **vars(plain),
            plain=plain,
            by_lambda=by_lambda,
            hindsight_share=batch.rewards.new_zeros(()),
        )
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

        advantage, weight, step_share = plain.advantage, plain.weight, None
        if self.has_long_episodes:
            weight, step_share = rules.steady(weight, self.advantages.scale)
        spread = (patience / weight)[..., None] * scores.toward(rules.leaning(self.hunch(states)))
        if self.on_gae.chosen.any():
            said = self.on_gae(states, attention, scores.is_choice)
            left_out = self._gradient(said.rest, said, scores, attention)
            spread = spread.lerp(left_out, said.openness[..., None])
        overflows = self.replay.added > self.replay.size
        if self._chooses_lambda and overflows and scores.is_choice.all() and patience.any():
            share = monte_carlo.share(batch, patience > 0, self.replay)
            by_return = monte_carlo.advantage(limited, self.settings.objective_discount, advantage)
            advantage = advantage.lerp(by_return, share)
            spread = spread * (1 - share[..., None])
        closed = replace(
            unchanged, advantage=advantage, spread=spread, weight=weight, step_share=step_share
        )
        if not self.on_outcomes.chosen.any():
            return closed
        said = self.on_outcomes(states, attention, scores.is_choice)
        return self._open_gates(closed, batch, steps, said, scores, attention)

    def _open_gates(
        self,
        closed: GatedBatch,
        batch: Trajectories,
        steps: Steps,
        said: Prediction,
        scores: Scores,
        attention: Tensor,
    ) -> GatedBatch:
        assert closed.advantage is not None and closed.spread is not None
        boldness = self.thresholds.boldness
        known, correction = self._doubly_robust(batch, steps, said)
        gradient = self._gradient(known + said.rest, said, scores, attention)
        chance, trust = scores.chance_of_best(said.effect + said.rest), attention * said.openness
        boost, clip_scale = rules.boldness(chance, trust, boldness)
        gain = boost * self.thresholds.gain / (self.on_outcomes.size * self._unit)
        weight = closed.weight + gain * trust
        credit = replace(
            closed,
            advantage=closed.advantage.lerp(correction, said.openness),
            spread=closed.spread.lerp(gradient, said.openness[..., None]),
            weight=weight,
            openness=said.openness,
            clip_scale=clip_scale if scores.is_choice.all() else None,
        )
        sizes = credit.gradient(self.actions, batch).square().sum(-1) * weight.square()
        share = (sizes * said.openness).sum() / sizes.sum().clamp_min(TINY)
        if credit.clip_scale is None or self.has_long_episodes:
            return replace(credit, hindsight_share=share)
        stride = sum_over_learners(rules.stride(share, chance, trust, boldness)) / learner_count()
        return replace(credit, hindsight_share=share, step_share=stride)

    def _gradient(
        self, effect: Tensor, said: Prediction, scores: Scores, attention: Tensor
    ) -> Tensor:
        """[N, T, P] in reward units, with the push that keeps the other actions alive."""
        thresholds = self.thresholds
        floor = rules.cautious_floor(thresholds.exploration, said.distrust, thresholds.caution)
        stakes = said.effect.abs() + said.rest.abs()
        push = rules.exploration(stakes, said.doubt * attention, floor)
        return (scores.gradient(effect) + push[..., None] * scores.toward_uniform) * self._unit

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
        return self._metrics(credit)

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
        if not self._chooses_lambda:
            return super().credit(batch), None
        gamma, values = self.settings.discount, batch.values
        errors = td_errors(batch, gamma)[..., None].expand(-1, -1, len(LAMBDAS))
        by_lambda = batch.sum_ahead(errors, gamma * values.new_tensor(LAMBDAS))
        # The critic keeps the usual λ: with a low one it would learn from its own errors.
        credit = standardized(by_lambda[..., self.horizon.choice], by_lambda[..., 0] + values)
        return credit, by_lambda

    def _draw(
        self, batch: Trajectories, steps: Steps, credit: GatedBatch, score: Tensor, variance: Tensor
    ) -> tuple[Decisions, Tensor, Tensor]:
        """The steps to replay, with their rows and times."""
        assert credit.plain.advantage is not None
        odds = replay_odds(steps.deviation, self.thresholds.unusual)
        at, priority, weight = lottery.draw(odds, score, int(self.batches.add_(1)))
        if credit.openness is not None:
            trust = credit.openness[at] * odds[at].clamp_max(1)
            priority = rules.retained(priority, trust, self.thresholds.retention)
        known = batch.rewards.new_zeros(len(weight), outcomes.OUTCOME_COUNT)
        known[:, GAE.start] = credit.plain.advantage[at] / self._unit
        known[:, WHOLE.start] = -batch.values[at] / self._unit
        decisions = Decisions(
            priority=priority,
            weight=weight,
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
        at = lottery.foremost(said.openness * batch.ended.gather(1, batch.last_times))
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

    def _metrics(self, credit: GatedBatch) -> Metrics:
        opened = 0 if credit.openness is None else credit.openness.mean()
        chosen = self.on_outcomes.chosen
        gates = {f"gate_{name}": opened * chosen[at].max() for name, at in outcomes.KINDS.items()}
        return gates | {
            "hindsight_bits": in_bits(self.information),
            "hindsight_share": credit.hindsight_share,
            "gae_lambda": self.information.new_tensor(self.trace_decay),
        }


def _paid(batch: Trajectories) -> Tensor:
    return batch.rewards if batch.paid_rewards is None else batch.paid_rewards
