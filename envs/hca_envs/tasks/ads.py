"""Bidding for ads, whose sales come days later with nothing to say which ad caused them."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from hca_envs.knobs import Length, Size
from hca_envs.task import Step

_CONVERSION_RATES = np.array([0.02, 0.05, 0.2, 0.35])  # of each audience
_WIN_CHANCES = np.array([0.0, 0.5, 1.0])  # of no bid, a low one and a high one
_SALE = 5.0
_PRICES = 0.2, 0.8
_SUCCESS_SHARE = 0.85
# Columns of a state. After them come the sales that are due in 0, 1, 2, ... steps.
_TIME, _AUDIENCE, _PRICE, _EXPECTED, _BEST, _DUE = range(6)


@dataclass(frozen=True)
class _AdsTask:
    length: int
    shortest_delay: int
    longest_delay: int
    organic: float

    @property
    def optimal_return(self) -> float:
        """The best policy bids high exactly where a sale's expected worth exceeds the price."""
        low, high = _PRICES
        worth = _SALE * _CONVERSION_RATES
        dearest = worth.clip(low, high)
        margins = (dearest - low) / (high - low) * (worth - (low + dearest) / 2)
        return self.length * float(margins.mean())

    def make_spaces(self) -> tuple[spaces.Box, spaces.Space]:
        size = len(_CONVERSION_RATES) + 2
        return spaces.Box(0.0, 1.0, (size,)), spaces.Discrete(len(_WIN_CHANCES))

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return _with_new_auctions(np.zeros((count, _DUE + self.longest_delay + 1)), rng)

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Step:
        if actions.min() < 0 or actions.max() >= len(_WIN_CHANCES):
            raise ValueError(f"Actions must be 0, 1 or 2: {actions}")
        states, count = states.copy(), len(states)
        price, rate = states[:, _PRICE], _CONVERSION_RATES[states[:, _AUDIENCE].astype(int)]
        wins = rng.random(count) < _WIN_CHANCES[actions]
        delays = rng.integers(self.shortest_delay, self.longest_delay + 1, count)
        states[np.arange(count), _DUE + delays] += _SALE * (wins & (rng.random(count) < rate))
        states[:, _EXPECTED] += _WIN_CHANCES[actions] * (_SALE * rate - price)
        states[:, _BEST] += np.maximum(_SALE * rate - price, 0)
        states[:, _TIME] += 1
        ended = states[:, _TIME] == self.length

        sales = np.where(ended, states[:, _DUE:].sum(1), states[:, _DUE])
        organic = _SALE * (rng.poisson(self.organic, count) - self.organic)
        rewards = sales + organic - wins * price
        states[:, _DUE:-1], states[:, -1] = states[:, _DUE + 1 :], 0
        successes = states[:, _EXPECTED] >= _SUCCESS_SHARE * states[:, _BEST]
        return Step(_with_new_auctions(states, rng), rewards, ended, successes)

    def observe(self, states: np.ndarray) -> np.ndarray:
        """The audience as flags, the price, and the share of the campaign that has passed."""
        audience = states[:, _AUDIENCE, None] == np.arange(len(_CONVERSION_RATES))
        parts = [audience, states[:, _PRICE, None], states[:, _TIME, None] / self.length]
        return np.concatenate(parts, 1, dtype=np.float32)


def _with_new_auctions(states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    states[:, _AUDIENCE] = rng.integers(len(_CONVERSION_RATES), size=len(states))
    states[:, _PRICE] = rng.uniform(*_PRICES, len(states))
    return states


def ads(
    length: Length = 168,
    shortest_delay: Length = 12,
    longest_delay: Length = 60,
    organic: Size = 0.1,
) -> _AdsTask:
    """Pay for an ad now; a sale may follow days later, among sales that no ad caused."""
    if shortest_delay > longest_delay:
        raise ValueError(
            f"hca/Ads-v0: shortest_delay must be at most longest_delay ({longest_delay}), "
            f"not {shortest_delay}."
        )
    return _AdsTask(length, shortest_delay, longest_delay, organic)
