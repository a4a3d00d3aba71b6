"""The reward model: what each step is paid at once, what it earns, and when that is paid."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hca_rllib.optimization.flat_adam import FlatAdam
from hca_rllib.redistribution import regression
from hca_rllib.redistribution.features import StepFeatures
from hca_rllib.redistribution.ledger import Ledger, Payments
from hca_rllib.redistribution.network import Correction
from hca_rllib.redistribution.pictures import PictureReader
from hca_rllib.redistribution.regression import FIRST_FEATURE, REWARD, Fit, Sums
from hca_rllib.redistribution.replay import Replay
from hca_rllib.redistribution.schedule import Schedule
from hca_rllib.redistribution.search import Candidate
from hca_rllib.redistribution.steps import Steps

_MEMORY_STEPS = 500_000
_REFIT_GROWTH = 0.08  # the weights are solved for again when the data have grown by this share
_STALE_STEPS = 4096
_REFIT_WORK = 4000  # a fit costs the cube of the features; each new step pays for this much of it
_MINIBATCH_STEPS = 1024
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.03
_NETWORK_PRIOR = 4.0  # the precision of the belief that the network adds nothing


class Reading(NamedTuple):
    """A batch as the model sees it, whatever its linear weights are."""

    features: Tensor  # [N, T, D]
    corrections: Tensor  # [N, T, 2], in reward units
    payments: Payments  # of the features and then of the correction to `earned`


class Prediction(NamedTuple):
    """All [N, T]."""

    now: Tensor
    earned: Tensor
    paid: Tensor  # the late part of the step's reward
    forfeited: Tensor  # earnings that the episode ended too soon to be paid


class RewardModel(nn.Module):
    """A linear model in closed form, plus a network that counts as far as it helps on new steps."""

    schedule_table: Tensor
    products: Tensor
    counts: Tensor
    new_counts: Tensor  # since the weights were last solved for
    weights: Tensor  # [2, D], of `now` and of `earned`
    on_time_weights: Tensor  # [K]
    noise: Tensor  # [2]
    units: Tensor  # [2], of the network's outputs; 0 until it has begun to learn
    network_record: Tensor  # [2], Σ d r and Σ d² for its changes d to the errors r on new steps
    steps_to_train: Tensor

    def __init__(
        self, feature_size: int, action_size: int, pictures: PictureReader, forgets: bool = True
    ) -> None:
        super().__init__()
        self._forgets = forgets
        self.features = StepFeatures(feature_size, action_size, pictures.change_size)
        self.network = Correction(feature_size, action_size, pictures)
        self.optimizer = FlatAdam(
            self.network.parameters(), _LEARNING_RATE, _WEIGHT_DECAY, averages=False
        )
        size = self.features.size
        columns = FIRST_FEATURE + 2 * size
        self.register_buffer("schedule_table", Schedule().to_tensor())
        exact = {"products": (2, columns, columns), "counts": (2,), "new_counts": (2,)}
        for name, shape in (exact | {"noise": (2,), "network_record": (2,)}).items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        shapes = {"weights": (2, size), "on_time_weights": (columns,)}
        for name, shape in (shapes | {"units": (2,), "steps_to_train": ()}).items():
            self.register_buffer(name, torch.zeros(shape))
        self._ledger = Ledger(Schedule())

    @property
    def schedule(self) -> Schedule:
        return Schedule.from_tensor(self.schedule_table)

    @property
    def moves_only_a_bonus(self) -> bool:
        """Whether ordinary steps pay on time, and only the last reward is taken as late."""
        return self.schedule == Schedule() and bool(self.products[0, REWARD, REWARD] > 0)

    @property
    def network_share(self) -> Tensor:
        agreement, size = self.network_record
        return (agreement / (size + _NETWORK_PRIOR)).clamp(0, 1).float()

    def adopt(self, candidate: Candidate) -> None:
        self._ledger = candidate.ledger
        self.schedule_table.copy_(candidate.ledger.schedule.to_tensor())
        self.products.copy_(candidate.sums.products)
        self.counts.copy_(candidate.sums.counts)
        self._set_weights(candidate.late, candidate.on_time)

    def restart_sums(self) -> None:
        """Keeps the schedule and the weights, to read the same experience again from its start."""
        self._ledger = Ledger(self.schedule)
        self.products.zero_()
        self.counts.zero_()

    def read(self, steps: Steps) -> Reading:
        """Call it once for each batch, in order."""
        if self._ledger.schedule != self.schedule:  # a checkpoint was loaded
            self._ledger = Ledger(self.schedule)
        features, corrections = self.features(steps), self.correct(steps)
        earned = torch.cat([features, corrections[..., 1:]], -1)
        return Reading(features, corrections, self._ledger.post(earned, steps))

    def correct(self, steps: Steps) -> Tensor:
        if not self.units.any():
            return self.units.expand(*steps.rewards.shape, 2)
        return self.network(steps) * self.units

    def amounts(self, features: Tensor, corrections: Tensor, share: Tensor | float) -> Tensor:
        """[..., 2], `now` and `earned` when the network counts by `share`."""
        now, earned = self.weights
        trusted = torch.stack([now, earned * (1 - share * self.network.distrust)], 1)
        return features @ trusted + share * corrections

    def amounts_of(self, steps: Steps) -> Tensor:
        """[N, T, 2] for any steps. Changes nothing."""
        return self.amounts(self.features(steps), self.correct(steps), self.network_share)

    def predict(self, reading: Reading, share: Tensor | float) -> Prediction:
        def late_part(columns: Tensor) -> Tensor:
            return self.amounts(columns[..., :-1], columns[..., -1:], share)[..., 1]

        now, earned = self.amounts(reading.features, reading.corrections, share).unbind(-1)
        payments, forfeited = reading.payments, torch.zeros_like(now)
        if not self._ledger.schedule.settles:
            forfeited[payments.paydays] = late_part(payments.settled)
        return Prediction(now, earned, late_part(payments.paid), forfeited)

    def predict_on_time(self, reading: Reading, steps: Steps) -> Tensor:
        paydays = reading.payments.paydays
        return regression.predict_on_time(self.on_time_weights, reading.features, paydays, steps)

    def learn(self, reading: Reading, steps: Steps, age: float, refits: bool = True) -> None:
        """`age` counts all steps so far, and sets how fast the network's record is forgotten."""
        count = steps.rewards.numel()
        if self.units.any():
            linear, corrected = (self.predict(reading, share) for share in (0.0, 1.0))
            errors = steps.rewards - linear.now - linear.paid
            change = corrected.now + corrected.paid - linear.now - linear.paid
            weighted = change * self._precisions(reading.payments)
            self.network_record.mul_(max(1 - 5 * count / age, 0.5))
            self.network_record += torch.stack([errors, change]).mul(weighted).sum((1, 2))

        new = regression.sum_products(reading.features, reading.payments, steps, self.schedule)
        kept = 1 / (1 + self._forgets * count / _MEMORY_STEPS)
        self.products.mul_(kept).add_(new.products)
        self.counts.mul_(kept).add_(new.counts)
        self.new_counts += new.counts
        if refits and self._is_refit_due():
            self.refit()

    def _is_refit_due(self) -> bool:
        is_paid, new_steps = self.products[:, REWARD, REWARD] > 0, self.new_counts.sum()
        has_grown = ((self.new_counts > _REFIT_GROWTH * self.counts) & is_paid).any()
        # Paydays may grow rare, while the policy goes on exploiting the model's errors.
        is_stale = not is_paid[0] and self.new_counts[1] > 0 and new_steps >= _STALE_STEPS
        return bool((has_grown or is_stale) and new_steps > self.features.size**3 / _REFIT_WORK)

    def refit(self) -> None:
        sums, groups = Sums(self.products, self.counts), self.features.group_sizes
        self._set_weights(regression.fit_late(sums, groups), regression.fit_on_time(sums, groups))

    def _set_weights(self, late: Fit, on_time: Fit) -> None:
        size = self.features.size
        self.weights.copy_(late.weights[FIRST_FEATURE:].view(2, size))
        self.noise.copy_(late.noise)
        self.on_time_weights.copy_(on_time.weights)
        self.new_counts.zero_()

    def _precisions(self, payments: Payments) -> Tensor:
        """[N, T]. Where ordinary steps never pay, they have nothing to teach."""
        is_paid = self.products[:, REWARD, REWARD] > 0
        ordinary, payday = torch.where(is_paid, 1 / self.noise, 0).float()
        on_paydays = payday / regression.payday_sizes(payments)
        return torch.where(payments.paydays, on_paydays, ordinary) * payments.is_known

    def train_network(self, replay: Replay, latest: Steps, amount: float) -> None:
        """Takes gradient steps on `amount` more steps of the replay."""
        is_new = not self.units.any()
        self.network.update_scale(latest, 1.0 if is_new else 0.02)
        if is_new:
            earned = self.features(latest) @ self.weights[1]
            self.units[0] = self.noise[0].sqrt() * (self.products[0, REWARD, REWARD] > 0)
            self.units[1] = earned.square().mean().sqrt()
        self.steps_to_train += amount
        if self.steps_to_train < _MINIBATCH_STEPS:
            return
        schedule = self.schedule
        pieces = replay.pieces(schedule)
        if not len(pieces):
            self.steps_to_train.zero_()
            return
        count = max(round(_MINIBATCH_STEPS / float(pieces[:, 2].float().mean())), 2)
        while self.steps_to_train > 0:
            steps, cuts = replay.read(pieces[torch.randint(len(pieces), (count,))])
            with torch.enable_grad():
                loss = self._network_loss(steps, cuts, schedule)
                self.optimizer.step(self.optimizer.gradient(loss), max_norm=10.0)
            self.steps_to_train -= steps.rewards.numel()

    def _network_loss(self, steps: Steps, cuts: Tensor, schedule: Schedule) -> Tensor:
        now, earned = self.amounts(self.features(steps), self.correct(steps), 1.0).unbind(-1)
        columns = torch.stack([torch.ones_like(earned), earned], -1)
        payments = Ledger(schedule).post(columns, steps, cuts)
        if not schedule.bands:  # each piece begins after a payday
            payments = payments._replace(is_known=torch.ones_like(cuts))
        precisions = self._precisions(payments).detach()
        errors = steps.rewards - now - payments.paid[..., 1]
        return (precisions * errors.square()).sum() / precisions.count_nonzero().clamp_min(1)
