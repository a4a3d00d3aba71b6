"""RLlib's checkpoints, written and read as run folders."""

import json
import pickle
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from pyarrow.fs import FileSelector, FileSystem, LocalFileSystem, copy_files
from ray import cloudpickle
from torch import Tensor

from hca_rllib.errors import UserError
from hca_rllib.experiments.checkpoints import checkpoint_paths, save_checkpoint
from hca_rllib.experiments.files import write_atomically, write_json
from hca_rllib.experiments.lossless import as_text
from hca_rllib.experiments.migrations import FORMAT_1_BEHAVIOUR
from hca_rllib.experiments.run_folder import (
    PROGRESS_FILE,
    RLLIB_CONFIG_FILE,
    RUN_FILE,
    SPACES_FILE,
    create_run,
    open_run,
)
from hca_rllib.experiments.storage import is_uri
from hca_rllib.rllib import internals
from hca_rllib.rllib.config import HCAConfig
from hca_rllib.rllib.module import to_tensors
from hca_rllib.rllib.refusals import WORKING

_OF_THE_RUN_ALONE = ("steps", "init_from", "callbacks", "wandb", "mlflow")


def new_folder() -> str:
    return tempfile.mkdtemp(prefix="hca-checkpoint-")


def write_algorithm(folder: Path, algorithm: Any, given: HCAConfig) -> None:
    """`given` is the config as the user gave it, so that a checkpoint from a GPU opens on a CPU."""
    if any(folder.glob("events.out.tfevents.*")):
        raise UserError(f"{folder} holds a run's own record. Save the algorithm somewhere else.")
    tensors, rows = algorithm.get_tensors(), algorithm.reporter.rows
    steps, last = algorithm.env_steps, rows[-1] if rows else {}
    folder_of_checkpoints = folder / "checkpoints"
    # Later ones would be taken for the latest. Earlier ones stay until this one is safe.
    for old in checkpoint_paths(folder_of_checkpoints):
        if int(old.stem.removeprefix("step-")) > steps:
            old.replace(old.with_suffix(".replaced"))
    new = save_checkpoint(
        folder_of_checkpoints, tensors, steps, last.get("seconds", 0.0), last.get("return")
    )
    for old in set(folder_of_checkpoints.iterdir()) - {new}:
        old.unlink()
    write_json(folder / SPACES_FILE, algorithm.spaces_record)
    write_atomically(folder / PROGRESS_FILE, "".join(f"{json.dumps(r)}\n" for r in rows).encode())
    known = {"seed": algorithm.config.seed, "steps": given.steps or max(steps, 1)}
    run = create_run(folder, given.to_settings() | known, iteration=algorithm.iteration)
    run.set_status("finished")
    (folder / RLLIB_CONFIG_FILE).unlink(missing_ok=True)
    if _needs_pickle(type(algorithm), given, run.config):
        recipe = {"class": type(algorithm), "ctor_args_and_kwargs": ((given.get_state(),), {})}
        write_atomically(folder / RLLIB_CONFIG_FILE, cloudpickle.dumps(recipe))


def _needs_pickle(kind: type, given: HCAConfig, recorded: Mapping[str, Any]) -> bool:
    """Whether the algorithm has objects, or settings of RLlib's own, that JSON did not take."""
    plain = HCAConfig()
    if kind is not plain.algo_class or '"$object"' in as_text(recorded):
        return True
    if any(callable(getattr(given, name)) for name in ("env", "credit", "encoder")):
        return True  # its name may mean nothing to another process
    others = WORKING - {"algo_class", *recorded, *internals.BOOKKEEPING, internals.BATCH_SIZE}
    return any(getattr(given, name) != getattr(plain, name) for name in others)


def read_recipe(folder: Path) -> tuple[type | None, HCAConfig]:
    """The class, if it was stored, and the config."""
    if not (folder / RLLIB_CONFIG_FILE).exists():
        # What the run did on its way, such as its callbacks, is no part of the algorithm.
        settings = open_run(folder).config | dict.fromkeys(_OF_THE_RUN_ALONE)
        return None, HCAConfig().update_from_settings(settings)
    recipe = _unpickled(folder / RLLIB_CONFIG_FILE)
    state = recipe["ctor_args_and_kwargs"][0][0]
    state = FORMAT_1_BEHAVIOUR | state if _is_format_1(folder) else state | {"init_from": None}
    return recipe["class"], HCAConfig.from_state(state)


def _is_format_1(folder: Path) -> bool:
    """Version 0.1 saved RLlib's own tree of pickles."""
    return (folder / "learner_group").is_dir() and not (folder / RUN_FILE).exists()


def read_algorithm(folder: Path) -> tuple[dict[str, Tensor], list[dict[str, float]], int]:
    """Its tensors, the rows of its curve, and its count of iterations."""
    if not _is_format_1(folder):
        run = open_run(folder)
        return run.checkpoint().tensors, (rows := run.progress()), run.iteration or len(rows)
    state = _unpickled(folder / "algorithm_state.pkl")
    learner = folder / "learner_group" / "learner"
    weights = _unpickled(learner / "rl_module" / "default_policy" / "module_state.pkl")
    arrays = {f"agent.{key}": value for key, value in weights.items()}
    arrays |= _unpickled(learner / "state.pkl")["optimizer"]
    return to_tensors(arrays | state["progress"]), [], state["training_iteration"]


def _unpickled(path: Path) -> Any:
    return pickle.loads(path.read_bytes())


@contextmanager
def local_folder(path: Any, filesystem: Any, write: bool = False) -> Iterator[Path]:
    """`path` itself, or a copy of it where it lies on other storage."""
    if hasattr(path, "filesystem"):  # Tune's Checkpoint
        path, filesystem = path.path, path.filesystem
    if not is_uri(path) and (filesystem is None or filesystem.type_name == "local"):
        yield Path(path).expanduser().resolve()
        return
    remote, root = (filesystem, str(path)) if filesystem else FileSystem.from_uri(path)
    entries = remote.get_file_info(FileSelector(root, recursive=True, allow_not_found=True))
    names = [PurePosixPath(entry.path).relative_to(root) for entry in entries if entry.is_file]
    with tempfile.TemporaryDirectory(prefix="hca-") as copy:
        for name in (name for name in names if ".." not in name.parts):
            with remote.open_input_stream(f"{root}/{name}") as file:
                write_atomically(Path(copy, name), file.read())
        yield Path(copy)
        if write:
            remote.create_dir(f"{root}/checkpoints")
            copy_files(copy, root, LocalFileSystem(), remote)
            for name in (name for name in names if not Path(copy, name).exists()):
                remote.delete_file(f"{root}/{name}")
