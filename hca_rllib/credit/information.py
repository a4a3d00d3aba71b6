"""How much the return says about the action (Arumugam et al.), from recorded episodes.

I(A; Z | S) = E[log h(a | x, Z) / π(a | x)] under the true hindsight distribution h. Under any
other h that mean is smaller, so a classifier scored on episodes that it never saw gives a lower
bound.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hca_rllib.credit.fitted import in_bits
from hca_rllib.credit.recording import MIN_EPISODES, Recording, require_episodes
from hca_rllib.credit.reward_lags import alarm_threshold
from hca_rllib.networks.hindsight import ReturnClassifier
from hca_rllib.networks.layers import MLP
from hca_rllib.networks.moments import Moments
from hca_rllib.optimization.flat_adam import FlatAdam

_ROUNDS, _UPDATES_A_ROUND = 15, 80
_MINIBATCH, _LR = 512, 1e-2
_ROWS_AT_ONCE = 20_000
_CHECK_EVERY = 6  # one episode in this many picks the round whose weights are kept


class Bits(NamedTuple):
    """A mean over steps. Its standard error treats episodes as the independent units."""

    mean: float
    error: float
    episodes: int

    @property
    def value(self) -> float:
        """Information is never negative, though a classifier's gain can be."""
        return max(self.mean, 0.0)

    @property
    def interval(self) -> tuple[float, float]:
        """95%."""
        return max(self.mean - 1.96 * self.error, 0.0), max(self.mean + 1.96 * self.error, 0.0)

    def is_significant(self, tests: int = 1) -> bool:
        """Whether it is clearly above zero, as one of so many `tests`."""
        return self.episodes >= MIN_EPISODES and self.mean > alarm_threshold(tests) * self.error


@dataclass(frozen=True)
class Information:
    recording: Recording
    gains: Tensor  # [M], held-out log2 h / π of the action taken

    @property
    def per_decision(self) -> Bits:
        """I(A; Z | S)."""
        return self._mean(torch.arange(len(self.gains)))

    def by_step(self) -> dict[range, Bits]:
        return {steps: self._mean(rows) for steps, rows in self.recording.step_groups}

    def by_action(self) -> Tensor:
        """KL(p(Z | s, a) ‖ p(Z | s)) in bits, as [step groups, A]. NaN where a was never taken.

        By Bayes' rule it is the mean gain over the steps that took a. Needs Discrete actions.
        """
        size, table = self.recording.family.size, []
        for _, rows in self.recording.step_groups:
            actions = self.recording.actions[rows]
            table.append(actions.bincount(self.gains[rows], size) / actions.bincount(None, size))
        return torch.stack(table).clamp_min(0)

    def _mean(self, rows: Tensor) -> Bits:
        gains, episodes = self.gains[rows].double(), self.recording.episodes[rows]
        deviations = episodes.bincount(gains - gains.mean())
        error = deviations.norm().item() / len(rows)
        return Bits(gains.mean().item(), error, len(episodes.unique_consecutive()))


def measure_information(recording: Recording, gamma: float = 1.0, seed: int = 0) -> Information:
    """Each half of the episodes is scored by a classifier that learned from the other half."""
    require_episodes(len(recording.lengths))
    steps = recording.steps[:, None]
    situations = _standard(torch.cat([recording.features, steps == 0, steps.log1p()], 1))
    returns = _standard(recording.returns(gamma))
    gains = torch.zeros_like(returns)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        places = torch.randperm(len(recording.lengths))[recording.episodes]
        surprises = _surprises(situations, returns)
        inputs = torch.cat([situations, returns[:, None]], 1)
        checks = places // 2 % _CHECK_EVERY == 0
        for half in (places % 2 == 0, places % 2 == 1):
            gain = _fit_hindsight(recording, inputs, surprises, ~half & ~checks, ~half & checks)
            gains[half] = in_bits(evaluate_in_parts(gain, half.nonzero()[:, 0]))
    return Information(recording, gains)


def _standard(values: Tensor) -> Tensor:
    moments = Moments(*values.shape[1:])
    moments.update(values)
    return moments(values)


def _surprises(situations: Tensor, returns: Tensor) -> Tensor:
    """Each return in units of what is usual in its situation. No action enters this fit."""
    model = MLP(situations.shape[1], (64,), 2, gain=0.0)

    def surprises(rows: Tensor) -> tuple[Tensor, Tensor]:
        centre, spread = model(situations[rows]).unbind(-1)
        scale = nn.functional.softplus(spread) + 0.02
        return (returns[rows] - centre) / scale, scale

    def log_likelihood(rows: Tensor) -> Tensor:
        standard, scale = surprises(rows)
        return -standard.abs() - scale.log()

    rows = torch.arange(len(returns))
    maximise(model, log_likelihood, rows, rows, _ROUNDS // 3)
    return evaluate_in_parts(lambda part: surprises(part)[0], rows)


def _fit_hindsight(
    recording: Recording, inputs: Tensor, surprises: Tensor, learning: Tensor, checking: Tensor
) -> Callable[[Tensor], Tensor]:
    """Gives log h / π as a function of row numbers."""
    family, classifier = recording.family, ReturnClassifier(inputs.shape[1], recording.family.size)
    log_priors = family.log_prob(recording.policy, recording.actions)

    def gain(rows: Tensor) -> Tensor:
        shift = classifier(inputs[rows], surprises[rows])
        hindsight = family.shifted(recording.policy[rows], shift)
        return family.log_prob(hindsight, recording.actions[rows]) - log_priors[rows]

    maximise(classifier, gain, learning.nonzero()[:, 0], checking.nonzero()[:, 0], _ROUNDS)
    return gain


def maximise(
    model: nn.Module, score: Callable[[Tensor], Tensor], rows: Tensor, checks: Tensor, rounds: int
) -> None:
    """Leaves `model` as it was when it did best on `checks`, which may be untrained."""
    optimizer = FlatAdam(model.parameters(), _LR)
    checks = checks[torch.randperm(len(checks))[:_ROWS_AT_ONCE]]
    best, kept = evaluate_in_parts(score, checks).mean(), copy.deepcopy(model.state_dict())
    for done in range(rounds):
        optimizer.lr = _LR * math.cos(done / rounds * math.pi / 2) ** 2
        with torch.enable_grad():
            for minibatch in rows[torch.randint(len(rows), (_UPDATES_A_ROUND, _MINIBATCH))]:
                optimizer.minimize(-score(minibatch).mean())
        if (checked := evaluate_in_parts(score, checks).mean()) > best:
            best, kept = checked, copy.deepcopy(model.state_dict())
    model.load_state_dict(kept)


@torch.no_grad()
def evaluate_in_parts(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    return torch.cat([function(part) for part in rows.split(_ROWS_AT_ONCE)])
