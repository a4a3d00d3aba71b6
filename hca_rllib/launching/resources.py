"""What trials ask of a cluster, and refusals for what it could never give them."""

import logging
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hca_rllib.errors import UserError
from hca_rllib.experiments.files import write_atomically
from hca_rllib.experiments.recorder import not_shared

log = logging.getLogger(__name__)

_ASKED_BY = {
    "CPU": "num_env_runners or num_learners",
    "GPU": "num_gpus_per_learner or num_learners",
}


def demand(config: Mapping[str, Any]) -> dict[str, float]:
    """As RLlib counts: a CPU for the trial, each runner, and each learner that has no GPU."""
    learners, gpus = config["num_learners"], config["num_gpus_per_learner"] or 0
    cpus = 1 + config["num_env_runners"] + (0 if gpus else learners)
    return {"CPU": cpus, "GPU": gpus * max(learners, 1)}


def cluster_can_grow() -> bool:
    """True under KubeRay and `ray up`, not under `ray start`. Its limits are not published."""
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    return is_autoscaler_v2(fetch_from_server=True)


def require(demands: Sequence[Mapping[str, float]], owner: str) -> None:
    """Ray would leave a request that it cannot meet pending for ever."""
    import ray

    supply = ray.cluster_resources()
    for kind, settings in _ASKED_BY.items():
        needed, present = max(one[kind] for one in demands), supply.get(kind, 0)
        if needed > present:
            shortage = f"A run needs {needed:g} {kind}s, and {owner} has {present:g}."
            if not cluster_can_grow():
                raise UserError(f"{shortage} Lower {settings}.")
            log.warning("%s Waiting for the autoscaler; `ray status` shows its progress.", shortage)


def require_shared(folder: Path) -> None:
    """Every node must see a file that is written to `folder` here."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    marker = folder / f".shared-{secrets.token_hex(8)}"
    write_atomically(marker, b"")
    look = ray.remote(num_cpus=0)(lambda: marker.exists())
    try:
        answers = [
            look.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            ).remote()
            for node in others
        ]
        for node, seen in zip(others, ray.get(answers), strict=True):
            if not seen:
                raise not_shared(str(folder), f"the node {node['NodeManagerAddress']}")
    finally:
        marker.unlink()
