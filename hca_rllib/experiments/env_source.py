"""Digests of the user's code behind an env, so that a resumed run notices an edit.

Comments and layout do not count, nor do installed packages or files that the env reads.
"""

import ast
import dis
import hashlib
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import gymnasium as gym

from hca_rllib.experiments.lossless import as_text

_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
_SCRIPT = "your script"


def source_digests(env: Any, wrappers: Iterable[Any]) -> dict[str, str]:
    """A digest for each module. Call it once the env has been made, so that they are imported."""
    texts: dict[str, list[str]] = {}
    seen: dict[int, Any] = {}
    waiting = list(_objects([env, *wrappers]))
    while waiting:
        found = waiting.pop()
        module = found if isinstance(found, ModuleType) else inspect.getmodule(found)
        if id(found) in seen or module is None:
            continue
        seen[id(found)] = found
        if module.__name__ == "__main__":
            # A script or notebook also holds the training call, which may change.
            if found is not module:
                texts.setdefault(_SCRIPT, []).extend(_definition(found, waiting))
        elif module.__name__ not in texts and (path := _users_file(module)):
            with suppress(OSError, SyntaxError):
                texts[module.__name__] = [ast.unparse(ast.parse(path.read_bytes()))]
            waiting += filter(_is_code, vars(module).values())
    return {
        name: hashlib.sha256("\n".join(sorted(parts)).encode()).hexdigest()[:12]
        for name, parts in sorted(texts.items())
    }


def _objects(settings: Iterable[Any]) -> Iterator[Any]:
    """The modules, classes and functions that these settings name."""
    for value in settings:
        if isinstance(value, dict | list | tuple):  # a wrapper, and then its arguments
            yield from _objects(list(value)[:1])
        elif isinstance(value, partial):
            yield from _objects([value.func])
        elif isinstance(value, str):
            module, _, name = value.rpartition(":")
            if module == "__main__" and hasattr(sys.modules[module], name):
                yield getattr(sys.modules[module], name)
            yield from filter(None, [sys.modules.get(module)])
            if spec := gym.registry.get(name):
                yield from _objects(filter(None, [spec.entry_point, spec.vector_entry_point]))
        else:
            yield value if _is_code(value) else type(getattr(value, "unwrapped", value))


def _is_code(value: Any) -> bool:
    return inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value)


def _users_file(module: ModuleType) -> Path | None:
    file = getattr(module, "__file__", None) or ""
    is_ours = module.__name__.partition(".")[0] in ("hca_rllib", "hca_envs")
    is_library = file.startswith(_LIBRARIES) or "site-packages" in file
    return None if is_ours or is_library or not file.endswith(".py") else Path(file)


def _definition(found: Any, waiting: list[Any]) -> Iterator[str]:
    """The text of a class or function, and the values that it uses. Code goes to `waiting`."""
    if found.__name__ == "<lambda>":  # its source is the whole line that it stands on
        constants = [each for each in found.__code__.co_consts if not inspect.iscode(each)]
        yield as_text([found.__code__.co_names, constants])
    else:
        with suppress(OSError, TypeError, SyntaxError):  # a notebook keeps only functions' source
            yield ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(found))))
    if inspect.isclass(found):
        waiting += [*found.__bases__, *filter(_is_code, vars(found).values())]
        return
    cells = zip(found.__code__.co_freevars, found.__closure__ or (), strict=True)
    used = {name: cell.cell_contents for name, cell in cells}
    used |= {name: found.__globals__.get(name) for name in _names(found.__code__, "LOAD_GLOBAL")}
    counters = {*_names(found.__code__, "STORE_GLOBAL"), *_names(found.__code__, "STORE_DEREF")}
    for name, value in used.items():
        if _is_code(value):
            waiting.append(value)
        elif name not in counters and (name.isupper() or isinstance(value, int | float | str)):
            yield f"{name} = {as_text(value)}"


def _names(code: CodeType, operation: str) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == operation)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner, operation)
