"""Estimates the policy that wrote a log, and what the rewards would be whatever it chose."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor, nn

from hca_rllib.credit.information import evaluate_in_parts, maximise
from hca_rllib.credit.recording import Recording
from hca_rllib.logs.log import Log
from hca_rllib.networks.layers import MLP

_MEMORIES = (0.0, 0.8, 0.97)  # of the running means of earlier actions and rewards
_REMEMBERED_ACTIONS = 16
_HORIZONS = (1, 2, 8, 64)  # the baselines predict the sums of so many rewards
_CHECK_EVERY = 5
_ROWS_A_ROUND, _ROUNDS = 5000, (4, 20)
_LEAST_LOG_STD = -4.0


@dataclass(frozen=True)
class LoggingPolicy:
    recording: Recording  # the log, with the estimated policy
    weights: Tensor  # [M], the estimated probability over the logged one
    covariates: Tensor  # [M, C], from before each action
    randomness: float  # the share of the actions' variance that nothing in the log predicts


def estimate_policy(log: Log, seed: int) -> LoggingPolicy:
    """Besides the observation it reads earlier actions and rewards, as people and rules do."""
    family, count = log.actions.family, len(log.rewards)
    recording = Recording(
        log.features.values, log.actions.values, log.rewards, log.ended, torch.empty(0), family
    )
    rewards = _standard(log.rewards)
    history, outcomes = _history(log, recording, rewards), _outcomes(recording, rewards)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        width = recording.features.shape[1] + history.shape[1]
        actor, critic = _Predictor(width, family.size), _Predictor(width, len(_HORIZONS))

        def inputs(rows: Tensor) -> Tensor:
            return torch.cat([recording.features[rows], history[rows]], 1)

        def policy(rows: Tensor) -> Tensor:
            outputs = actor(inputs(rows))
            if log.actions.is_discrete:
                return outputs
            mean, log_std = outputs.chunk(2, -1)
            return torch.cat([mean, log_std.clamp_min(_LEAST_LOG_STD)], -1)

        def log_probability(rows: Tensor) -> Tensor:
            return family.log_prob(policy(rows), recording.actions[rows])

        def closeness(rows: Tensor) -> Tensor:
            return -(critic(inputs(rows)) - outcomes[rows]).square().mean(1)

        every = torch.arange(count)
        # Whole groups are held out, since neighbouring steps share their later rewards.
        checks = torch.cat(recording.groups[::_CHECK_EVERY])
        learning = every[~torch.isin(every, checks)] if len(checks) < count else every
        rounds = int(np.clip(count // _ROWS_A_ROUND, *_ROUNDS))
        maximise(actor, log_probability, learning, checks, rounds)
        maximise(critic, closeness, learning, checks, rounds // 2)
        policies = evaluate_in_parts(policy, every)
        baselines = evaluate_in_parts(lambda rows: critic(inputs(rows)), every)

    recording = Recording(
        recording.features, recording.actions, log.rewards, log.ended, policies, family
    )
    weights = torch.ones(count)
    if log.probabilities is not None:
        ratios = family.log_prob(policies, recording.actions) - log.probabilities.log()
        weights = (ratios - ratios.median()).exp()
    codes = log.actions.codes()
    expected = (
        codes - family.score(policies, recording.actions)
        if log.actions.is_discrete
        else (family.choose(policies))
    )
    randomness = (codes - expected).square().mean(0).sum() / codes.var(0).sum().clamp_min(1e-30)
    covariates = torch.cat([history, baselines, expected[:, :_REMEMBERED_ACTIONS]], 1)
    return LoggingPolicy(recording, weights, covariates, float(randomness))


class _Predictor(nn.Module):
    """A linear map plus a small network, both starting at zero."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = MLP(inputs, (), outputs, gain=0.0)
        self.network = MLP(inputs, (64, 32), outputs, gain=0.0)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.linear(inputs) + self.network(inputs)


def _history(log: Log, recording: Recording, rewards: Tensor) -> Tensor:
    """The step's place, and running means of what came before it in its episode."""
    steps = recording.steps[:, None]
    codes = log.actions.codes()[:, :_REMEMBERED_ACTIONS]
    earlier = torch.cat([codes - codes.mean(0), rewards[:, None].clamp(-5, 5)], 1).roll(1, 0)
    earlier *= steps > 0
    parts = [steps == 0, _standard(steps.float())]
    starts = torch.arange(len(steps)) - recording.steps
    for memory in _MEMORIES:
        means = lfilter([1 - memory], [1, -memory], earlier.numpy(), axis=0)
        means = torch.from_numpy(means).float()
        parts.append(means - means[starts] * memory**steps)  # forgets the episode before
    return torch.cat(parts, 1)


def _outcomes(recording: Recording, rewards: Tensor) -> Tensor:
    paid_before = nn.functional.pad(rewards.double().cumsum(0), (1, 0))
    rows = torch.arange(len(rewards))[:, None]
    stops = torch.minimum(rows + torch.tensor(_HORIZONS), recording.last_rows[:, None] + 1)
    return _standard((paid_before[stops] - paid_before[rows]).float())


def _standard(values: Tensor) -> Tensor:
    return ((values - values.mean(0)) / values.std(0)).nan_to_num(0, 0, 0)
