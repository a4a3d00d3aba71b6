"""The env boundary: what we take from a group of envs that step together."""

import logging
import math
import reprlib
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hca_rllib.errors import UserError
from hca_rllib.sampling.randomness import GlobalGenerators, ordinary_torch_mode
from hca_rllib.sampling.spaces import BadOutput, Packed, Spaces, as_array

log = logging.getLogger(__name__)

MOST_FAULTS_IN_A_ROW = 5
LONG_EPISODE = 1000  # a fault after so many good steps is not a frequent one
MOST_INFO_NUMBERS = 64


@dataclass(slots=True)
class Ending:
    """The end of an episode. `final` is its last observation, packed without a batch axis."""

    row: int
    terminated: bool
    truncated: bool
    final: Packed
    info: dict[str, float | bool] = field(default_factory=dict)
    fault: str | None = None  # the episode was lost, and this says why
    is_reset_step: bool = False  # no episode: a vector env spent this step on resetting
    is_partial: bool = False  # some of its steps were skipped, so its return is unknown
    time: int = -1  # the step within a rollout; -1 is before its first


class EnvGroup(ABC):
    """Rows that reset within the step that ends an episode. `obs` holds their observations."""

    has_reset_steps = False
    stacks_frames = False  # "image0" drops its first frame and gains a last one at every step

    def __init__(self, name: str, spaces: Spaces, rows: range) -> None:
        self.name, self.spaces, self.rows = name, spaces, rows
        self.obs = spaces.empty(len(rows))
        self._generators = GlobalGenerators(0)

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Row i of the whole gets `seed + i`, however the rows are grouped."""

    @abstractmethod
    def send(self, actions: np.ndarray) -> None:
        """Starts a step with the policy's samples."""

    @abstractmethod
    def receive(self) -> tuple[Any, list[Ending]]:
        """Finishes the step, and gives its rewards and endings. Rows count within this group."""

    @abstractmethod
    def close(self) -> None: ...

    @contextmanager
    def playing(self) -> Iterator[None]:
        """Surrounds a run of steps, so that they cost no more than the env does."""
        with self._generators, ordinary_torch_mode():
            yield

    def _refusal(self, problem: BadOutput, row: int, age: int) -> UserError:
        return UserError(
            f"{self.name} gave {problem.what} at step {age} of an episode, in copy "
            f"{self.rows[row]} of the env.{problem.due} Nothing from this batch was trained on."
        )

    def _final(self, row: int) -> Packed:
        return {key: part[row].copy() for key, part in self.obs.items()}


class FaultStreak:
    """Ends the run when one env fails again and again."""

    def __init__(self, name: str) -> None:
        self.name, self.length = name, 0

    def add(self, fault: str, age: int = 0) -> None:
        self.length = self.length + 1 if age < LONG_EPISODE else 1
        if self.length >= MOST_FAULTS_IN_A_ROW:
            raise UserError(f"{self.name} failed in {self.length} episodes in a row. {fault}")


def describe_fault(error: Exception, copy: str, age: int) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno}), "
        f"in {copy} at step {age} of an episode"
    )


def close_quietly(env: Any) -> None:
    """An env that has failed may fail to close as well."""
    try:
        env.close()
    except Exception as error:
        log.debug("The env did not close: %r", error)


def read_scalar(value: Any, name: str) -> float:
    array = as_array(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        shape = f" of shape {array.shape}" if array.ndim else ""
        raise BadOutput(f"the {name} {reprlib.repr(value)}{shape}", "One number was due.")
    return float(array.item())


def info_numbers(info: Mapping[Any, Any], prefix: str = "") -> dict[str, float | bool]:
    """The finite numbers and flags in `info`. Those of nested dicts are named `outer/inner`."""
    numbers: dict[str, float | bool] = {}
    for key, value in info.items():
        if hasattr(value, "item") and math.prod(getattr(value, "shape", [0])) == 1:
            value = value.item()
        if isinstance(value, dict) and not prefix:
            numbers |= info_numbers(value, f"{key}/")
        elif isinstance(value, int | float) and abs(value) < math.inf:
            if key == "is_success":
                numbers[f"{prefix}{key}"] = bool(value)
            elif len(numbers) < MOST_INFO_NUMBERS:
                numbers[f"{prefix}{key}"] = value
    return numbers
