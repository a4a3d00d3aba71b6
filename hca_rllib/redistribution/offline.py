"""Fits the reward model to a finished log."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hca_rllib.redistribution.ledger import Ledger
from hca_rllib.redistribution.model import RewardModel
from hca_rllib.redistribution.pictures import PictureReader
from hca_rllib.redistribution.replay import Replay
from hca_rllib.redistribution.schedule import Schedule
from hca_rllib.redistribution.search import Candidate, ScheduleSearch, most_steps_searched
from hca_rllib.redistribution.steps import Steps

LATE_EVIDENCE = 4.0
_USUAL_INFLATION = 1.5  # late payments that are spread out cause some themselves
_STEPS_AT_ONCE = 8192
_NETWORK_STEPS = 2_400_000  # the network trains on at most this many, counting repeats
_MOST_REPLAYS = 24


@dataclass(frozen=True)
class FittedRewards:
    """`gain` is the log of the Bayes factor for late rewards. Up to LATE_EVIDENCE it is none."""

    model: RewardModel
    gain: float
    _log: Steps

    @property
    def schedule(self) -> Schedule:
        return self.model.schedule

    @torch.no_grad()
    def amounts(self, features: Tensor, actions: Tensor) -> Tensor:
        """[M, 2], what each of any steps is paid at once, and what it earns beside that."""
        pieces = zip(features.split(_STEPS_AT_ONCE), actions.split(_STEPS_AT_ONCE), strict=True)
        return torch.cat([self.model.amounts_of(_as_steps(*piece))[0] for piece in pieces])

    def paid(self, earned: Tensor) -> Tensor:
        """[M, D], the payments that the schedule makes of earnings [M, D] on the log's steps."""
        return Ledger(self.schedule).post(earned[None].double(), self._log).paid[0].to(earned)


@torch.no_grad()
def fit_log(
    features: Tensor,
    actions: Tensor,
    rewards: Tensor,
    ended: Tensor,
    seed: int = 0,
    guess: Schedule | None = None,
) -> FittedRewards:
    """Episodes lie end to end in `features` [M, F], `actions` [M, A], `rewards` and `ended` [M].

    `actions` are floats, such as one-hot codes. `guess` is one more schedule to try.
    """
    log = _as_log(features, actions, rewards, ended)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model, search = _search(log, guess)
        model.adopt(search.best())
        model.restart_sums()
        replay, replays = Replay(), min(_NETWORK_STEPS / len(rewards), _MOST_REPLAYS)
        span = min(_STEPS_AT_ONCE, max(len(rewards) // 32, 256))
        for start in range(0, len(rewards), span):
            steps = log.times(slice(start, start + span))
            model.learn(model.read(steps), steps, start + span, refits=start >= search.length)
            replay.add(steps)
            model.train_network(replay, steps, replays * steps.rewards.numel())
        model.refit()
    return FittedRewards(model, search.gain(search.best()), log)


@torch.no_grad()
def find_schedule(features: Tensor, rewards: Tensor, ended: Tensor) -> Schedule | None:
    """When the rewards that follow from the observation alone are paid, if some come late."""
    log = _as_log(features, features.new_zeros(len(features), 1), rewards, ended)
    search = _search(log, None)[1]
    best = search.best()
    return best.ledger.schedule if search.gain(best) > LATE_EVIDENCE else None


class _LogSearch(ScheduleSearch):
    """Allows for rewards that drift, with the seasons for example.

    A wide band of any features can follow a drift, which the usual evidence takes for proof.
    """

    @property
    def length(self) -> int:
        return self._steps.rewards.numel()

    def gain(self, candidate: Candidate) -> float:
        bands = candidate.ledger.schedule.bands
        width = max((band.last + 1 - band.first for band in bands), default=1)
        residuals = self._residuals[0] - self._residuals.mean()
        sums = residuals[: self.length // width * width].view(-1, width).sum(1)
        # How many times larger sums over that width vary than independent rewards' would.
        inflation = (sums.square().mean() / (width * residuals.square().mean())).nan_to_num(1)
        return (
            candidate.gain - max(float(inflation) - _USUAL_INFLATION, 0) * self._features.shape[-1]
        )

    def best(self) -> Candidate:
        return max(self._tried.values(), key=self.gain)


def _search(log: Steps, guess: Schedule | None) -> tuple[RewardModel, _LogSearch]:
    sizes = log.features.shape[-1], log.actions.shape[-1]
    model = RewardModel(*sizes, PictureReader(()), forgets=False)
    model.to(log.rewards.device).features.update_scale(log)
    sample = log.times(slice(most_steps_searched(model.features.size)))
    search = _LogSearch(sample, model.features(sample), model.features.group_sizes)
    search.run(guess)
    return model, search


def _as_log(features: Tensor, actions: Tensor, rewards: Tensor, ended: Tensor) -> Steps:
    times = torch.arange(len(ended), device=ended.device)
    ages = times - (times * ended.roll(1)).cummax(0).values
    steps = _as_steps(features, actions)
    return replace(steps, rewards=rewards[None], ended=ended[None], ages=ages[None])


def _as_steps(features: Tensor, actions: Tensor) -> Steps:
    """A log's next observation is left out, so that `earned` depends on the step's own row."""
    zeros, nothing = features.new_zeros(1, len(features)), features[None, :, :0]
    return Steps(
        features=features[None],
        next_features=features[None],
        actions=actions[None],
        changes=nothing,
        pictures=nothing,
        changed=nothing,
        rewards=zeros,
        terminated=zeros.bool(),
        ended=zeros.bool(),
        ages=zeros.long(),
        corrections=zeros,
    )
