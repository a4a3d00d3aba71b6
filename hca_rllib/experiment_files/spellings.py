"""What a person may have meant by a value that its setting does not take as written."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

_MULTIPLES = {"k": 10**3, "m": 10**6, "b": 10**9}
_RANGE_ENDS = (("min", "max"), ("low", "high"), ("from", "to"))
_LONGEST_RANGE = 100_000


def readings(key: str, value: Any) -> Iterator[Any]:
    """Each other reading. The setting's type picks among them, and two that fit are refused."""
    if isinstance(value, str):
        yield from _readings_of_text(key, value.strip().lower())
    elif isinstance(value, dict):
        yield {_cleaned(name): _cleaned(item) for name, item in value.items()}
        for low, high in _RANGE_ENDS:
            if value.keys() == {low, high}:
                yield from readings(key, f"{value[low]}..{value[high]}")
        if list(value.values()) == [None]:  # {every:20}, with no space after the colon
            yield from readings(key, next(iter(value)))
    elif isinstance(value, list | tuple):
        yield _cleaned(value)
        if len(value) == 1 and isinstance(value[0], str):  # [30-90], [64 64]
            yield from _lists_in(key, value[0])
    elif isinstance(value, os.PathLike):
        yield os.fspath(value)


def _readings_of_text(key: str, text: str) -> Iterator[Any]:
    yield _cleaned(text)
    if text in ("none", "null", ""):
        yield None
    if match := re.fullmatch(r"\{?\s*([a-z]+)[\s:=_-]*(\d+)(?: steps)?\s*\}?", text):
        yield {match[1]: int(match[2])}
    yield from _lists_in(key, text)


def _lists_in(key: str, text: str) -> Iterator[list[int]]:
    inside = text.strip("()[], ")
    if match := re.fullmatch(r"(\d+)\s*(?:\.\.+|-|–|to)\s*(\d+)", inside):
        low, high = int(match[1]), int(match[2])
        if key != "seeds":
            yield [low, high]
        elif high - low < _LONGEST_RANGE:
            yield list(range(low, high + 1))
    elif re.fullmatch(r"\d+([,\s]+\d+)*", inside) and not text.isdecimal():
        yield [int(part) for part in re.findall(r"\d+", inside)]


def whole_number(value: Any) -> float | None:
    """1,000,000 or 1M. Only for counts: elsewhere 1,500 may be 1.5, and 5m five minutes."""
    text = value.strip().lower() if isinstance(value, str) else ""
    if re.fullmatch(r"[1-9]\d{0,2}([,'\s]\d{3})+", text):
        return int(re.sub(r"\D", "", text))
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmb])", text):
        return float(Decimal(match[1]) * _MULTIPLES[match[2]])
    return None


def _cleaned(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_cleaned(item) for item in value]
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return float(value)
    return value.strip().lower()
