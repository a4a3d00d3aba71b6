"""How each trial of an experiment stands, and the table that shows it."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from rich.table import Column, Table
from rich.text import Text

from hca_rllib.experiment_files.sweeps import Trial
from hca_rllib.experiments.recorder import SHORTEST_STALL_S, stall_after_s
from hca_rllib.experiments.references import with_names
from hca_rllib.experiments.run_folder import Run, Status

DONE = ("finished", "stopped")


@dataclass
class Standing:
    trial: Trial
    status: Status = "pending"
    row: Mapping[str, float] = field(default_factory=dict)  # the latest scalars
    error: str | None = None
    _heard_at: float = field(default_factory=time.monotonic)
    _batch_s: float = SHORTEST_STALL_S  # a guess, for the start

    @classmethod
    def of(cls, trial: Trial, run: Run) -> Standing:
        latest = {name: value for row in run.progress() for name, value in row.items()}
        return cls(trial, run.status, latest, run.error)

    def note(self, row: Mapping[str, float]) -> None:
        now = time.monotonic()
        self._batch_s = now - self._heard_at if row else SHORTEST_STALL_S
        self.row, self._heard_at = row or self.row, now

    @property
    def stall_limit_s(self) -> float:
        return stall_after_s(self._batch_s)

    @property
    def stalled_s(self) -> float:
        """The time since its last batch, if that is unusually long, and otherwise 0."""
        silence = time.monotonic() - self._heard_at
        return silence if self.status == "running" and silence > self.stall_limit_s else 0


def ranking_scalar(standings: Sequence[Standing], rank_by: str) -> str:
    """An env that never ends has no return, so its reward per step stands in."""
    is_endless = rank_by == "return" and not any(rank_by in each.row for each in standings)
    return "reward_per_step" if is_endless and _latest(standings, "reward_per_step") else rank_by


def ranked(standings: Sequence[Standing], rank_by: str) -> list[list[Standing]]:
    """The seeds of each setting. Within a task, complete settings lead, by mean over seeds."""
    rank_by = ranking_scalar(standings, rank_by)
    settings: dict[str, list[Standing]] = {}
    for standing in standings:
        settings.setdefault(standing.trial.setting, []).append(standing)
    first_of_task: dict[str, int] = {}
    for index, seeds in enumerate(settings.values()):
        first_of_task.setdefault(seeds[0].trial.task, index)

    def order(seeds: list[Standing]) -> tuple[int, bool, float]:
        complete = all(seed.status == "finished" for seed in seeds)
        mean = fmean(_latest(seeds, rank_by) or [float("-inf")])
        return first_of_task[seeds[0].trial.task], not complete, -mean

    return sorted(settings.values(), key=order)


def sweep_table(standings: Sequence[Standing], rank_by: str, max_rows: int | None = None) -> Table:
    settings = ranked(standings, rank_by)
    names = [ranking_scalar(standings, "return"), "success_rate", "eval/return", rank_by]
    scalars = [name for name in dict.fromkeys(names) if _latest(standings, name)] or ["return"]
    numbers = [Column(name, justify="right", no_wrap=True) for name in ("steps", *scalars)]
    table = Table(Column("setting", overflow="fold"), "seeds", *numbers, box=None)
    if max_rows and len(settings) > max_rows:
        settings.sort(key=lambda seeds: all(seed.status != "running" for seed in seeds))
        table.caption = f"{len(settings) - max_rows} more settings; {_counts(standings)}"
    for seeds in settings[:max_rows]:
        trial = seeds[0].trial
        steps = fmean(seed.row.get("env_steps", 0) for seed in seeds)
        share = steps / trial.config["steps"]
        table.add_row(
            Text(trial.setting or str(with_names(trial.config)["env"])),
            _counts(seeds),
            f"{steps:,.0f}" + (f" ({share:.0%})" if share < 1 else ""),
            *(_mean_and_spread(_latest(seeds, name)) for name in scalars),
        )
    return table


def _latest(standings: Sequence[Standing], scalar: str) -> list[float]:
    return [standing.row[scalar] for standing in standings if scalar in standing.row]


def _mean_and_spread(values: Sequence[float]) -> str:
    if not values:
        return "-"
    return f"{fmean(values):.4g}" + (f" ± {stdev(values):.2g}" if len(values) > 1 else "")


def _counts(standings: Sequence[Standing]) -> str:
    counts = Counter("stalled" if standing.stalled_s else standing.status for standing in standings)
    return ", ".join(f"{count} {status}" for status, count in counts.items())
