"""An env's spaces as JSON, so that a trained policy opens where its env is not installed."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hca_rllib.sampling.spaces import Spaces


def spaces_to_json(both: Spaces) -> dict[str, Any]:
    record = {"observation": _record(both.observation_space), "action": _record(both.action_space)}
    # An option is written only where it makes a difference, so equal codings have equal records.
    options = {"separate_mask": both.separate_mask, "adapt": both.is_adapted}
    return record | {name: True for name, is_set in options.items() if is_set}


def spaces_from_json(record: dict[str, Any]) -> Spaces:
    return Spaces(
        _space(record["observation"]),
        _space(record["action"]),
        record.get("separate_mask", False),
        record.get("adapt", False),
    )


def _record(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):  # Pairs keep the order of the keys, and their type.
        return {"type": "Dict", "parts": [[key, _record(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [_record(part) for part in space]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.MultiDiscrete):
        choices = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", "dtype": str(space.dtype), **choices}
    if not isinstance(space, spaces.Box):
        return {"type": "Text"}
    bounds = {"low": _bound(space.low), "high": _bound(space.high)}
    return {"type": "Box", "dtype": str(space.dtype), "shape": space.shape, **bounds}


def _bound(values: np.ndarray) -> list[Any]:
    """One value where all are equal. JSON has no infinity, so that is text."""
    flat = values.ravel()
    flat = flat[:1] if (flat == flat[:1]).all() else flat
    return [str(value) if abs(value) == np.inf else value for value in flat.tolist()]


def _space(record: dict[str, Any]) -> Space[Any]:
    match record["type"]:
        case "Dict":
            return spaces.Dict([(key, _space(part)) for key, part in record["parts"]])
        case "Tuple":
            return spaces.Tuple(map(_space, record["parts"]))
        case "Text":
            return spaces.Text(1)
        case "Discrete":
            return spaces.Discrete(record["n"], start=record["start"])
        case "MultiBinary":
            return spaces.MultiBinary(record["n"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(record["nvec"], record["dtype"], start=record["start"])
    dtype, shape = record["dtype"], record["shape"]
    low, high = (np.resize(np.array(record[end], dtype), shape) for end in ("low", "high"))
    return spaces.Box(low, high, dtype=dtype)
