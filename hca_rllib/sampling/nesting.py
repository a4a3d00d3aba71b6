"""Takes Dict and Tuple spaces apart into their leaves, and puts values back together."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

Path = tuple[Any, ...]
NUMERIC_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def walk(space: Space[Any], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from walk(part, (*path, key))
    else:
        yield path, space


def nest(space: Space[Any], leaves: Mapping[Path, Any], path: Path = ()) -> Any:
    """The inverse of `walk`. A missing leaf is left out of a dict, and is None in a tuple."""
    if isinstance(space, spaces.Dict):
        parts = {key: nest(part, leaves, (*path, key)) for key, part in space.items()}
        return {key: part for key, part in parts.items() if part is not None}
    if isinstance(space, spaces.Tuple):
        return tuple(nest(part, leaves, (*path, index)) for index, part in enumerate(space))
    return leaves.get(path)


def path_name(root: str, path: Path) -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def choice_sizes(space: Any) -> np.ndarray:
    """The options of each choice in a Discrete, MultiDiscrete, MultiBinary or Box of bools."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return np.ravel(sizes).astype(np.int64)
    return np.full(spaces.flatdim(space), 2)
