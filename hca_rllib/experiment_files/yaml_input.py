"""YAML from a file or a flag, as plain JSON values that remember where they were written."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from hca_rllib.errors import UserError

MAX_FILE_BYTES = 256_000
MAX_VALUES = 100_000  # counted after aliases are expanded

# YAML 1.2 reads these as text, and an env would take the text "no" for true.
_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
# The keys of these sections are whole settings, dots included.
_KEYED_BY_SETTING = ("grid", "search", "variants")


@dataclass
class Document:
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # by dotted key: file and line, or flag

    def set(self, key: str, value: Any, origin: str) -> None:
        self.values = merged(self.values, {key: value})
        self.origins = {k: v for k, v in self.origins.items() if k != key} | {key: origin}

    def set_from_flag(self, assignment: str) -> None:
        """Apply one `--set key=value`."""
        key, equals, text = (part.strip() for part in assignment.partition("="))
        origin = f"--set {assignment}"
        if not key or not equals:
            raise UserError(f"{origin}: write key=value, as in --set lr=3e-4.")
        self.set(key, _Reader(origin, numbered=False).read(text), origin)


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise UserError(
            f"{path} is over {MAX_FILE_BYTES:,} bytes, the most for an experiment file."
        )
    reader = _Reader(str(path), numbered=True)
    values = reader.read(data)
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold `key: value` lines, such as `env: CartPole-v1`.")
    return Document(merged({}, values), reader.origins)


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """`["env_config.length=50"]` gives `{"env_config": {"length": 50}}`."""
    document = Document()
    for assignment in assignments:
        document.set_from_flag(assignment)
    return document.values


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` applied. A dotted key reaches inside a mapping, and mappings merge."""
    result = dict(base)
    for dotted, value in changes.items():
        key, _, rest = dotted.partition(".")
        value = {rest: value} if rest else value
        if isinstance(value, dict):
            inner = result[key] if isinstance(result.get(key), dict) else {}
            value = inner | value if key in _KEYED_BY_SETTING else merged(inner, value)
        result[key] = value
    return result


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


class _Reader:
    def __init__(self, source: str, numbered: bool) -> None:
        self.origins: dict[str, str] = {}
        self._source = source
        self._numbered = numbered
        self._yaml = YAML(typ="safe", pure=True)
        self._count = 0

    def read(self, text: str | bytes) -> Any:
        try:
            root = self._yaml.compose(text)
            return None if root is None else self._value(root, "")
        except YAMLError as error:
            if not isinstance(error, MarkedYAMLError):
                raise UserError(f"{self._source} is not plain text: save it as UTF-8.") from error
            where, problem = self._where(error.problem_mark), error.problem
            # The two causes that cannot be seen in an editor.
            hint = "Check for tabs and no-break spaces: YAML takes plain spaces only."
            raise UserError(f"{where}: not valid YAML: {problem}. {hint}") from error
        except RecursionError as error:
            raise UserError(f"{self._source}: values are nested too deeply.") from error

    def _where(self, mark: Any) -> str:
        return f"{self._source}, line {mark.line + 1}" if mark and self._numbered else self._source

    def _value(self, node: Node, path: str) -> Any:
        self._count += 1
        if self._count > MAX_VALUES:
            raise UserError(f"{self._source} expands to over {MAX_VALUES:,} values.")
        if isinstance(node, ScalarNode):
            return self._scalar(node, path)
        if not str(node.tag).endswith((":map", ":seq")):
            raise UserError(f"{self._where(node.start_mark)}: not valid YAML: unknown tag.")
        if isinstance(node, MappingNode):
            return self._mapping(node, path)
        return [self._value(item, path) for item in node.value]

    def _mapping(self, node: MappingNode, path: str) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        values: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, where = key_node.value, self._where(key_node.start_mark)
            if not isinstance(key, str):
                raise UserError(f"{where}: a key must be a plain name.")
            if key == "<<" and isinstance(value_node, MappingNode):
                inherited |= self._value(value_node, path)
                continue
            dotted = f"{path}.{key}" if path else key
            if key in values:
                raise UserError(f"{where}: {key!r} is repeated ({self.origins[dotted]}). Keep one.")
            self.origins[dotted] = where
            values[key] = self._value(value_node, dotted)
        return inherited | values

    def _scalar(self, node: ScalarNode, path: str) -> Any:
        if node.style is None and node.value.lower() in _BOOLEANS:
            return _BOOLEANS[node.value.lower()]
        try:
            value = self._yaml.constructor.construct_object(node)
        except ValueError:  # shaped like a date or a number, without being one
            return node.value
        if isinstance(value, float):
            if not math.isfinite(value):
                raise UserError(f"{self._where(node.start_mark)}: {path or 'it'} must be finite.")
            # 1e6 is how people write a million.
            return int(value) if "e" in node.value.lower() and value.is_integer() else value
        return value if isinstance(value, str | int | None) else node.value
