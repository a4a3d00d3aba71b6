"""Reads what format 1 saved as if format 2 had. The files themselves stay as they are."""

import math
import random
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hca_rllib.experiments.checkpoints import FORMAT_VERSION, Checkpoint
from hca_rllib.experiments.files import read_json

if TYPE_CHECKING:
    from torch import Tensor

    from hca_rllib.experiments.run_folder import Run

FORMAT_KEY = "progress.format"  # among an algorithm's tensors; format 1 lacks it
# Settings that format 1 lacks, where what it did differs from their default.
FORMAT_1_BEHAVIOUR = {"redistribute": False, "adapt_spaces": False, "target_kl": None}


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """`record` is the content of run.json or of sweep.json."""
    if record["format"] == FORMAT_VERSION:
        return record
    if "experiment" in record:
        return record | {"draws": _format_1_draws(record["experiment"])}
    return record | {"config": FORMAT_1_BEHAVIOUR | record.get("config", {}), "stated": ["credit"]}


def _format_1_draws(experiment: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Format 1 did not record a search's draws, because it repeated them from this stream."""
    stream = random.Random(0)

    def draw(space: Mapping[str, Any]) -> Any:
        if "choice" in space:
            return stream.choice(space["choice"])
        if "uniform" in space:
            return float(f"{stream.uniform(*space['uniform']):.4g}")
        return float(f"{math.exp(stream.uniform(*map(math.log, space['loguniform']))):.4g}")

    search = experiment.get("search") or {}
    samples = (experiment.get("samples") or 10) if search else 1
    return [{key: draw(space) for key, space in search.items()} for _ in range(samples)]


def upgrade_checkpoint(checkpoint: Checkpoint, run: Run) -> Checkpoint:
    if checkpoint.format == FORMAT_VERSION:
        return checkpoint
    from hca_rllib.experiments.run_folder import SPACES_FILE
    from hca_rllib.learning.update import Updater
    from hca_rllib.networks.agent import Agent
    from hca_rllib.sampling.space_json import spaces_from_json

    spaces, settings = spaces_from_json(read_json(run.path / SPACES_FILE)), run.settings
    if ":" in settings.credit:  # the user's own: its state is as it was, and it may not be here
        settings = replace(settings, credit="gae")
    seed = run.config["seed"]
    fresh = Updater(Agent(spaces.spec, settings, seed), settings, seed).get_state()
    tensors = upgrade_tensors(checkpoint.tensors, fresh, run.settings.credit)
    return replace(checkpoint, tensors=tensors)


def upgrade_tensors(
    old: Mapping[str, Tensor], fresh: Mapping[str, Tensor], credit: str
) -> dict[str, Tensor]:
    """`fresh` is a new updater's state. It supplies what format 1 did not have."""
    import torch

    # Successes were counted only over the episodes that reported one, so that count starts anew.
    none, zero = torch.zeros(0, dtype=torch.float64), torch.zeros((), dtype=torch.float64)
    recent = {"successes": none, "step_rewards": none, "has_success": zero, "faults": zero}
    progress = {f"progress.recent.{name}": value for name, value in recent.items()}
    if credit == "gated":  # its evidence was about contexts that no longer exist
        old = {key: value for key, value in old.items() if not key.startswith("estimator.")}
    return {**fresh, **old, **progress, FORMAT_KEY: torch.tensor(FORMAT_VERSION)}
