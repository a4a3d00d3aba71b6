"""What an experiment file may hold, beside the fields of `Settings` and `EnvSettings`."""

from __future__ import annotations

import difflib
import json
import math
import random
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from functools import cache
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from hca_rllib.errors import UserError
from hca_rllib.experiments.run_folder import settings_of
from hca_rllib.settings import DEFAULT_ENVS, EnvSettings, Settings

MAX_TRIALS = 10_000


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class RunSettings(_Section):
    """How long one run lasts, and what it runs on."""

    steps: int = Field(200_000, gt=0)
    seed: int = Field(0, ge=0, lt=2**31)
    checkpoint_every_s: float = Field(60.0, ge=0)
    num_envs_per_env_runner: int = Field(DEFAULT_ENVS, gt=0)
    num_env_runners: int = Field(0, ge=0)
    overlap_sampling: bool = False
    num_learners: int = Field(0, ge=0)
    num_gpus_per_learner: float | None = Field(None, ge=0, le=1)


# A run may resume with other values of these. All other settings say which experiment it is.
ADJUSTABLE = frozenset(RunSettings.model_fields) - {"seed"}


class Distribution(_Section):
    uniform: tuple[float, float] | None = None
    loguniform: tuple[Annotated[float, Field(gt=0)], Annotated[float, Field(gt=0)]] | None = None
    choice: list[Any] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _exactly_one(self) -> Distribution:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give one of uniform, loguniform or choice")
        return self

    def draw(self, rng: random.Random) -> Any:
        if self.choice:
            return rng.choice(self.choice)
        if self.loguniform:
            value = math.exp(rng.uniform(*map(math.log, self.loguniform)))
        else:
            assert self.uniform
            value = rng.uniform(*self.uniform)
        return float(f"{value:.4g}")  # short enough to read in a folder's name


class Asha(_Section):
    grace_steps: int = Field(gt=0)
    reduction_factor: float = Field(3.0, ge=1.5)

    def rungs(self, steps: int) -> list[int]:
        """The step counts at which a run of `steps` is judged."""
        rungs, rung = [], float(self.grace_steps)
        while rung < steps:
            rungs.append(round(rung))
            rung *= self.reduction_factor
        return rungs


class Sweep(_Section):
    """The keys that turn one run into several."""

    seeds: int = Field(1, gt=0)
    variants: dict[str, dict[str, Any]] = {}
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    search: dict[str, Distribution] = {}
    samples: int = Field(10, gt=0)
    asha: Asha | None = None
    rank_by: Literal["return", "success_rate"] = "return"


RUN_KEYS = (
    *(field.name for group in (EnvSettings, Settings) for field in fields(group)),
    *RunSettings.model_fields,
)


class BadKey(UserError):
    """An error that names the dotted key at fault, so that its line can be found."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def check_key(key: str, valid: Iterable[str], path: str = "") -> None:
    valid = list(valid)
    if key not in valid:
        nearest = difflib.get_close_matches(key.lower(), valid, n=1, cutoff=0)[0]
        raise BadKey(path + key, f"unknown key {key!r}. The nearest valid key is {nearest!r}.")


def parse_sweep(values: Mapping[str, Any]) -> Sweep:
    if isinstance(values.get("asha"), dict):
        for key in values["asha"]:
            check_key(key, Asha.model_fields, "asha.")
    given = {key: values[key] for key in Sweep.model_fields if values.get(key) is not None}
    sweep: Sweep = _validated(_adapter(Sweep), given)
    varied: dict[str, Iterable[str]] = {"grid.": sweep.grid, "search.": sweep.search}
    varied |= {f"variants.{name}.": changes for name, changes in sweep.variants.items()}
    for path, keys in varied.items():
        for key in keys:
            check_key(key.partition(".")[0], RUN_KEYS, path)
            if key == "seed":
                raise BadKey(path + key, "to run several seeds, write `seeds: N` at the top level.")
    for key, options in sweep.grid.items():
        if len({json.dumps(option) for option in options}) < len(options):
            raise BadKey(f"grid.{key}", f"grid.{key} has the same value twice.")
    if sweep.asha and not (sweep.grid or sweep.search or sweep.variants):
        raise BadKey("asha", "asha needs several settings to compare: add a grid or a search.")
    return sweep


def resolve_config(values: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of one run as JSON values: checked, and with defaults filled in."""
    if not values.get("env"):
        raise UserError("no env is named. Add a line such as `env: CartPole-v1`.")
    config: dict[str, Any] = {}
    for group in (EnvSettings, Settings):
        given = {
            key: _validated(_field_adapter(group, key), value, key)
            for key, value in settings_of(group, values).items()
        }
        config |= asdict(group(**given))
    run = {key: values[key] for key in RunSettings.model_fields if key in values}
    config |= _validated(_adapter(RunSettings), run).model_dump()
    return json.loads(json.dumps(config))


_adapter = cache(TypeAdapter)


@cache
def _field_adapter(group: type, key: str) -> TypeAdapter[Any]:
    return TypeAdapter(str if key == "env" else get_type_hints(group)[key])


def _validated(adapter: TypeAdapter[Any], value: Any, *path: str) -> Any:
    try:
        # Strictly, or `true` would pass for 1. As JSON, so that a list may stand for a tuple.
        return adapter.validate_json(json.dumps(value), strict=True)
    except ValidationError as error:
        problems = error.errors()
        key = ".".join(path or map(str, problems[0]["loc"]))
        # One setting may have several forms, each with a complaint of its own.
        wanted = [re.sub("^Input should be ", "", one["msg"]) for one in problems]
        if wanted[0] == problems[0]["msg"]:
            raise BadKey(key, f"{key}: {wanted[0]}.") from error
        forms = " or ".join(dict.fromkeys(wanted if path else wanted[:1]))
        given = problems[0]["input"]
        subject = (
            f"each item of {key}" if path and isinstance(value, list) and given != value else key
        )
        shown = f"the text {given!r}" if isinstance(given, str) else repr(given)
        raise BadKey(key, f"{subject} must be {forms}, not {shown}.") from error
