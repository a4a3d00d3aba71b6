"""The keys that turn one run into several, and the trials that they describe."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.keys import BadKey, check_key
from hca_rllib.experiment_files.naming import folder_name, label
from hca_rllib.experiment_files.schema import RUN_KEYS, checked_fields, resolve_config
from hca_rllib.experiment_files.yaml_input import merged
from hca_rllib.experiments.lossless import as_text
from hca_rllib.settings import EnvSettings

MAX_TRIALS = 10_000


@dataclass(frozen=True)
class Trial:
    name: str  # its folder within the sweep's; empty for a single run
    setting: str  # the same for trials that differ only by seed
    config: dict[str, Any]

    @cached_property
    def task(self) -> str:
        """Returns compare only between trials for which this is equal."""
        return as_text({field.name: self.config.get(field.name) for field in fields(EnvSettings)})


class _Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, frozen=True, coerce_numbers_to_str=True
    )


class Distribution(_Section):
    uniform: tuple[float, float] | None = None
    loguniform: tuple[Annotated[float, Field(gt=0)], Annotated[float, Field(gt=0)]] | None = None
    choice: list[Any] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _exactly_one(self) -> Distribution:
        if sum(value is not None for _, value in self) != 1:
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

    seeds: PositiveInt | Annotated[list[NonNegativeInt], Field(min_length=1)] = 1
    variants: dict[str, dict[str, Any] | None] = {}
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    search: dict[str, Distribution] = {}
    samples: int = Field(10, gt=0)
    asha: Asha | None = None
    rank_by: Literal["return", "success_rate"] = "return"


def is_sweep(values: Mapping[str, Any]) -> bool:
    return any(values.get(key) for key in ("seeds", "variants", "grid", "search"))


def parse_sweep(values: Mapping[str, Any]) -> Sweep:
    if isinstance(values.get("asha"), dict):
        for key in values["asha"]:
            check_key(key, Asha.model_fields, "asha.")
    given = {key: value for key, value in values.items() if value is not None}
    sweep = Sweep(**checked_fields(Sweep, given))
    varied: dict[str, Iterable[str]] = {"grid.": sweep.grid, "search.": sweep.search}
    varied |= {f"variants.{name}.": changes or {} for name, changes in sweep.variants.items()}
    for path, keys in varied.items():
        for key in keys:
            if key in ("seed", "seeds"):
                raise BadKey(path + key, "to run several seeds, write `seeds: N` at the top level.")
            check_key(key.partition(".")[0], RUN_KEYS, path)
    lists = {f"grid.{key}": options for key, options in sweep.grid.items()}
    lists |= {"seeds": sweep.seeds} if isinstance(sweep.seeds, list) else {}
    for key, options in lists.items():
        if len(set(map(as_text, options))) < len(options):
            raise BadKey(key, f"{key} has the same value twice.")
    if isinstance(sweep.seeds, list) and "seed" in given:
        raise BadKey("seed", "`seeds` lists every seed, so leave out `seed`.")
    if sweep.asha and not (sweep.grid or sweep.search or sweep.variants):
        raise BadKey("asha", "asha needs several settings to compare: add a grid or a search.")
    return sweep


def expand_trials(values: Mapping[str, Any], sweep: Sweep) -> list[Trial]:
    variants = sweep.variants or {"": {}}
    samples = sweep.samples if sweep.search else 1
    seed_count = len(sweep.seeds) if isinstance(sweep.seeds, list) else sweep.seeds
    count = seed_count * len(variants) * samples * math.prod(map(len, sweep.grid.values()))
    if count > MAX_TRIALS:
        raise UserError(f"this sweep has {count:,} trials, and the limit is {MAX_TRIALS:,}.")
    # A fixed stream, so that the same command resumes the same trials.
    rng = random.Random(0)
    draws = [{key: one.draw(rng) for key, one in sweep.search.items()} for _ in range(samples)]
    trials = {}
    points = itertools.product(*sweep.grid.values())
    for variant, point, draw in itertools.product(variants, points, draws):
        varied = dict(zip(sweep.grid, point, strict=True)) | draw
        config = resolve_config(merged(merged(values, variants[variant] or {}), varied))
        setting, first = label(varied, variant), config["seed"]
        seeds = sweep.seeds if isinstance(sweep.seeds, list) else range(first, first + sweep.seeds)
        for seed in seeds:
            name = folder_name(label({"seed": seed}, setting)) if is_sweep(values) else ""
            trials[name] = Trial(name, setting, config | {"seed": seed})
    return list(trials.values())
