"""The keys that turn one run into several, and the trials that they describe."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.keys import BadKey, check_key
from hca_rllib.experiment_files.naming import folder_name, label
from hca_rllib.experiment_files.schema import RUN_KEYS, checked_fields, resolve_config
from hca_rllib.experiment_files.yaml_input import merged
from hca_rllib.experiments.lossless import as_text
from hca_rllib.settings import EnvSettings
from hca_rllib.settings.run import ADJUSTABLE

MAX_TRIALS = 10_000
TASK_KEYS = [field.name for field in fields(EnvSettings) if field.name not in ADJUSTABLE]
SCORES = ("return", "success_rate", "reward_per_step", "length")


@dataclass(frozen=True)
class Trial:
    name: str  # its folder within the sweep's; empty for a single run
    setting: str  # the same for trials that differ only by seed
    config: dict[str, Any]

    @cached_property
    def task(self) -> str:
        """Returns compare only between trials for which this is equal."""
        return as_text({key: self.config.get(key) for key in TASK_KEYS})


class _Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, frozen=True, coerce_numbers_to_str=True
    )


Draw = dict[str, Any]  # a value for each searched setting


class Distribution(_Section):
    """One of Tune's search spaces, by the name and the arguments of its function."""

    uniform: tuple[float, float] | None = None
    loguniform: tuple[PositiveFloat, PositiveFloat] | None = None
    quniform: tuple[float, float, PositiveFloat] | None = None
    randint: tuple[int, int] | None = None
    lograndint: tuple[PositiveInt, PositiveInt] | None = None
    qrandint: tuple[int, int, PositiveInt] | None = None
    choice: list[Any] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _exactly_one(self) -> Distribution:
        given = [value for _, value in self if value is not None]
        if len(given) != 1:
            raise ValueError(f"give one of {', '.join(Distribution.model_fields)}")
        if not self.choice and given[0][0] >= given[0][1]:
            raise ValueError("give the lower bound first, and a higher one second")
        self.domain()
        return self

    def domain(self) -> Any:
        """Choices are drawn by index, because searchers take only plain values."""
        from hca_rllib.launching.search import tune_domain

        if self.choice:
            return tune_domain("choice", [list(range(len(self.choice)))])
        return next(tune_domain(name, value) for name, value in self if value)

    def value(self, drawn: Any) -> Any:
        if self.choice:
            return self.choice[drawn]
        is_whole = self.randint or self.lograndint or self.qrandint
        digits = 12 if self.quniform else 4  # short enough to read in a folder's name
        return int(drawn) if is_whole else float(f"{drawn:.{digits}g}")

    def drawn(self, value: Any) -> Any:
        return self.choice.index(value) if self.choice else value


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
    searcher: Any = "random"
    rank_by: str = "return"

    def random_draws(self) -> list[Draw]:
        """From a fixed stream, so that more `samples` add to the same first ones."""
        stream = np.random.RandomState(0)
        domains = {key: one.domain() for key, one in self.search.items()}
        return [
            {
                key: self.search[key].value(domains[key].sample(random_state=stream))
                for key in domains
            }
            for _ in range(self.samples if domains else 1)
        ]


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
        if len({label({key: option}) for option in options}) < len(options):
            raise BadKey(key, f"{key} has two values that would give one name. Use variants.")
    if isinstance(sweep.seeds, list) and "seed" in given:
        raise BadKey("seed", "`seeds` lists every seed, so leave out `seed`.")
    if sweep.asha and not (sweep.grid or sweep.search or sweep.variants):
        raise BadKey("asha", "asha needs several settings to compare: add a grid or a search.")
    if sweep.searcher != "random" and (sweep.grid or sweep.variants or not sweep.search):
        message = "a searcher needs `search`, and no grid or variants: make those a `choice` there."
        raise BadKey("searcher", message)
    if not re.fullmatch(f"(eval/)?({'|'.join(SCORES)}|info/.+)", sweep.rank_by):
        message = (
            f"rank_by must be {', '.join(SCORES)} or info/NAME, with or without eval/ before it"
        )
        raise BadKey("rank_by", f"{message}, not {sweep.rank_by!r}.")
    if sweep.rank_by.startswith("eval/") and not values.get("eval_every"):
        raise BadKey("rank_by", f"rank_by: {sweep.rank_by} needs eval_every.")
    return sweep


def expand_trials(
    values: Mapping[str, Any], sweep: Sweep, draws: Sequence[Draw] | None = None
) -> list[Trial]:
    """Without `draws` the search is a random one."""
    variants = sweep.variants or {"": {}}
    samples = sweep.samples if sweep.search else 1
    seed_count = len(sweep.seeds) if isinstance(sweep.seeds, list) else sweep.seeds
    count = seed_count * len(variants) * samples * math.prod(map(len, sweep.grid.values()))
    if count > MAX_TRIALS:
        raise UserError(f"this sweep has {count:,} trials, and the limit is {MAX_TRIALS:,}.")
    draws = sweep.random_draws() if draws is None else draws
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
