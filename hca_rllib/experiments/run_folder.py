"""The run folder's format, and its reader. Nothing here imports Ray or loads a pickle.

RUN/run.json                      format version, resolved settings, package versions
    spaces.json                   the env's spaces, so that a policy loads without the env
    status.json                   how the run stands, and its error if it failed
    progress.jsonl                one row of scalars for each training iteration
    checkpoints/step-*.safetensors, best.safetensors
    events.out.tfevents.*         the same rows, for TensorBoard
SWEEP/sweep.json                  the experiment, and the names of its runs
      NAME/                       a run folder for each trial, made before it starts

What `HCA.save_to_path` writes, and so a Tune checkpoint, is a run folder too.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from hca_rllib import __version__
from hca_rllib.errors import UserError
from hca_rllib.experiments.checkpoints import FORMAT_VERSION, Checkpoint, load_checkpoint
from hca_rllib.experiments.files import read_json, write_json
from hca_rllib.experiments.locks import holder_died
from hca_rllib.experiments.lossless import from_json, to_json
from hca_rllib.experiments.migrations import upgrade_checkpoint, upgrade_record
from hca_rllib.experiments.references import with_names
from hca_rllib.experiments.storage import Store
from hca_rllib.settings import EnvSettings, Settings

RUN_FILE = "run.json"
SWEEP_FILE = "sweep.json"
SPACES_FILE = "spaces.json"
STATUS_FILE = "status.json"
PROGRESS_FILE = "progress.jsonl"
LOCK_FILE = ".lock"
TUNE_RESULTS_FILE = "result.json"
RLLIB_CONFIG_FILE = "class_and_ctor_args.pkl"

# "stopped" is early stopping by a scheduler. "interrupted" is a signal or a crash.
Status = Literal["pending", "running", "finished", "stopped", "interrupted", "failed"]


@dataclass(frozen=True)
class Run:
    """One seed of one setting. Status, progress and checkpoints are read anew on each call."""

    path: Path
    config: dict[str, Any]  # every setting by name, `seed` and `steps` included
    versions: dict[str, str]
    stated: list[str] = field(default_factory=list)  # the settings that the user gave
    env_source: dict[str, str] = field(default_factory=dict)  # a digest for each of its modules
    env_changed_at: list[int] = field(default_factory=list)  # step counts
    id: str = ""  # random, and kept over resumes; trackers know the run by it
    iteration: int = 0  # RLlib's count, where `save_to_path` wrote the folder

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def settings(self) -> Settings:
        return Settings(**settings_of(Settings, self.config))

    @property
    def env_settings(self) -> EnvSettings:
        return EnvSettings(**settings_of(EnvSettings, self.config))

    @property
    def checkpoint_folder(self) -> Path:
        return self.path / "checkpoints"

    @property
    def status(self) -> Status:
        status = self._status_record()["status"]
        died = status == "running" and holder_died(self.path / LOCK_FILE)
        return "interrupted" if died else status

    @property
    def error(self) -> str | None:
        return self._status_record().get("error")

    def set_status(self, status: Status, error: str | None = None) -> None:
        write_json(self.path / STATUS_FILE, {"status": status, "error": error})

    def progress(self) -> list[dict[str, float]]:
        """Rows with `env_steps`, `seconds` and that iteration's scalars.

        `return` and `length` are absent until the first episode has ended.
        """
        path = self.path / PROGRESS_FILE
        if not path.exists():
            return []
        # What follows the last newline is a row that is still being written.
        lines = path.read_bytes().split(b"\n")[:-1]
        try:
            return [json.loads(line) for line in lines]
        except ValueError as error:
            raise UserError(f"{path} has a damaged row: {error}. Delete that row.") from error

    def checkpoint(self, which: str = "latest") -> Checkpoint:
        """The `latest` or the `best` intact checkpoint, with its tensors on the CPU."""
        checkpoint = load_checkpoint(self.checkpoint_folder, which)
        if checkpoint is None:
            raise UserError(f"{self.path} has no checkpoint yet (the run is {self.status}).")
        return upgrade_checkpoint(checkpoint, self)

    def _status_record(self) -> dict[str, Any]:
        path = self.path / STATUS_FILE
        return read_json(path) if path.exists() else {"status": "pending"}


def create_run(path: Path, config: Mapping[str, Any], **history: Any) -> Run:
    """`history` holds further fields of `Run`."""
    packages = ("ray", "torch", "gymnasium", "numpy")
    versions = {"hca-rllib": __version__} | {name: metadata.version(name) for name in packages}
    record = {"config": to_json(with_names(config)), "versions": versions, **history}
    write_json(path / RUN_FILE, {"format": FORMAT_VERSION, **record})
    return open_run(path)


def open_run(saved: Any) -> Run:
    """Opens a run's folder or storage URI, what `HCA.save_to_path` wrote, a Tune checkpoint (path
    or object), or the last checkpoint of a Tune trial (folder or `Result`)."""
    if type(saved) is Run:
        return saved
    folder = _local(saved)
    if (folder / TUNE_RESULTS_FILE).is_file() and not (folder / RUN_FILE).is_file():
        checkpoints = sorted(folder.glob("checkpoint_*"))
        if not checkpoints:
            raise UserError(
                f"The Tune trial {folder} saved no checkpoint. Give the Tuner "
                "tune.CheckpointConfig(checkpoint_at_end=True)."
            )
        folder = checkpoints[-1]
    if not (folder / RUN_FILE).is_file():
        if (folder / RLLIB_CONFIG_FILE).is_file():
            raise UserError(
                f"{folder} holds pickles from hca-rllib 0.1, and loading those runs their code. If "
                "they are your own, convert them: HCA.from_checkpoint(OLD).save_to_path(NEW)."
            )
        inside = _runs_under(folder, saved)[0].path.relative_to(folder)
        raise UserError(f"{saved} is a folder of runs. Name one of them, such as {saved}/{inside}.")
    record = read_versioned(folder / RUN_FILE)
    if "env" not in record.get("config", ()):
        raise UserError(f"{folder / RUN_FILE} is damaged: it holds no settings.")
    return Run(folder, **settings_of(Run, record) | {"config": from_json(record["config"])})


def find_runs(path: str | os.PathLike[str]) -> list[Run]:
    """Every run at or under `path`: a run, a sweep, a Tune experiment, or a folder of those.

    A storage URI is downloaded without its checkpoints.
    """
    return _runs_under(_local(path, skip="checkpoints"), path)


def _local(saved: Any, skip: str | None = None) -> Path:
    if hasattr(saved, "filesystem"):  # Tune's Checkpoint, Result or ResultGrid
        scheme = saved.filesystem.type_name
        saved = saved.path if scheme == "local" else f"{scheme}://{saved.path}"
    store = Store.at(saved)
    store.pull(skip)
    return store.path


def _runs_under(folder: Path, location: object) -> list[Run]:
    from hca_rllib.experiments.tune_trials import find_trials

    trials = find_trials(folder)
    trial_folders = {trial.path for trial in trials}
    folders = [file.parent for file in sorted(folder.rglob(RUN_FILE)) if file.is_file()]
    runs = [*trials, *(open_run(each) for each in folders if each.parent not in trial_folders)]
    if not runs:
        raise UserError(f"There is no run in {location}. Name a folder that `hca train` wrote.")
    return runs


def read_versioned(path: Path) -> dict[str, Any]:
    record = read_json(path)
    version = record.get("format") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by `hca train`.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {version}, and this version of hca-rllib reads up to "
            f"{FORMAT_VERSION}. Upgrade hca-rllib."
        )
    return upgrade_record(record)


def settings_of(group: type, config: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `config` that are fields of the dataclass `group`."""
    return {each.name: config[each.name] for each in fields(group) if each.name in config}
