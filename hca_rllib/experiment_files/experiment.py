"""From a target and flags to the list of trials that they describe."""

from __future__ import annotations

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
from hca_rllib.experiment_files.yaml_input import Document, flattened, merged, read_document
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


def tuned_examples() -> dict[str, Path]:
    folder = Path(str(files("hca_rllib.tuned_examples")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def describe_examples() -> dict[str, str]:
    paths = tuned_examples().items()
    return {name: read_document(path).values["description"] for name, path in paths}


def load_experiment(target: str, assignments: Sequence[str] = (), **flags: Any) -> Experiment:
    """Read TARGET, then apply each `--set` assignment and each flag that is not None."""
    name, document, is_users = _read_target(target)
    before, was_sweep = flattened(document.values), is_sweep(document.values)
    for assignment in assignments:
        document.set_from_flag(assignment)
    for key, value in flags.items():
        if value is not None:
            document.set_from_flag(f"{key}={value}")
            document.origins[key] = f"--{key} {value}"
    changes = {
        key: value
        for key, value in sorted(flattened(document.values).items())
        if key.partition(".")[0] not in ADJUSTABLE | {"seeds"}
        and (key not in before or as_text(before[key]) != as_text(value))
    }
    name += "-sweep" if is_sweep(document.values) and not was_sweep else ""
    by_flag = {key: None for key, origin in document.origins.items() if origin.startswith("--")}
    users = document.values if is_users else merged({"env": None}, by_flag)
    return _experiment(document, label(changes, name), _named_settings(users))


def experiment_from(values: Mapping[str, Any], name: str) -> Experiment:
    """The experiment that a file with these keys would describe. Values may be any objects."""
    return _experiment(Document(merged({}, values)), name, _named_settings(values))


def _experiment(document: Document, name: str, stated: frozenset[str]) -> Experiment:
    with located(document):
        _check_keys(document.values)
        _fix_overridden(document)
        sweep = parse_sweep(document.values)
        trials = expand_trials(document.values, sweep)
    return Experiment(folder_name(name), document, sweep, trials, stated)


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


def _read_target(target: str) -> tuple[str, Document, bool]:
    """A name for the run, its settings, and whether those are the user's own."""
    path = Path(target).expanduser()
    if path.suffix.lower() in (".yaml", ".yml", ".json") or path.is_file():
        return path.stem, read_document(path), True
    examples = tuned_examples()
    if re.search(r"[:/]|-v\d+$", target):
        family = next((v for ids, v in _FAMILY_EXAMPLES.items() if re.fullmatch(ids, target)), None)
        values = read_document(examples[family]).values if family else {}
        defaults = {key: value for key, value in values.items() if key in RUN_KEYS}
        return re.split("[:/]", target)[-1], Document(defaults | {"env": target}), False
    if target in examples:
        return target, read_document(examples[target]), False
    near = get_close_matches(target.lower(), examples, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else "`hca list` shows them."
    raise UserError(
        f"{target!r} is not a file, an env id with its version (CartPole-v1) "
        f"or a tuned example. {hint}"
    )


def _fix_overridden(document: Document) -> None:
    """A setting given by a flag has that one value, even where the file varies it."""
    fixed = {key for key, origin in document.origins.items() if origin.startswith("--")}
    if "train_batch_size_per_learner" in fixed and "rollout_fragment_length" not in fixed:
        document.values.pop("rollout_fragment_length", None)  # two ways to say one thing
    if "seed" in fixed and "seeds" not in fixed and isinstance(document.values.get("seeds"), list):
        document.values["seeds"] = [document.values.pop("seed")]
    for section in ("grid", "search"):
        if isinstance(varied := document.values.get(section), dict):
            document.values[section] = {k: v for k, v in varied.items() if k not in fixed}
    if isinstance(variants := document.values.get("variants"), dict):
        for name, changes in variants.items():
            if not isinstance(changes, dict):
                continue
            # Overriding what a variant is would leave it with a name that lies.
            if clash := (fixed - ADJUSTABLE) & flattened(changes).keys():
                message = f"the variant {name!r} sets {min(clash)} itself. Edit a copy of the file."
                raise BadKey(min(clash), message)
            variants[name] = {k: v for k, v in changes.items() if k not in fixed & ADJUSTABLE}
