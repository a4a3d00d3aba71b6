"""Turns the policy's samples into actions that an env accepts.

A sample lists the choices of all discrete parts, then the numbers of all Box parts.
"""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hca_rllib.errors import UserError
from hca_rllib.networks.spec import ActionKind
from hca_rllib.sampling.nesting import NUMERIC_SPACES, Path, choice_sizes, nest, path_name, walk

LARGEST_ACTION_SET = 100_000
# Bounds this far apart, or this far out on both sides of 0, say little about the useful actions.
_WIDE_RANGE, _WIDE_BOTH_SIDES = 1000, 100
_LARGEST_GAIN = 2.0  # a unit of the policy multiplies a large action by at most e²
_LARGEST_MEANT_HALF_RANGE = 10.0  # in asinh units; wider bounds stand in for "none"
_LARGEST_INTEGER, _LARGEST_FLOAT = 2.0**53, 1e30


class Choices:
    """A discrete part. The policy counts each choice from 0."""

    def __init__(self, path: Path, space: Any, first: int) -> None:
        self.path, self.space, self.sizes = path, space, choice_sizes(space).tolist()
        self.columns = slice(first, first + len(self.sizes))
        self.start = np.ravel(getattr(space, "start", 0)).astype(np.int64)

    def decode(self, samples: np.ndarray) -> np.ndarray:
        return samples.astype(np.int64, copy=False) + self.start


class Numbers:
    """A Box part. The policy's [-1, 1] spans ordinary bounds, and integers are rounded.

    Wide or missing bounds get action = sinh(centre + gain * sample): linear near zero and
    logarithmic far from it, so that both 0.1 and a million are within the policy's reach.
    """

    def __init__(self, path: Path, space: Any, first: int, adapt: bool) -> None:
        self.path, self.space = path, space
        self.columns = slice(first, first + space.low.size)
        self.rounds = space.dtype.kind != "f"
        limit = _LARGEST_INTEGER if self.rounds else _LARGEST_FLOAT
        limit = limit if self.rounds else min(limit, float(np.finfo(space.dtype).max))
        low, high = (bound.ravel().astype(np.float64) for bound in (space.low, space.high))
        two_sided = np.minimum(-low, high) >= _WIDE_BOTH_SIDES
        self.is_wide = (adapt & ((high / 2 - low / 2 > _WIDE_RANGE / 2) | two_sided)) | ~(
            np.isfinite(low) & np.isfinite(high)
        )
        self.has_wide = bool(self.is_wide.any())
        self.low = np.where(self.is_wide, np.minimum(low.clip(-limit), high), low)
        self.high = np.where(self.is_wide, np.maximum(high.clip(max=limit), low), high)
        margin = 0.5 * self.rounds  # the end values get as wide a share as the others
        self.inner_low, self.inner_high = (
            np.where(self.is_wide, np.arcsinh(bound), bound)
            for bound in (self.low - margin, self.high + margin)
        )
        half = self.inner_high / 2 - self.inner_low / 2
        near_zero = np.minimum(np.maximum(0, self.inner_low + 1), self.inner_high - 1)
        is_open = self.is_wide & (half > _LARGEST_MEANT_HALF_RANGE)
        self.centre = np.where(is_open, near_zero, self.inner_low + half)
        self.gain = np.where(self.is_wide, half.clip(max=_LARGEST_GAIN), half)

    def decode(self, samples: np.ndarray) -> np.ndarray:
        values = self.centre + self.gain * samples
        if self.has_wide:
            np.sinh(values.clip(self.inner_low, self.inner_high), out=values, where=self.is_wide)
        if self.rounds:
            values = values.round()
        return np.minimum(np.maximum(values, self.low), self.high)


class ActionCoding:
    def __init__(self, space: Space[Any], adapt: bool = True) -> None:
        self.space = space
        self.choices: list[Choices] = []
        self.numbers: list[Numbers] = []
        leaves, columns = list(walk(space)), 0
        for path, part in leaves:
            if not isinstance(part, NUMERIC_SPACES):
                raise UserError(
                    f"The {path_name('action', path)} is a {type(part).__name__}, which is not "
                    "supported. Use Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict."
                )
            if not _is_numbers(part):
                self.choices.append(Choices(path, part, columns))
                columns = self.choices[-1].columns.stop
        self.choice_count = columns
        for path, part in leaves:
            if _is_numbers(part):
                self.numbers.append(Numbers(path, part, columns, adapt))
                columns = self.numbers[-1].columns.stop
        self.parts: list[Choices | Numbers] = [*self.choices, *self.numbers]
        self.choice_sizes = tuple(size for part in self.choices for size in part.sizes)
        continuous = columns - self.choice_count
        self.sizes = (*self.choice_sizes, continuous) if continuous else self.choice_sizes
        if not 0 < sum(self.sizes) <= LARGEST_ACTION_SET:
            raise UserError(
                f"The env has {sum(self.sizes):,} actions. The limit is {LARGEST_ACTION_SET:,}."
            )
        self.kind: ActionKind = (
            "discrete" if isinstance(space, spaces.Discrete) else "multi_discrete"
        )
        if continuous:
            self.kind = "mixed" if self.choices else "box"
        self._is_as_sampled = space == spaces.Discrete(self.sizes[0]) and space.dtype == np.int64
        self._is_nested = isinstance(space, spaces.Dict | spaces.Tuple)

    def batch(self, samples: np.ndarray) -> Any:
        """The actions as a vector env takes them."""
        if self._is_as_sampled:
            return samples.reshape(-1).astype(np.int64)
        if self._is_nested:
            return nest(self.space, self._leaves(samples))
        return _shaped(self.parts[0], samples.reshape(len(samples), -1))

    def each(self, samples: np.ndarray) -> list[Any]:
        """One action for each row, of the types that the space's own `sample` gives."""
        if not self._is_nested:
            return _rows(self.space, self.batch(samples))
        leaves = self._leaves(samples)
        rows = zip(*(_rows(part.space, leaves[part.path]) for part in self.parts), strict=True)
        return [nest(self.space, dict(zip(leaves, row, strict=True))) for row in rows]

    def limits(self) -> list[list[float]]:
        """The lowest and the highest samples of the Box parts that are not clipped."""
        reach = [
            (np.stack([part.inner_low, part.inner_high]) - part.centre) / part.gain.clip(1e-30)
            for part in self.numbers
        ]
        return np.concatenate(reach, 1).tolist()

    def are_symmetric(self) -> list[bool]:
        """For each number of the Box parts, whether its bounds mirror each other around 0."""
        return np.concatenate([part.low == -part.high for part in self.numbers]).tolist()

    def random_sample(self, mask: np.ndarray | None, generator: np.random.Generator) -> np.ndarray:
        """[1, columns], about as an untrained policy would draw it."""
        weights = (1 + generator.random(sum(self.choice_sizes))) * (1 if mask is None else mask)
        options = np.split(weights, np.cumsum(self.choice_sizes))[:-1]
        numbers = generator.uniform(-1, 1, sum(self.sizes) - sum(self.choice_sizes))
        return np.array([[*(part.argmax() for part in options), *numbers]])

    def _leaves(self, samples: np.ndarray) -> dict[Path, np.ndarray]:
        return {part.path: _shaped(part, samples[:, part.columns]) for part in self.parts}


def _is_numbers(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and space.dtype != bool


def _shaped(part: Choices | Numbers, samples: np.ndarray) -> np.ndarray:
    space = part.space
    return part.decode(samples).astype(space.dtype, copy=False).reshape(len(samples), *space.shape)


def _rows(space: Space[Any], batch: np.ndarray) -> list[Any]:
    if batch.ndim == 1 and isinstance(space, spaces.Box):
        return [np.asarray(number) for number in batch]
    return list(batch)
