"""Finds what a `module:name` setting points at."""

import sys
from contextvars import ContextVar
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from hca_rllib.errors import UserError

# The reference whose module is being imported, so that a script can tell it is not being run.
importing: ContextVar[str | None] = ContextVar("importing", default=None)


def import_named(reference: str, role: str) -> Any:
    """A module that is the running script is used as it is, and not run a second time."""
    module, colon, name = reference.partition(":")
    was_object = UserError(
        f"The {role} {reference} was a Python object, which cannot be imported here. Put it in a "
        f"module, and name it with --set {role}=module:Name."
    )
    if reference.startswith("<"):
        raise was_object
    token = importing.set(reference)
    try:
        return resolve_name(f"__main__{colon}{name}" if module == _script_name() else reference)
    except (ImportError, AttributeError, ValueError) as error:
        if module == "__main__":
            raise was_object from error
        raise UserError(
            f"Cannot load the {role} {reference.rstrip(':')!r}: {error}. "
            "Write it as module:Name, with the module installed or in the current folder."
        ) from error
    finally:
        importing.reset(token)


def reference_to(named: Any) -> str:
    """The `module:Name` of a class or a function."""
    module = named.__module__
    return f"{_script_name() if module == '__main__' else module}:{named.__qualname__}"


def _script_name() -> str:
    path = Path(getattr(sys.modules["__main__"], "__file__", ""))
    return path.stem if path.suffix == ".py" else "__main__"
