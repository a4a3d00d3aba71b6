"""What a person may have meant by a value that its setting does not take as written."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

_MULTIPLES = {"k": 10**3, "m": 10**6, "b": 10**9}
_RANGE_ENDS = (("min", "max"), ("low", "high"), ("from", "to"))


def readings(value: Any) -> Iterator[Any]:
    """Each other reading. The setting's type picks among them, and two that fit are refused."""
    if isinstance(value, str):
        yield from _readings_of_text(value.strip().lower())
    elif isinstance(value, dict):
        yield {_cleaned(key): _cleaned(item) for key, item in value.items()}
        for ends in _RANGE_ENDS:
            if value.keys() == set(ends):
                yield [value[end] for end in ends]
        if list(value.values()) == [None]:  # {every:20}, with no space after the colon
            yield from readings(next(iter(value)))
    elif isinstance(value, list | tuple):
        yield [_cleaned(item) for item in value]
        if len(value) == 1 and isinstance(value[0], str):  # [30-90], [64 64]
            yield from readings(value[0])
    elif isinstance(value, os.PathLike):
        yield os.fspath(value)


def _readings_of_text(text: str) -> Iterator[Any]:
    yield _cleaned(text)
    if text in ("none", "null", ""):
        yield None
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmb])", text):
        yield float(Decimal(match[1]) * _MULTIPLES[match[2]])
    if match := re.fullmatch(r"\{?\s*([a-z]+)[\s:=_-]*(\d+)(?: steps)?\s*\}?", text):
        yield {match[1]: int(match[2])}
    parts = re.split(r"\s*(?:,|\.\.+|-|–|to)\s*|\s+", text.strip("()[], "))
    if all(map(str.isdecimal, parts)) and (len(parts) > 1 or text[0] in "(["):
        yield [int(part) for part in parts]


def grouped_digits(value: Any) -> int | None:
    """1,000,000 or 1 000 000. Only for whole-number settings: elsewhere 1,500 may be 1.5."""
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}([,'\s]\d{3})+", value.strip()):
        return int(re.sub(r"\D", "", value))
    return None


def _cleaned(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_cleaned(item) for item in value]
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return float(value)
    return value.strip().lower()
