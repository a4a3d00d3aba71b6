"""Settings that were changed from their defaults, but that nothing in the run will read."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from hca_rllib.credit import estimator_class
from hca_rllib.experiment_files.schema import resolve_config


def ignored_settings(settings: Mapping[str, Any]) -> list[str]:
    """A sentence for each."""
    changed = [key for key, value in _defaults().items() if _differs(settings.get(key), value)]
    credit = settings["credit"]
    ignores = estimator_class(credit).ignores
    notes = [f"{key} has no effect: {credit} does not use it." for key in changed if key in ignores]
    if not settings["eval_every"]:
        notes += [
            f"{k} has no effect without eval_every." for k in changed if k.startswith("eval_")
        ]
    return notes


def _differs(value: Any, default: Any) -> bool:
    return bool(value) if default == {} else value != default  # a mapping may hold arrays


@cache
def _defaults() -> dict[str, Any]:
    return resolve_config({"env": "any"})
