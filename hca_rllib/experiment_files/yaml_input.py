"""Settings from a file and from flags, joined, with the place where each was written."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.yaml_values import Reader
from hca_rllib.experiments.lossless import from_json

MAX_FILE_BYTES = 256_000

# The keys of these sections are whole settings, dots included.
_KEYED_BY_SETTING = ("grid", "search")


@dataclass
class Document:
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # by dotted key: file and line, or flag

    def override(self, key: str, value: Any, origin: str) -> None:
        self.values = merged(self.values, {key: value})
        kept = {k: v for k, v in self.origins.items() if k != key}
        self.origins = kept | {key: origin}


class _Edits(list[tuple[str, Any]]):
    """The flags for one setting, which can be applied only once its present value is known."""


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise UserError(
            f"{path} is over {MAX_FILE_BYTES:,} bytes, the most for an experiment file. "
            "Put large data in a file that the env reads."
        )
    reader = Reader(str(path), numbered=True)
    values = reader.read(data)
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold `key: value` lines, such as `env: CartPole-v1`.")
    return Document(
        merged({}, from_json(values) if path.suffix == ".json" else values), reader.origins
    )


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """`--set` flags by the name of the setting that they change, to be given to `merged`."""
    changes: dict[str, Any] = {}
    for key, value in map(read_assignment, assignments):
        changes.setdefault(key.partition(".")[0], _Edits()).append((key, value))
    return changes


def read_assignment(assignment: str) -> tuple[str, Any]:
    """The key and the value of one `--set key=value`."""
    key, equals, text = (part.strip() for part in assignment.partition("="))
    origin = f"--set {assignment}"
    if not key or not equals:
        raise UserError(f"{origin}: write key=value, as in --set lr=3e-4.")
    # In a file these would be a comment or markup, and the value would silently be lost.
    if text.startswith(("#", "&", "|", ">", "---")) or re.match(r"[^\[{'\"].*\s#", text):
        return key, text
    return key, Reader(origin, numbered=False).read(text, key)


def merged(base: Mapping[str, Any], changes: Mapping[Any, Any]) -> dict[str, Any]:
    """`base` with `changes` applied. Neither is altered.

    A dotted key reaches inside a setting. A setting that is a mapping, such as `env_config`, keeps
    the entries that are not named. An entry's value is data, and is replaced whole.
    """
    result = dict(base)
    for name, change in changes.items():
        for dotted, value in change if isinstance(change, _Edits) else [(name, change)]:
            key, _, rest = dotted.partition(".") if isinstance(dotted, str) else (dotted, "", "")
            held = result.get(key)
            if rest and key in _KEYED_BY_SETTING:
                value, rest = {rest: value}, ""
            if rest:
                value = _replaced(held, rest, value)
            elif isinstance(value, dict) and isinstance(held, dict) and key != "reward_delay":
                value = held | value
            result[key] = value
    return result


def _replaced(data: Any, path: str, value: Any) -> Any:
    """A copy of `data` with `value` at a dotted path. Keys that exist may have dots in them."""
    if not path:
        return value
    data = data.copy() if isinstance(data, dict | list) else {}
    held = list(data) if isinstance(data, dict) else range(len(data))
    if fitting := [key for key in held if f"{path}.".startswith(f"{key}.")]:
        key = max(fitting, key=lambda key: len(str(key)))
        data[key] = _replaced(data[key], path[len(str(key)) + 1 :], value)
    elif isinstance(data, list):
        raise UserError(f"{path!r} is not a position in the list {data}. The first is 0.")
    else:
        parts = re.fullmatch(r"""(?:(["'])(.*?)\1|(-?[1-9]\d*|0)|([^.]*))(?:\.(.*))?""", path, re.S)
        assert parts
        _, quoted, number, word, rest = parts.groups()
        key = int(number) if number else quoted or word
        data[key] = _replaced(data.get(key), rest or "", value)
    return data


def flattened(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys, for display."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
