"""From a target and flags to the list of trials that they describe."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Any

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.keys import BadKey, check_key, hint_for
from hca_rllib.experiment_files.naming import folder_name, label
from hca_rllib.experiment_files.schema import RUN_KEYS
from hca_rllib.experiment_files.sweeps import Sweep, Trial, expand_trials, is_sweep, parse_sweep
from hca_rllib.experiment_files.yaml_input import (
    Document,
    flattened,
    read_assignment,
    read_document,
)
from hca_rllib.experiments.lossless import as_text
from hca_rllib.settings.run import ADJUSTABLE

FILE_KEYS = [*RUN_KEYS, *Sweep.model_fields, "description"]
# Games with images need other settings than the defaults, so their ids start from these examples.
_FAMILY_EXAMPLES = {
    r"(ale_py:)?(ALE/.*|\w+NoFrameskip-v\d)": "atari-pong",
    r"(.*:)?MinAtar/.*": "minatar-breakout",
}


@dataclass(frozen=True)
class Experiment:
    name: str
    document: Document
    sweep: Sweep
    trials: list[Trial]
    stated: frozenset[str]  # the settings that the user gave, and not a tuned example

    @property
    def is_sweep(self) -> bool:
        return bool(self.trials[0].name)


@dataclass(frozen=True)
class _Target:
    name: str
    document: Document
    is_users_file: bool = False


def tuned_examples() -> dict[str, Path]:
    folder = Path(str(files("hca_rllib.tuned_examples")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def describe_examples() -> dict[str, str]:
    paths = tuned_examples().items()
    return {name: read_document(path).values["description"] for name, path in paths}


def load_experiment(target: str, assignments: Sequence[str] = (), **flags: Any) -> Experiment:
    """Read TARGET, then apply each `--set` assignment and each flag that is not None."""
    typed = [(assignment, f"--set {assignment}") for assignment in assignments]
    typed += [(f"{k}={v}", f"--{k} {v}") for k, v in flags.items() if v is not None]
    base = _read_target(target)
    if base is None:
        near = get_close_matches(target.lower(), tuned_examples(), n=1)
        hint = f"Did you mean {near[0]!r}?" if near else "`hca list` shows them."
        raise UserError(
            f"{target!r} is not a file, an env id with its version (CartPole-v1), "
            f"module:Name or a tuned example. {hint}"
        )
    return _experiment(base, [(*read_assignment(text), origin) for text, origin in typed])


def experiment_for(target: Any, settings: Mapping[str, Any]) -> Experiment:
    """The same from Python, where the target may be any env and the values any objects."""
    base = _read_target(os.fspath(target)) if isinstance(target, str | os.PathLike) else None
    if base is None:
        name = target if isinstance(target, str) else getattr(target, "__name__", None)
        base = _Target(name or type(target).__name__, Document({"env": target}))
    return _experiment(base, [(key, value, "") for key, value in settings.items()])


def _experiment(target: _Target, overrides: Sequence[tuple[str, Any, str]]) -> Experiment:
    document = target.document
    before, was_sweep = flattened(document.values), is_sweep(document.values)
    for override in overrides:
        document.override(*override)
    changes = {
        key: value
        for key, value in sorted(flattened(document.values).items())
        if key.partition(".")[0] not in ADJUSTABLE | {"seeds"}
        and (key not in before or not _is_same(before[key], value))
    }
    given = {key: value for key, value, _ in overrides}
    stated = _named_settings(document.values if target.is_users_file else given) | {"env"}
    with located(document):
        _check_keys(document.values)
        _fix_overridden(document, {*given, *flattened(given)})
        sweep = parse_sweep(document.values)
        trials = expand_trials(document.values, sweep)
    name = target.name + ("-sweep" if is_sweep(document.values) and not was_sweep else "")
    return Experiment(folder_name(label(changes, name)), document, sweep, trials, stated)


def _is_same(first: Any, second: Any) -> bool:
    return first is second or as_text(first) == as_text(second)


def _named_settings(values: Mapping[str, Any]) -> frozenset[str]:
    variants = values.get("variants")
    sections = [values, values.get("grid"), values.get("search")]
    sections += variants.values() if isinstance(variants, dict) else ()
    keys = (key for section in sections if isinstance(section, Mapping) for key in section)
    return frozenset(str(key).partition(".")[0] for key in keys).intersection(RUN_KEYS)


def _check_keys(values: Mapping[str, Any]) -> None:
    """Names every unknown key at once, since a file from another trainer has many."""
    unknown = [key for key in values if key not in FILE_KEYS]
    if not unknown:
        return
    first = unknown[0]
    if "env" not in values and isinstance(values[first], dict) and first not in ("config", "stop"):
        # The zoo's files nest settings under an env's id, and RLlib's under a name.
        inner = values[first]
        env = inner.get("env", first)
        message = f"settings go at the top level, not under {first!r}. Begin with `env: {env}`."
        values, unknown = inner, [key for key in inner if key not in FILE_KEYS]
    elif len(unknown) == 1 and first != "config":
        return check_key(first, FILE_KEYS)
    else:
        message = "some keys are unknown."
    if isinstance(nested := values.get("config"), dict):
        unknown += [key for key in nested if key not in FILE_KEYS]
    hints = (f"\n  {key}: {hint_for(str(key), FILE_KEYS)}" for key in unknown[:30])
    raise BadKey(str(first), message + "".join(hints))


@contextmanager
def located(document: Document) -> Iterator[None]:
    """Begin a UserError with the file and line, or the flag, that it is about."""
    try:
        yield
    except UserError as error:
        origin = _origin(document.origins, error)
        raise UserError(f"{origin}: {error}" if origin else str(error)) from error


def _origin(origins: dict[str, str], error: UserError) -> str | None:
    if isinstance(error, BadKey):
        keys = [key for key in origins if f"{error.key}.".startswith(f"{key}.")]
        keys = sorted(keys, key=len) or [key for key in origins if error.key in key.split(".")]
        return origins[keys[-1]] if keys else None
    # Settings and envs name the key in their messages: take the first, as it was last set.
    words = re.findall(r"\w+", str(error))
    named = [key for word in words for key in reversed(origins) if key.rpartition(".")[2] == word]
    named.sort(key=lambda key: key in ("env", "env_config", "credit_config"))
    return origins[named[0]] if named else None


def _read_target(target: str) -> _Target | None:
    path = Path(os.path.expanduser(target))
    if path.suffix.lower() in (".yaml", ".yml", ".json") or path.is_file():
        return _Target(path.stem, read_document(path), is_users_file=True)
    examples = tuned_examples()
    if re.search(r"[:/]|-v\d+$", target):
        family = next((v for ids, v in _FAMILY_EXAMPLES.items() if re.fullmatch(ids, target)), None)
        values = read_document(examples[family]).values if family else {}
        defaults = {key: value for key, value in values.items() if key in RUN_KEYS}
        return _Target(re.split("[:/]", target)[-1], Document(defaults | {"env": target}))
    return _Target(target, read_document(examples[target])) if target in examples else None


def _fix_overridden(document: Document, fixed: set[str]) -> None:
    """A setting given by a flag has that one value, even where the file varies it."""
    if "train_batch_size_per_learner" in fixed and "rollout_fragment_length" not in fixed:
        document.values.pop("rollout_fragment_length", None)  # two ways to say one thing
    if "seed" in fixed and "seeds" not in fixed and isinstance(document.values.get("seeds"), list):
        document.values["seeds"] = [document.values.pop("seed")]
    for section in ("grid", "search"):
        if section not in fixed and isinstance(varied := document.values.get(section), dict):
            document.values[section] = {k: v for k, v in varied.items() if k not in fixed}
    if "variants" not in fixed and isinstance(variants := document.values.get("variants"), dict):
        for name, changes in variants.items():
            if not isinstance(changes, dict):
                continue
            # Overriding what a variant is would leave it with a name that lies.
            if clash := (fixed - ADJUSTABLE) & flattened(changes).keys():
                message = f"the variant {name!r} sets {min(clash)} itself. Edit a copy of the file."
                raise BadKey(min(clash), message)
            variants[name] = {k: v for k, v in changes.items() if k not in fixed & ADJUSTABLE}
