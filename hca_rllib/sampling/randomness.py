"""Gives an env's own code seeded global generators and an ordinary torch mode."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from gymnasium.utils import seeding


def _swap_numpy(state: Any) -> Any:
    outer = np.random.get_bit_generator()
    np.random.set_bit_generator(state)
    return outer


def _swap_python(state: Any) -> Any:
    outer = random.getstate()
    random.setstate(state)
    return outer


def _swap_torch(state: bytes) -> bytes:
    torch = sys.modules["torch"]
    outer = torch.get_rng_state().numpy().tobytes()
    torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    return bytes(outer)


_Swap = Callable[[Any], Any]


class GlobalGenerators:
    """Inside `with`, np.random, random and torch draw from streams of this object's own."""

    def __init__(self, *seed: int) -> None:
        sequence = np.random.SeedSequence(seed)
        first, second = sequence.generate_state(2).tolist()
        self._states: dict[_Swap, Any] = {
            _swap_numpy: np.random.MT19937(sequence),
            _swap_python: random.Random(first).getstate(),
        }
        if torch := sys.modules.get("torch"):
            state = torch.Generator().manual_seed(second).get_state()
            self._states[_swap_torch] = state.numpy().tobytes()
        self._at_first = self._positions()

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()

    def keep_only_used(self) -> bool:
        """Stops swapping the generators that nothing has drawn from. True if any are left."""
        now = self._positions()
        self._states = {
            swap: state for swap, state in self._states.items() if now[swap] != self._at_first[swap]
        }
        return bool(self._states)

    def _swap(self) -> None:
        for swap, state in self._states.items():
            self._states[swap] = swap(state)

    def _positions(self) -> dict[_Swap, Any]:
        state = self._states[_swap_numpy].state["state"]
        return self._states | {_swap_numpy: (state["pos"], state["key"].tobytes())}


@contextmanager
def ordinary_torch_mode() -> Iterator[None]:
    """An env may train a model of its own, whatever mode its caller is in."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
        yield


@contextmanager
def seeded_constructors(*seed: int) -> Iterator[None]:
    """`self.np_random` and `space.sample()` have no seed before `reset`, and get one here."""
    original, seeds = seeding.np_random, np.random.default_rng(seed)

    def seeded(seed: int | None = None) -> tuple[np.random.Generator, int]:
        return original(int(seeds.integers(2**31)) if seed is None else seed)

    seeding.np_random = seeded
    try:
        yield
    finally:
        seeding.np_random = original
