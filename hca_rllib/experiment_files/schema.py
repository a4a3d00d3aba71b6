"""The one validator of settings, for files, flags, `hca_rllib.train` and `HCAConfig`.

Keys, types and defaults come from the classes in `hca_rllib.settings`.
"""

import re
import reprlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from functools import cache
from typing import Annotated, Any, get_type_hints

import numpy as np
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.keys import BadKey, check_key
from hca_rllib.experiment_files.limits import check_limits
from hca_rllib.experiment_files.spellings import readings, whole_number
from hca_rllib.settings import EnvSettings, Settings
from hca_rllib.settings.run import ADJUSTABLE, RunSettings

__all__ = ["ADJUSTABLE", "RUN_KEYS", "check_key", "checked_settings", "resolve_config"]

_GROUPS = (EnvSettings, Settings, RunSettings)
_CREDIT_NAMES = {"ppo": "gae"}


@cache
def _types(group: Any) -> dict[str, Any]:
    if issubclass(group, BaseModel):
        return {key: Annotated[one.annotation, one] for key, one in group.model_fields.items()}
    hints = get_type_hints(group, include_extras=True)
    return {field.name: hints[field.name] for field in fields(group)}


RUN_KEYS = tuple(key for group in _GROUPS for key in _types(group))


def resolve_config(values: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of one run: checked, and with defaults filled in. Other keys are left out."""
    if values.get("env") in (None, ""):
        raise UserError("no env is named. Add a line such as `env: CartPole-v1`.")
    config: dict[str, Any] = {}
    for group in _GROUPS:
        given = checked_fields(group, values)
        try:
            settings = group(**given)
        except ValidationError as error:  # from a rule that joins several fields
            raise UserError(error.errors()[0]["msg"].removeprefix("Value error, ")) from error
        config |= {key: _plain(getattr(settings, key)) for key in _types(group)}
    check_limits(config)
    return config


def checked_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Some settings of a run, each in its standard form. An unknown key is refused."""
    for key in values:
        check_key(key, RUN_KEYS)
    config = resolve_config({"env": "any", **values})
    return {key: config[key] for key in values}


def checked_fields(group: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `values` that are fields of `group`, converted to the fields' types."""
    return {key: _checked(group, key, values[key]) for key in _types(group) if key in values}


def _checked(group: type, key: str, value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray | range):
        value = np.asarray(value).tolist()
    if key == "env" and not isinstance(value, int | float | list | dict):
        return value.strip() if isinstance(value, str) else value
    if key == "credit" and isinstance(value, str) and not re.search("[:.]", value):
        value = _CREDIT_NAMES.get(name := value.strip().lower(), name)
    adapter = _adapter(group, key)
    try:
        return _converted(adapter, key, value)
    except BadKey as refusal:
        meant = _fitting_readings(adapter, key, value)
        if len(meant) > 1:
            either = " or ".join(str(_plain(one)) for one in meant)
            raise BadKey(key, f"{key}: {value!r} may mean {either}. Write one of those.") from None
        if meant:
            return meant[0]
        if (
            group in _GROUPS
            and isinstance(value, list)
            and value
            and all(_fitting(adapter, key, [x]) for x in value)
        ):
            hint = f"To try each of these values, write `grid: {{{key}: [...]}}`."
            raise BadKey(key, f"{key} takes one value. {hint}") from refusal
        raise


def _fitting_readings(adapter: TypeAdapter[Any], key: str, value: Any) -> list[Any]:
    # A schedule's type also takes an empty list, but only a true list of things is a tuple.
    empty = [one for one in _fitting(adapter, key, [{}, []]) if not isinstance(one, list)]
    if value is None:  # as in `env_config:` with nothing under it
        return empty[:1]
    meant = _fitting(adapter, key, readings(key, value))
    if number := whole_number(value):
        meant += [one for one in _fitting(adapter, key, [number]) if isinstance(one, int)]
    if not meant and () in empty and not isinstance(value, list | tuple):
        return _fitting(adapter, key, [[value]])  # one item, where the setting is a list of them
    return meant


def _fitting(adapter: TypeAdapter[Any], key: str, candidates: Iterable[Any]) -> list[Any]:
    found: list[Any] = []
    for candidate in candidates:
        with suppress(BadKey):
            if (converted := _converted(adapter, key, candidate)) not in found:
                found.append(converted)
    return found


@cache
def _adapter(group: type, key: str) -> TypeAdapter[Any]:
    config = ConfigDict(
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=group not in _GROUPS,  # a variant may be named 50
    )
    # Inside a list, because pydantic takes no config for a type that has its own.
    return TypeAdapter(list[_types(group)[key]], config=config)  # type: ignore[arg-type, misc]


def _converted(adapter: TypeAdapter[Any], key: str, value: Any) -> Any:
    try:
        (result,) = adapter.validate_python([value])
    except ValidationError as error:
        raise _refusal(key, value, error) from error
    if _lost_boolean(value, result):
        raise BadKey(key, f"{key} must be a number, not {value!r}.")
    return result


def _lost_boolean(given: Any, result: Any) -> bool:
    """Pydantic lets `true` pass for 1."""
    if given is result:
        return False
    if isinstance(given, dict) and isinstance(result, dict):
        given, result = list(given.values()), list(result.values())
    if isinstance(given, list | tuple) and isinstance(result, list | tuple):
        return any(map(_lost_boolean, given, result, strict=False))
    return isinstance(given, bool) and not isinstance(result, bool)


def _refusal(key: str, value: Any, error: ValidationError) -> BadKey:
    problems = error.errors()
    # In a mapping, the fault lies at an inner key.
    for part in problems[0]["loc"][1:]:
        if isinstance(value, dict) and part in value and problems[0]["loc"][-1] != "[key]":
            key, value = f"{key}.{part}", value[part]
    if value is None:
        return BadKey(key, f"{key} has no value. Give one, or leave the key out.")
    if not problems[0]["msg"].startswith("Input should be "):
        where = f" ({problems[0]['loc'][-1]})" if problems[0]["type"] == "missing" else ""
        return BadKey(key, f"{key}: {problems[0]['msg'].removeprefix('Value error, ')}{where}.")
    # One setting may have several forms, each with a complaint of its own.
    wanted = (
        re.match("Input should be (.*?)(, (unable|got) .*)?$", one["msg"]) for one in problems
    )
    forms = " or ".join(dict.fromkeys(match[1] for match in wanted if match))
    forms = re.sub("valid (tuple|list)", "list", forms).replace("valid dictionary", "mapping")
    given = problems[0]["input"]
    subject = key if given is value else f"each item of {key}"
    shown = f"the text {given!r}" if isinstance(given, str) else reprlib.repr(given)
    comma = re.fullmatch(r"\d+,\d+", given) if isinstance(given, str) else None
    hint = " Write decimals with a point." if comma else ""
    return BadKey(key, f"{subject} must be {forms}, not {shown}.{hint}")


def _plain(value: Any) -> Any:
    """As JSON would give it back. What is inside a mapping is the user's data, and stays."""
    if isinstance(value, BaseModel):
        return {key: _plain(item) for key, item in value}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
