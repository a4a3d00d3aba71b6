"""Users' data as standard JSON and back, with nothing changed on the way.

Plain data is stored as it is. Anything else becomes a mapping with one tagged key, such as
`{"$float": "inf"}`, or `{"$keys": {"0": "low"}}` for a mapping whose keys are not all text.
"""

import hashlib
import json
import math
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from hca_rllib.errors import UserError

MAX_ARRAY_VALUES = 1_000_000


@dataclass(frozen=True)
class Unsaved:
    """Stands for an object that was passed in from Python, and that JSON cannot hold."""

    description: str

    def __repr__(self) -> str:
        return f"<{self.description}>"


_READERS: dict[str, Callable[[Any], Any]] = {
    "$keys": lambda body: {from_json(json.loads(k)): from_json(v) for k, v in body.items()},
    "$float": float,
    "$tuple": lambda body: tuple(from_json(body)),
    "$set": lambda body: set(from_json(body)),
    "$bytes": bytes.fromhex,
    "$path": Path,
    "$date": date.fromisoformat,
    "$datetime": datetime.fromisoformat,
    "$array": lambda body: np.array(from_json(body[2]), body[0]).reshape(body[1]),
    "$object": Unsaved,
}


def to_json(value: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    # By exact type: an enum's member may be an int or a str too, and is more than that.
    if value is None or type(value) in (bool, int, float, str):
        return value
    match value:
        case Mapping() if all(type(key) is str and key not in _READERS for key in value):
            return {key: to_json(item) for key, item in value.items()}
        case Mapping():
            return {"$keys": {as_text(key): to_json(item) for key, item in value.items()}}
        case list():
            return [to_json(item) for item in value]
        case tuple() if type(value) is tuple:
            return {"$tuple": to_json(list(value))}
        case set():
            return {"$set": to_json(sorted(value, key=as_text))}
        case bytes():
            return {"$bytes": value.hex()}
        case Path():
            return {"$path": str(value)}
        case date() if type(value) in (date, datetime):
            return {f"${type(value).__name__}": value.isoformat()}
        case np.ndarray() if value.dtype.kind in "biufU" and value.size <= MAX_ARRAY_VALUES:
            return {"$array": [value.dtype.str, list(value.shape), to_json(value.ravel().tolist())]}
    return {"$object": _describe(value)}


def from_json(data: Any) -> Any:
    if isinstance(data, list):
        return [from_json(item) for item in data]
    if not isinstance(data, dict):
        return data
    if len(data) == 1 and (tag := next(iter(data))) in _READERS:
        return _READERS[tag](data[tag])
    return {key: from_json(item) for key, item in data.items()}


def as_text(value: Any) -> str:
    """The same text for the same data, whatever the order of its keys. NaN equals NaN."""
    return json.dumps(to_json(value), sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def require_saved(value: Any, name: str = "env_config") -> None:
    """Refuses data from a run folder in which something could not be stored."""
    if isinstance(value, Unsaved):
        raise UserError(
            f"{name} was a Python object, {value}, and a run folder cannot hold that. Pass the "
            "object again from Python, or let the env load it from a file that env_config names."
        )
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            require_saved(item, f"{name}.{key}")


def _describe(value: Any) -> str:
    """A name, and a digest of the contents so that a resume notices other data."""
    if isinstance(value, Unsaved):
        return value.description
    if hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', '')}:{value.__qualname__}"
    name, digest = f"{type(value).__module__}:{type(value).__qualname__}", hashlib.sha256()
    pickler = pickle.Pickler(SimpleNamespace(write=digest.update), protocol=4)
    pickler.fast = True  # equal contents then give equal bytes, whatever objects they share
    with suppress(Exception):  # a lock or an open file has no contents to compare
        pickler.dump(value)
        return f"{name} {digest.hexdigest()[:12]}"
    return name
