"""Checkpoints: one safetensors file each, named by step count, with a checksum."""

import json
import logging
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from hca_rllib.errors import UserError
from hca_rllib.experiments.files import PARTIAL, write_atomically

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

# The newest, and one to fall back on.
KEEP_LATEST = 2
BEST_FILE = "best.safetensors"
FORMAT_VERSION = 2


class DamagedCheckpoint(UserError):
    """A checkpoint file that does not hold what was written to it."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    env_steps: int
    seconds: float
    mean_return: float | None
    tensors: dict[str, Tensor]
    scored_by: str = "return"  # scores that were measured in different ways do not compare
    format: int = 1  # of the file; `Run.checkpoint` gives today's tensors from any


def checkpoint_paths(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("step-*.safetensors"))


def saved_steps(folder: Path) -> int:
    """The step count of the newest checkpoint, without reading it."""
    return max(
        (int(path.stem.removeprefix("step-")) for path in checkpoint_paths(folder)), default=0
    )


def save_checkpoint(
    folder: Path,
    tensors: Mapping[str, Tensor],
    env_steps: int,
    seconds: float = 0.0,
    mean_return: float | None = None,
) -> Path:
    """Write a checkpoint, then delete all but the latest ones."""
    path = folder / f"step-{env_steps:012d}.safetensors"
    write_checkpoint(Checkpoint(path, env_steps, seconds, mean_return, dict(tensors)))
    for old in checkpoint_paths(folder)[:-KEEP_LATEST]:
        old.unlink()
    return path


def write_checkpoint(checkpoint: Checkpoint) -> None:
    from safetensors.torch import save

    facts: dict[str, Any] = vars(checkpoint) | {"format": FORMAT_VERSION}
    path, tensors = facts.pop("path"), facts.pop("tensors")
    # Copies, because safetensors refuses tensors that share memory.
    on_cpu = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    metadata = {"facts": json.dumps(facts), "crc32": _checksum(on_cpu, facts)}
    write_atomically(path, save(on_cpu, metadata))


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with safe_open(path, framework="pt", device="cpu") as file:
            metadata = file.metadata()
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        facts = json.loads(metadata["facts"])
        if metadata["crc32"] != _checksum(tensors, facts):
            raise ValueError("wrong checksum")
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise DamagedCheckpoint(f"Checkpoint {path} is damaged ({error}).") from error
    return Checkpoint(path, tensors=tensors, **facts)


def load_checkpoint(folder: Path, which: str = "latest") -> Checkpoint | None:
    """The `latest` or `best` intact checkpoint, with a warning for each damaged one passed over."""
    if which not in ("latest", "best"):
        raise UserError(f"The checkpoint must be 'latest' or 'best', not {which!r}.")
    paths = checkpoint_paths(folder)
    # Format 1 has no file for the best, and keeps it among the others.
    paths = [*folder.glob(BEST_FILE), *_best_first(paths)] if which == "best" else paths[::-1]
    for path in paths:
        try:
            return read_checkpoint(path)
        except DamagedCheckpoint as error:
            log.warning("%s Falling back to the one before it.", error)
    if paths:
        raise UserError(
            f"Every checkpoint in {folder} is damaged. Restore them from a backup, "
            "or delete that folder to train from the start."
        )
    return None


def set_aside_after(folder: Path, resumed: Checkpoint | None) -> None:
    """Clear away what a crash left: half-written files, and damaged checkpoints past `resumed`."""
    for path in folder.glob(f"*{PARTIAL}"):
        path.unlink()
    for path in checkpoint_paths(folder):
        if resumed and path > resumed.path:
            path.replace(path.with_suffix(".damaged"))


def _best_first(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (_mean_return(path), path), reverse=True)


def _mean_return(path: Path) -> float:
    try:
        with safe_open(path, framework="np") as file:
            return float(json.loads(file.metadata()["facts"])["mean_return"])
    except SafetensorError, OSError, KeyError, TypeError, ValueError:
        return float("-inf")  # damaged, or saved before any episode had ended


def _checksum(tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> str:
    import torch

    crc = zlib.crc32(json.dumps(facts).encode())
    for name in sorted(tensors):
        crc = zlib.crc32(name.encode(), crc)
        if tensors[name].numel():
            crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
