"""Chooses how many processes step the envs, and whether the learner takes a GPU."""

import math
import os
from contextlib import suppress
from pathlib import Path

from hca_rllib.networks.spec import AgentSpec
from hca_rllib.settings import Settings

# Below this a step is mostly Python's overhead, and the update is what takes the time.
CHEAP_STEP_SECONDS = 30e-6
# What a worker must save to be started, and what it costs each step to wait for one.
_START_SECONDS, _ROUND_TRIP_SECONDS = 1.5, 60e-6
# Weights times steps in a minibatch. Below this, launching a GPU's kernels takes longer.
_LEAST_GPU_WORK = 10**7


def available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    cores = len(allowed) if allowed else os.cpu_count() or 1
    folders = [cgroup, cgroup / "cpu"]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[2].lstrip("/"))
            folders += [root / part for root in folders[:2] for part in (own, *own.parents)]
    for folder in folders:
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):  # no such file, or a quota of "max"
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def gains_from_a_gpu(spec: AgentSpec, settings: Settings) -> bool:
    weights = spec.plain_weights(settings)
    return weights is None or weights * settings.minibatch_size >= _LEAST_GPU_WORK


def choose_workers(
    step_seconds: float, num_envs: int, cores: int, steps: int, in_lock_step: bool
) -> tuple[int, str]:
    """How many workers finish `steps` soonest, and if none, why.

    Workers `in_lock_step` wait for the training process to act at every step.
    """
    if min(cores, num_envs) < 2:
        return 0, "one core was given" if cores < 2 else "there is one copy"

    def seconds(workers: int) -> float:
        waits = _ROUND_TRIP_SECONDS * (2 + workers) if in_lock_step else 0
        return math.ceil(num_envs / workers) * step_seconds + waits

    workers = min(range(2, min(cores, num_envs) + 1), key=seconds)
    saved = step_seconds - seconds(workers) / num_envs
    if step_seconds < CHEAP_STEP_SECONDS or saved < step_seconds / 5:
        return 0, "the env is too quick to gain from more"
    if saved * steps < _START_SECONDS:
        return 0, "the run is too short to gain from more"
    return workers, ""
