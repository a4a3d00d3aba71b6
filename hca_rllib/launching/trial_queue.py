"""Decides what a sweep trains next, and how far.

A trial's whole state is its run folder. So a trial that pauses to be judged, or that loses its
process, simply joins the queue again.
"""

import logging
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from statistics import fmean
from typing import Any

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.naming import label
from hca_rllib.experiments.files import read_json, write_json
from hca_rllib.experiments.run_folder import STATUS_FILE, Status, open_run
from hca_rllib.experiments.storage import Store
from hca_rllib.launching.asha import Halving
from hca_rllib.launching.resuming import Claim
from hca_rllib.launching.search import Search
from hca_rllib.rllib.config import Job
from hca_rllib.rllib.env_specs import portable_spec
from hca_rllib.terminal.standings import DONE, Standing, ranking_scalar

log = logging.getLogger(__name__)

ASHA_FILE = "asha.json"
MAX_RESTARTS = 5


def record_end(store: Store, standing: Standing, status: Status, error: str | None) -> None:
    """For an end that the trial's own process did not record, or could not."""
    standing.status, standing.error = status, error
    run = open_run(store.path / standing.trial.name)
    with suppress(UserError):  # the trials report a full disk themselves
        run.set_status(status, error)
        store.push([run.path / STATUS_FILE])


class TrialQueue:
    def __init__(self, claim: Claim) -> None:
        self._claim, self._store, self._sweep = claim, claim.store, claim.experiment.sweep
        self._standings: dict[str, Standing] = {}
        self._seeds: dict[str, list[Standing]] = {}  # by setting
        self._ready: deque[Standing] = deque()
        self._waiting: dict[str, list[Standing]] = {}  # at a rung, for the other seeds of a setting
        self._active: set[str] = set()  # every trial that has not ended for good
        self._restarts: Counter[str] = Counter()
        path = self._store.path / ASHA_FILE
        state = read_json(path) if path.exists() else None
        asha = self._sweep.asha
        self._halving = Halving([], asha.reduction_factor if asha else 2, state)
        self._search, self._unreported = None, []
        if self._sweep.searcher != "random":
            self._search = Search(self._sweep, len(claim.draws))
            self._unreported = list(enumerate(claim.draws))
        self._admit(claim.standings)

    @property
    def is_empty(self) -> bool:
        return not self._active

    def next_job(self) -> Job | None:
        while not self._ready and self._draw():
            pass
        if not self._ready:
            return None
        standing = self._ready.popleft()
        config, done = standing.trial.config, standing.row.get("env_steps", 0)
        until = next((rung for rung in self._rungs(standing) if rung > done), config["steps"])
        # A trial takes a GPU only when it asks: one each would leave most CPUs idle.
        config = config | {"num_gpus_per_learner": config["num_gpus_per_learner"] or 0}
        spec = portable_spec(config["env"])
        return Job(self._store.location, standing.trial.name, config, until, spec)

    def note_start(self, name: str) -> None:
        self._standings[name].status = "running"
        self._standings[name].note({})

    def note_result(self, name: str, summary: Mapping[str, Any]) -> None:
        standing = self._standings[name]
        standing.note(summary["row"])
        if summary.get("lost"):
            self.note_loss(name, summary["error"])
        elif summary["status"] == "pending":
            self._route(standing, first=True)
        elif summary["status"] == "failed":
            self._settle(standing, "failed", summary["error"])
        elif summary["status"] == "finished":
            standing.status = "finished"
            self._retire(standing)

    def note_loss(self, name: str, error: str) -> None:
        standing = self._standings[name]
        self._restarts[name] += 1
        if self._restarts[name] > MAX_RESTARTS:
            last = error.strip().rpartition("\n")[2]
            self._settle(standing, "failed", f"A process was lost {MAX_RESTARTS + 1} times: {last}")
            return
        log.warning("%s lost a process or its node, and restarts from its checkpoint.", name)
        standing.status = "pending"
        self._ready.appendleft(standing)

    def _admit(self, standings: Iterable[Standing]) -> None:
        standings = list(standings)
        self._halving.add([standing.trial for standing in standings])
        for standing in standings:
            name = standing.trial.name
            self._standings[name] = standing
            self._seeds.setdefault(standing.trial.setting, []).append(standing)
            self._halving.withdraw(name) if standing.status in DONE else self._active.add(name)
        for standing in standings:
            if standing.status not in DONE:
                self._route(standing)

    def _rungs(self, standing: Standing) -> list[int]:
        return self._sweep.asha.rungs(standing.trial.config["steps"]) if self._sweep.asha else []

    def _route(self, standing: Standing, first: bool = False) -> None:
        """Into the queue, to wait for the other seeds, or out of the sweep."""
        name, row = standing.trial.name, standing.row
        reached = [rung for rung in self._rungs(standing) if rung <= row.get("env_steps", 0)]
        for rung in reached:
            self._halving.record(name, rung, row.get(self._sweep.rank_by))
        verdicts = (self._halving.verdict(name, rung) for rung in reached)
        verdict = next((each for each in verdicts if each != "continue"), "continue")
        if reached:
            with suppress(UserError):  # as in `record_end`
                write_json(self._store.path / ASHA_FILE, self._halving.state)
                self._store.push([self._store.path / ASHA_FILE])
        standing.status = "pending"
        if verdict == "wait":
            self._waiting.setdefault(standing.trial.setting, []).append(standing)
        elif verdict == "stop":
            self._settle(standing, "stopped")
        else:
            self._ready.appendleft(standing) if first else self._ready.append(standing)
            self._wake(standing.trial.setting)

    def _wake(self, setting: str) -> None:
        for standing in self._waiting.pop(setting, []):
            self._route(standing, first=True)

    def _settle(self, standing: Standing, status: Status, error: str | None = None) -> None:
        record_end(self._store, standing, status, error)
        self._retire(standing)

    def _retire(self, standing: Standing) -> None:
        self._active.discard(standing.trial.name)
        self._halving.withdraw(standing.trial.name)
        self._wake(standing.trial.setting)

    def _draw(self) -> bool:
        """Asks the searcher for another setting, after telling it of all that have ended."""
        draws = self._claim.draws
        if not self._search or len(draws) >= self._sweep.samples:
            return False
        for index, draw in list(self._unreported):
            seeds = self._seeds[label(draw)]
            if self._active.isdisjoint(seed.trial.name for seed in seeds):
                self._unreported.remove((index, draw))
                self._search.report(index, draw, self._mean_score(seeds))
        suggested = self._search.suggest(len(draws))
        if suggested is not None:
            self._unreported.append((len(draws), suggested))
            self._admit(self._claim.add_draw(suggested))
        return suggested is not None

    def _mean_score(self, seeds: list[Standing]) -> float | None:
        scalar = ranking_scalar(self._claim.standings, self._sweep.rank_by)
        complete = all(seed.status in DONE and scalar in seed.row for seed in seeds)
        return fmean(seed.row[scalar] for seed in seeds) if complete else None
