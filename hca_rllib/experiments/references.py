"""Classes and functions in a run's settings, as the `module:name` that finds them again."""

import sys
from collections.abc import Mapping
from functools import reduce
from typing import Any

from hca_rllib.lookup import reference_to

# Everything else that can hold an object is the user's data, and stays as it is.
_TAKE_NAMES = ("env", "wrappers", "credit", "callbacks", "eval_env")


def with_names(config: Mapping[str, Any]) -> dict[str, Any]:
    """Instances, lambdas and local classes have no such name, and are left as they are."""
    named = {key: _named(value) if key in _TAKE_NAMES else value for key, value in config.items()}
    if callable(config.get("encoder")):
        from hca_rllib.networks.custom import encoder_record

        named["encoder"] = encoder_record(config["encoder"])
    return named


def _named(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_named(item) for item in value]
    if isinstance(value, dict):  # `eval_env`, or a wrapper with its arguments
        return with_names({_named(key): item for key, item in value.items()})
    if not hasattr(value, "__qualname__"):
        return value
    module = sys.modules.get(getattr(value, "__module__", ""))
    found = reduce(
        lambda owner, name: getattr(owner, name, None), value.__qualname__.split("."), module
    )
    return reference_to(value) if found is value else value
