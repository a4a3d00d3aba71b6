"""YAML text as plain Python values, with the line of each key."""

import re
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError, RoundTripConstructor, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import ScalarNode

from hca_rllib.errors import UserError

MAX_VALUES = 100_000  # counted after aliases are expanded

# YAML 1.2 reads these as text, and an env would take the text "no" or "None" for true.
_WORDS: dict[str, Any] = {
    **dict.fromkeys(("yes", "Yes", "on", "On"), True),
    **dict.fromkeys(("no", "No", "off", "Off"), False),
    "None": None,
    "inf": float("inf"),
    "-inf": float("-inf"),
}
_WORD_OR_CODE = ("YES", "NO", "ON", "OFF")  # NO is also Norway, and ON is Ontario


class _Unquoted(str):
    pass


class _Constructor(RoundTripConstructor):
    """Keeps the positions of keys, and gives ordinary scalars."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if node in self.recursive_objects:  # the library would put None in its place
            raise RecursionError
        return super().construct_object(node, deep)

    def text(self, node: ScalarNode) -> str:
        return (_Unquoted if node.style is None else str)(
            SafeConstructor.construct_scalar(self, node)
        )

    def number(self, node: ScalarNode) -> float:
        value = SafeConstructor.construct_yaml_float(self, node)
        is_whole = node.style is None and re.fullmatch(r"[-+]?\d+[eE]\+?\d+", node.value)
        return int(value) if is_whole and abs(value) < 2**53 else value  # 1e6 is a million


for _tag, _construct in {
    "str": _Constructor.text,
    "timestamp": _Constructor.text,
    "value": _Constructor.text,
    "float": _Constructor.number,
    "int": SafeConstructor.construct_yaml_int,
    "bool": SafeConstructor.construct_yaml_bool,
    "set": SafeConstructor.construct_yaml_set,
    "python/tuple": lambda self, node: tuple(self.construct_sequence(node, deep=True)),
}.items():
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _construct)
_Constructor.add_constructor(None, SafeConstructor.construct_undefined)


class Reader:
    """Reads one file or one flag. `origins` then says where each dotted key was written."""

    def __init__(self, source: str, numbered: bool) -> None:
        self.origins: dict[str, str] = {}
        self._source = source
        self._numbered = numbered
        self._count = 0

    def read(self, text: str | bytes, path: str = "") -> Any:
        yaml = YAML()
        yaml.Constructor = _Constructor
        try:
            documents = [one for one in yaml.load_all(text) if one is not None]
            if len(documents) > 1:
                raise UserError(f"{self._source} has several parts between `---` lines. Keep one.")
            return self._plain(documents[0], path) if documents else None
        except MarkedYAMLError as error:
            mark = error.problem_mark
            raise UserError(f"{self._where(mark and mark.line)}: {_explain(error)}") from error
        except YAMLError as error:
            raise UserError(f"{self._source} is not plain text: save it as UTF-8.") from error
        except RecursionError as error:
            raise UserError(f"{self._source}: values are nested too deeply.") from error
        except UserError:
            raise
        except (ValueError, TypeError, LookupError, AssertionError) as error:  # as `!!int abc`
            raise UserError(f"{self._source}: not valid YAML: {error}.") from error

    def _where(self, line: int | None) -> str:
        return (
            self._source
            if line is None or not self._numbered
            else f"{self._source}, line {line + 1}"
        )

    def _plain(self, value: Any, path: str) -> Any:
        self._count += 1
        if self._count > MAX_VALUES:
            raise UserError(f"{self._source} expands to over {MAX_VALUES:,} values.")
        if isinstance(value, dict):
            positions, plain = value.lc.data or {}, {}  # type: ignore[attr-defined]
            for key, item in value.items():
                dotted = f"{path}.{key}" if path else str(key)
                if key in positions:  # one that came through `<<` has none
                    self.origins[dotted] = self._where(positions[key][0])
                if item is None and "_config" in path and _is_run_together(key):
                    where = self.origins.get(dotted, self._source)
                    raise UserError(f"{where}: write {key} as a key, a colon, a space and a value.")
                plain[_plain_key(key)] = self._plain(item, dotted)
            return plain
        if isinstance(value, list | tuple):
            items = [self._plain(item, path) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, set):
            return set(map(_plain_key, value))
        if not isinstance(value, _Unquoted):
            return value
        if value in _WORD_OR_CODE and "." in path:
            raise UserError(
                f"{self.origins.get(path, self._source)}: {value} in {path} may be a boolean or "
                f"text. Write {str(_WORDS[value.lower()]).lower()} or '{value}'."
            )
        return _WORDS.get(value, str(value))


def _is_run_together(key: Any) -> bool:
    """YAML reads {size:3} as the key "size:3" with no value."""
    return isinstance(key, _Unquoted) and re.search(".[:=].", key) is not None


def _plain_key(key: Any) -> Any:
    if isinstance(key, Mapping):
        raise TypeError("a mapping cannot be a key. Is a {{placeholder}} still unfilled?")
    if isinstance(key, tuple):
        return tuple(map(_plain_key, key))
    return str(key) if isinstance(key, str) else key


def _explain(error: Any) -> str:
    problem, mark = str(error.problem), error.problem_mark
    if isinstance(error, DuplicateKeyError):
        key = re.match('found duplicate key "(.*?)"', problem)
        return f"{key[1] if key else '<<'!r} is repeated. Keep one."
    hints = {
        "mapping values are not allowed": "If a value has a colon in it, put the value in quotes. "
        "Otherwise check the indentation, and that a plain space follows each key's colon: "
        "text pasted from a page may have no-break spaces.",
        r"'\\t'": "Indent with spaces, not tabs.",
        "cannot start any token|undefined alias|alphabetic": "Put the value in quotes.",
        "escape": "Put a path with backslashes in single quotes.",
        "could not find expected ':'": "The line before needs a colon and a space after its key.",
        "constructor for the tag": "Leave the tag out, and name Python objects as module:Name.",
        "expected ',' or|end of stream": "A bracket or a quote on or before it is not closed.",
        "block end": "Check the indentation.",
    }
    hint = next((hint for pattern, hint in hints.items() if re.search(pattern, problem)), "")
    return f"not valid YAML at column {mark.column + 1}: {problem}. {hint}".strip()
