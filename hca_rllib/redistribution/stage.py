"""Decides whether rewards are late, and gives each step what it earned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from hca_rllib.credit.trajectories import Trajectories
from hca_rllib.networks.actions import ActionFamily
from hca_rllib.networks.layers import Projection
from hca_rllib.optimization.all_reduce import gather_from_learners, learner_rank, sum_over_learners
from hca_rllib.redistribution.describe import describe_steps
from hca_rllib.redistribution.discounts import DelayDiscounts
from hca_rllib.redistribution.evidence import LOG_ODDS, ResidualTest, ReturnTest
from hca_rllib.redistribution.model import Prediction, Reading, RewardModel
from hca_rllib.redistribution.pictures import PictureReader
from hca_rllib.redistribution.replay import Replay
from hca_rllib.redistribution.search import LEAST_UNEXPLAINED, ScheduleSearch, most_steps_searched
from hca_rllib.redistribution.steps import Steps

ASLEEP, ON_TRIAL, ACTING = range(3)

_FIRST_SEARCH = 2000  # steps. Later searches come each time the experience has doubled.
_LONGEST_SLEEP = 2**20
_NUMBERS_KEPT_ASLEEP = 2**21
_MOSTLY_ON_TIME = 0.5  # with less unexplained than this, searches come half as often
_NOISE_PER_SIGNAL = 0.5  # how much of the unexplained reward is kept, where it is noise
_TEST_CONTEXTS, _TEST_DIRECTIONS = 128, 16
_REPLAYS = 2.0, 6.0  # while the network is of no help, and while it is


@dataclass(frozen=True, kw_only=True)
class Redistributed:
    rewards: Tensor  # [N, T], to train on
    scalars: dict[str, Tensor]


class Redistributor(nn.Module):
    """Call it on every batch in order, with each env in the same row.

    It sleeps until its replay suggests a schedule, and acts once that has predicted the returns of
    new episodes. With `force` it acts on the best schedule from the start. With a `gamma` below
    1, earnings are discounted by their delay. `state_dict` holds everything but the replay.
    """

    mode: Tensor
    steps_seen: Tensor
    next_search: Tensor
    record_from: Tensor  # asleep, it skips the steps before this one, which no search will read
    fullest_replay: Tensor
    variances: Tensor  # [3], of the model's rewards, of its errors, and of the real rewards

    def __init__(
        self,
        actions: ActionFamily,
        feature_size: int,
        picture_shapes: Sequence[Sequence[int]] = (),
        force: bool = False,
        gamma: float = 1.0,
    ) -> None:
        super().__init__()
        self.actions, self.force = actions, force
        reader = PictureReader(picture_shapes)
        self._describe = partial(describe_steps, actions, reader)
        feature_size += reader.view_size
        self.model = RewardModel(feature_size, actions.size, reader)
        self.discounts = DelayDiscounts(gamma)
        self.return_test = ReturnTest()
        self.contexts = Projection(feature_size, _TEST_CONTEXTS)
        self.directions = Projection(actions.size, _TEST_DIRECTIONS)
        self.residual_test = ResidualTest(self.contexts.size, self.directions.size)
        for name in ("mode", "steps_seen", "record_from", "fullest_replay"):
            self.register_buffer(name, torch.tensor(0))
        self.register_buffer("next_search", torch.tensor(_FIRST_SEARCH))
        self.register_buffer("variances", torch.zeros(3, dtype=torch.float64))
        self._replay = Replay()

    @property
    def is_acting(self) -> bool:
        return int(self.mode) == ACTING

    @torch.no_grad()
    def forward(
        self,
        batch: Trajectories,
        pictures: Sequence[tuple[Tensor, Tensor]] = (),
        applied_actions: Tensor | None = None,
    ) -> Redistributed:
        """`pictures` holds each picture before and after the steps, as [N, T, ...].

        `applied_actions` are those that the env got, where it got them clipped.
        """
        result = Redistributed(
            rewards=batch.rewards, scalars={"redistribution_on": batch.rewards.new_zeros(())}
        )
        # Learners agree on whether to go on, or rounding could leave one waiting for the others.
        is_wanted = int(self.mode) != ASLEEP or bool(self.steps_seen >= self.record_from)
        count, wanted = sum_over_learners(self.mode.new_tensor([batch.rewards.numel(), is_wanted]))
        self.steps_seen += count
        if not wanted:
            self._replay = Replay()
            self.fullest_replay.zero_()
            return result
        steps, scores, own_rows = self._gather(
            self._describe(batch, pictures, applied_actions),
            self.directions(self.actions.score(batch.policy, batch.actions)),
        )
        if int(self.mode) != ASLEEP:
            reading = self.model.read(steps)
            steps = replace(steps, corrections=reading.corrections[..., 1])
            self._test(reading, steps, scores)
            self.discounts.update(reading.payments)
            self.model.learn(reading, steps, float(self.steps_seen))
            if self.is_acting:
                result = self._redistribute(reading, steps, own_rows)
        self._replay.add(steps)
        self.fullest_replay.clamp_(min=len(self._replay))
        # After a resume the model has seen more than the replay holds, and must not be set back.
        filled = len(self._replay) / int(self.fullest_replay)
        if self.steps_seen >= self.next_search and (filled > 0.5 or not self.is_acting):
            self._search(int(count))
        if self.is_acting:
            amount = filled * self._replays() * steps.rewards.numel()
            self.model.train_network(self._replay, steps, amount)
        return result

    @torch.no_grad()
    def earned(
        self,
        batch: Trajectories,
        pictures: Sequence[tuple[Tensor, Tensor]] = (),
        applied_actions: Tensor | None = None,
    ) -> Tensor:
        """[N, T], the reward that each step is estimated to have caused. Changes nothing."""
        if not self.is_acting:
            return batch.rewards
        return self.model.amounts_of(self._describe(batch, pictures, applied_actions)).sum(-1)

    def _gather(self, steps: Steps, scores: Tensor) -> tuple[Steps, Tensor, slice]:
        """All learners' rows, and where this one's lie among them."""
        shards, all_scores = zip(*gather_from_learners((steps, scores)), strict=True)
        first_row = sum(map(len, all_scores[: learner_rank()]))
        own_rows = slice(first_row, first_row + len(scores))
        if len(shards) > 1:
            steps = Steps.stack_rows(shards, scores.device)
            scores = torch.cat([part.to(scores.device) for part in all_scores])
        return steps, scores, own_rows

    def _test(self, reading: Reading, steps: Steps, scores: Tensor) -> None:
        """Judges the model on steps that it has not trained on."""
        prediction = self.model.predict(reading, self.model.network_share)
        residuals = _residuals(prediction, reading, steps)
        rival = steps.rewards - self.model.predict_on_time(reading, steps)
        errors = torch.stack([rival, residuals], -1)
        self.return_test.update(errors, prediction.paid, reading.payments.is_known, steps)
        self.mode.fill_(self._verdict())

        count = steps.rewards.numel()
        parts = torch.stack([prediction.now + prediction.earned, residuals, steps.rewards])
        self.variances.mul_(1 / (1 + count / 16384)).add_(
            count * parts.flatten(1).double().var(1, correction=0)
        )
        if self.is_acting:
            contexts = self.contexts(self.model.features.standard(steps.features))
            self.residual_test.update(contexts, scores, residuals, steps)

    def _verdict(self) -> int:
        test = self.return_test
        if self.model.moves_only_a_bonus:
            # PPO learns well from the other rewards, and a few episodes can suggest any cause.
            starts, stops = test.is_proven, test.log_odds < 0
        else:
            starts, stops = test.supports_acting, test.is_misleading
        return ACTING if self.force or starts else ON_TRIAL if stops else int(self.mode)

    def _replays(self) -> float:
        """How often the network trains on each step. It rests where little is left to explain."""
        idle, useful = _REPLAYS
        replays = idle + (useful - idle) * min(2 * float(self.model.network_share), 1)
        on_time, late = self.return_test.step_errors.tolist()
        return replays * min(0.1 + 2 * (late / on_time) ** 0.5, 1) if on_time else replays

    def _kept_share(self) -> float:
        """How much of the unexplained reward to train on: all, unless it has proved to be noise."""
        signal, noise, _ = self.variances.tolist()
        if not self.return_test.is_proven or self.residual_test.finds_an_effect or not noise:
            return 1.0
        return min(_NOISE_PER_SIGNAL * (signal / noise) ** 0.5, 1.0)

    def _redistribute(self, reading: Reading, steps: Steps, own_rows: slice) -> Redistributed:
        model, kept = self.model, self._kept_share()
        prediction = model.predict(reading, model.network_share)
        earned = prediction.earned * self.discounts(model.schedule, reading.payments.waits)
        rewards = (
            prediction.now
            + earned
            - prediction.forfeited
            + kept * _residuals(prediction, reading, steps)
        )
        _, noise, total = self.variances.tolist()
        scalars = {
            "redistribution_on": 1.0,
            "reward_explained": 1 - noise / total if total else 0.0,
            "residual_kept": kept,
            "reward_delay": model.schedule.mean_delay(reading.payments.waits),
            "network_share": float(model.network_share),
        }
        return Redistributed(
            rewards=rewards[own_rows],
            scalars={name: rewards.new_tensor(value) for name, value in scalars.items()},
        )

    def _search(self, batch_steps: int) -> None:
        """Looks for a better schedule in the replay, and plans the next search."""
        model, seen = self.model, int(self.steps_seen)
        steps = self._replay.latest(most_steps_searched(model.features.size))
        if not _tell_episodes_apart(steps):
            self.next_search.fill_(seen + max(seen // 16, 1))
            return
        if not self.is_acting:
            model.features.update_scale(steps)
        features = model.features(steps)
        search = ScheduleSearch(steps, features, model.features.group_sizes)
        wait = seen
        if self.is_acting:
            amounts = model.amounts(features, steps.corrections[..., None], model.network_share)
            best = search.run(model.schedule, amounts[..., 1])
            if not (self.force or self.return_test.supports_acting or search.best_material()):
                self.mode.fill_(ASLEEP)
            elif best.ledger.schedule != model.schedule and best.gain > 0:
                model.adopt(best)
        elif self.force or search.unexplained > LEAST_UNEXPLAINED:
            self._consider(search)
        else:
            self.mode.fill_(ASLEEP)
        if int(self.mode) == ASLEEP and search.unexplained < _MOSTLY_ON_TIME:
            wait = 3 * seen
        self.next_search.fill_(seen + min(wait, _LONGEST_SLEEP))
        needed = max(
            _NUMBERS_KEPT_ASLEEP // model.features.size, 32 * self._replay.longest_episode()
        )
        self.record_from.copy_(self.next_search - needed - batch_steps)

    def _consider(self, search: ScheduleSearch) -> None:
        model, is_on_trial = self.model, int(self.mode) == ON_TRIAL
        best_overall = search.run(model.schedule if is_on_trial else None)
        best = best_overall if self.force else search.best_material()
        # Where only the end pays, PPO has next to nothing to lose.
        if best is None or not (self.force or search.pays_only_at_ends or best.gain > LOG_ODDS):
            self.mode.fill_(ASLEEP)
            return
        # A trial goes on through a refinement of the lags, and begins again after anything else.
        self.return_test.forget(
            0.5 * (is_on_trial and best.ledger.schedule.is_like(model.schedule))
        )
        self.mode.fill_(ON_TRIAL)
        model.adopt(best)


def _tell_episodes_apart(steps: Steps) -> bool:
    """Not where nothing is paid, or only ever the same final score."""
    scores = steps.rewards[steps.ended]
    return bool(steps.rewards[~steps.ended].any() or (scores != scores[:1]).any())


def _residuals(prediction: Prediction, reading: Reading, steps: Steps) -> Tensor:
    """The unexplained reward. It counts as 0 where it may pay for steps that were never seen."""
    return (steps.rewards - prediction.now - prediction.paid) * reading.payments.is_known
