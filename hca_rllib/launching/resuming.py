"""Takes an output folder for an experiment, once it is sure that the folder holds no other."""

import logging
import secrets
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.experiment import Experiment
from hca_rllib.experiment_files.naming import label
from hca_rllib.experiment_files.schema import resolve_config
from hca_rllib.experiment_files.sweeps import Draw, Trial, expand_trials
from hca_rllib.experiments.checkpoints import FORMAT_VERSION, saved_steps
from hca_rllib.experiments.env_source import source_digests
from hca_rllib.experiments.files import PARTIAL, read_json, write_json
from hca_rllib.experiments.lossless import from_json, to_json
from hca_rllib.experiments.migrations import FORMAT_1_BEHAVIOUR
from hca_rllib.experiments.references import with_names
from hca_rllib.experiments.run_folder import (
    PROGRESS_FILE,
    RUN_FILE,
    SPACES_FILE,
    STATUS_FILE,
    SWEEP_FILE,
    Run,
    create_run,
    open_run,
    read_versioned,
)
from hca_rllib.experiments.storage import Store
from hca_rllib.sampling.space_json import spaces_from_json
from hca_rllib.sampling.spaces import Spaces
from hca_rllib.settings import Settings
from hca_rllib.settings.run import ADJUSTABLE
from hca_rllib.terminal.standings import DONE, Standing

log = logging.getLogger(__name__)

_UNSET = "not set"
ELSEWHERE = "Nothing was changed. Choose another folder with --out."
# A run keeps its own values of these, unless the user states others.
_KEPT = {field.name for field in fields(Settings)} | FORMAT_1_BEHAVIOUR.keys()


def refuse_other_files(store: Store) -> bool:
    """Gives whether the location holds a run or a sweep."""
    names = {name for name in store.names() if not name.startswith(".") and PARTIAL not in name}
    if names and names.isdisjoint({RUN_FILE, SWEEP_FILE}):
        raise UserError(f"{store.location} holds other files, and is not a run folder. {ELSEWHERE}")
    return bool(names)


class Claim:
    """Checks every trial against its folder, and only then writes. The caller holds the lock."""

    def __init__(
        self, store: Store, experiment: Experiment, spaces_of: Callable[[Trial], Spaces]
    ) -> None:
        self.store, self.experiment, self._spaces_of = store, experiment, spaces_of
        self._sources: dict[str, dict[str, str]] = {}
        self.standings: list[Standing] = []
        store.pull(skip="checkpoints")
        self.draws, trials = self._planned()
        before = [self._existing(trial) for trial in trials]
        pairs = [(self._checked(*pair), pair[1]) for pair in zip(trials, before, strict=True)]
        self._refuse_fewer_steps(pairs)
        self._add(pairs)

    @property
    def has_work(self) -> bool:
        sweep = self.experiment.sweep
        has_draws_left = sweep.searcher != "random" and len(self.draws) < sweep.samples
        return has_draws_left or any(standing.status not in DONE for standing in self.standings)

    def add_draw(self, draw: Draw) -> list[Standing]:
        """Makes the folders for a searcher's suggestion, unless it has made the same one before."""
        self.draws.append(draw)
        known = {standing.trial.name for standing in self.standings}
        trials = expand_trials(self.experiment.document.values, self.experiment.sweep, [draw])
        self._add([(trial, None) for trial in trials if trial.name not in known])
        return self.standings[len(known) :]

    def _add(self, pairs: Sequence[tuple[Trial, Run | None]]) -> None:
        if self.experiment.is_sweep:
            trials = [each.trial for each in self.standings] + [trial for trial, _ in pairs]
            record = {
                "format": FORMAT_VERSION,
                "experiment": self._file_values(),
                "draws": to_json(self.draws),
                "runs": [trial.name for trial in trials],
            }
            write_json(self.store.path / SWEEP_FILE, record)
            self.store.push([self.store.path / SWEEP_FILE])
        self.standings += [Standing.of(trial, self._prepare(trial, run)) for trial, run in pairs]

    def _file_values(self) -> dict[str, Any]:
        return to_json(with_names(self.experiment.document.values))

    def _planned(self) -> tuple[list[Draw], list[Trial]]:
        """A sweep may grow, by more seeds or more values, as long as it keeps every old trial."""
        folder, where, experiment = self.store.path, self.store.location, self.experiment
        is_run, is_sweep = (folder / RUN_FILE).exists(), (folder / SWEEP_FILE).exists()
        if (is_run or is_sweep) and is_sweep != experiment.is_sweep:
            there, asked = ("sweep", "single run") if is_sweep else ("single run", "sweep")
            raise UserError(f"{where} holds a {there}, and this command is a {asked}. {ELSEWHERE}")
        record = read_versioned(folder / SWEEP_FILE) if is_sweep else {"draws": [], "runs": []}
        held, values = record.get("experiment"), self._file_values()
        if held and any(held.get(key) != values.get(key) for key in ("asha", "search")):
            _refuse_differences(where, from_json(held), from_json(values))
        sweep, draws = experiment.sweep, from_json(record["draws"])
        # A searcher begins from one random draw, and makes the others as results come in.
        draws += sweep.random_draws()[len(draws) : None if sweep.searcher == "random" else 1]
        trials = expand_trials(experiment.document.values, sweep, draws)
        if held and set(record["runs"]) - {trial.name for trial in trials}:
            _refuse_differences(where, from_json(held), from_json(values))
        return draws, trials

    def _existing(self, trial: Trial) -> Run | None:
        path = self.store.path / trial.name
        return open_run(path) if (path / RUN_FILE).exists() else None

    def _source(self, trial: Trial) -> dict[str, str]:
        if trial.task not in self._sources:
            self._sources[trial.task] = source_digests(
                trial.config["env"], trial.config["wrappers"]
            )
        return self._sources[trial.task]

    def _checked(self, trial: Trial, run: Run | None) -> Trial:
        """`trial` as it will go on in `run`'s folder."""
        if not run:
            return trial
        where = self.store.location
        defaults = resolve_config({"env": "any"})  # for settings that are newer than the run
        held = {key: run.config.get(key, default) for key, default in defaults.items()}
        asked = with_names(trial.config)
        unstated = (_KEPT & held.keys()) - self.experiment.stated - set(run.stated)
        kept = {
            key: held[key] for key in sorted(unstated) if to_json(held[key]) != to_json(asked[key])
        }
        _refuse_differences(where, held, asked | kept)
        if kept:
            log.warning("%s keeps the settings that it began with: %s", where, label(kept))
        trial = replace(trial, config=trial.config | kept)
        if _trained_steps(run):
            self._refuse_other_spaces(trial, run)
            if (changed := self._changed_modules(trial, run)) and not trial.config[
                "allow_env_change"
            ]:
                raise UserError(
                    f"The env's code ({', '.join(changed)}) has changed since {where} was trained. "
                    "To go on with the new code, add --set allow_env_change=true. To start again, "
                    "choose another folder with --out. Nothing was changed."
                )
        log_file = run.path / PROGRESS_FILE
        was_saved = run.status == "finished" or saved_steps(run.checkpoint_folder)
        if was_saved and log_file.exists() and not run.progress():
            raise UserError(
                f"{log_file} is empty, although the run has trained. Restore it from a backup, or "
                "delete it to go on without the earlier curve. Nothing was changed."
            )
        return trial

    def _changed_modules(self, trial: Trial, run: Run) -> list[str]:
        source = self._source(trial)
        return [
            name for name, digest in run.env_source.items() if source.get(name, digest) != digest
        ]

    def _refuse_other_spaces(self, trial: Trial, run: Run) -> None:
        if not (run.path / SPACES_FILE).exists():
            return
        then, now = spaces_from_json(read_json(run.path / SPACES_FILE)), self._spaces_of(trial)
        shapes = [(one.spec, one.action_space, [x.path for x in one.leaves]) for one in (then, now)]
        if shapes[0] != shapes[1]:
            raise UserError(
                f"{self.store.location} was trained on observations {then.observation_space} and "
                f"actions {then.action_space}, but the env now has {now.observation_space} and "
                f"{now.action_space}. {ELSEWHERE}"
            )

    def _refuse_fewer_steps(self, pairs: Sequence[tuple[Trial, Run | None]]) -> None:
        """Training cannot be taken back, and a shorter record would misstate the run."""
        for trial, run in pairs:
            steps = trial.config["steps"]
            if not run or steps >= run.config["steps"] or (trained := _trained_steps(run)) <= steps:
                continue
            where = self.store.location
            message = f"{where} has trained {trained:,} steps, more than the {steps:,} asked for."
            if not all(run and run.status in DONE for _, run in pairs):
                raise UserError(
                    f"{message} Go on with --steps {run.config['steps']}, or use another --out."
                )
            log.warning("%s It stays as it is. For a shorter run, use another --out.", message)
            return

    def _prepare(self, trial: Trial, before: Run | None) -> Run:
        path, config = self.store.path / trial.name, trial.config
        if before and before.status in DONE and not _goes_further(before, config):
            return before  # with the record of how it was trained
        changed_at = list(before.env_changed_at) if before else []
        if before and self._changed_modules(trial, before) and (steps := _trained_steps(before)):
            changed_at.append(steps)
        run = create_run(
            path,
            config,
            id=(before and before.id) or secrets.token_hex(8),
            stated=sorted({*self.experiment.stated, *(before.stated if before else ())}),
            env_source=self._source(trial),
            env_changed_at=changed_at,
        )
        self.store.push([path / RUN_FILE])
        if run.status == "finished":
            run.set_status("pending")
            self.store.push([path / STATUS_FILE])
        return run


def _goes_further(run: Run, config: Mapping[str, Any]) -> bool:
    goal = run.config.get("stop_at")
    if goal is not None and _trained_steps(run) < run.config["steps"]:  # it reached that score
        return config["stop_at"] != goal
    return config["steps"] > run.config["steps"]


def _trained_steps(run: Run) -> int:
    """A working copy of a storage URI has no checkpoints, and its rows end at the last one."""
    if run.checkpoint_folder.exists() or not (rows := run.progress()):
        return saved_steps(run.checkpoint_folder)
    return int(rows[-1]["env_steps"])


def _refuse_differences(where: str, held: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    lines = [
        f"  {line}\n"
        for key in {**held, **asked}
        if key not in ADJUSTABLE
        for line in _differences(key, held.get(key, _UNSET), asked.get(key, _UNSET))
    ]
    if lines:
        raise UserError(f"{where} holds another experiment:\n{''.join(lines[:20])}{ELSEWHERE}")


def _differences(key: str, held: Any, asked: Any) -> Iterator[str]:
    if isinstance(held, dict) and isinstance(asked, dict):
        for inner in held | asked:
            pair = held.get(inner, _UNSET), asked.get(inner, _UNSET)
            yield from _differences(f"{key}.{inner}", *pair)
    elif to_json(held) != to_json(asked):
        there, here = (textwrap.shorten(str(one), 200) for one in (held, asked))
        if there == here:
            there, here = (textwrap.shorten(repr(one), 200) for one in (held, asked))
        yield f"{key}: {there} there, {here} here"
