"""Starts the learners, and joins them in one process group."""

import os
import socket
import tempfile
from ipaddress import ip_address
from typing import Any

import ray
import torch
import torch.distributed as dist
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from hca_rllib.networks.spec import AgentSpec
from hca_rllib.rllib.internals import RemoteLearnerGroup, auto_start_ray
from hca_rllib.rllib.remote import all_or_first_error
from hca_rllib.sampling.layout import gains_from_a_gpu


def gpus_for_each_learner(config: Any, spec: AgentSpec) -> float:
    """Unless the config says otherwise: one where that is quicker and every learner can have one.

    A trial gets none.
    """
    if config.num_gpus_per_learner is not None:
        return config.num_gpus_per_learner
    if not gains_from_a_gpu(spec, config.settings):
        return 0
    if ray.is_initialized() and ray.util.get_current_placement_group():
        return 0
    if not config.num_learners:
        return int(torch.cuda.is_available())
    auto_start_ray()
    enough = ray.cluster_resources().get("GPU", 0) >= config.num_learners
    return int(enough and torch.backends.cuda.is_built())


def gradient_backend(gpus_each: float) -> str:
    """NCCL refuses two learners on one GPU. Gloo sums CUDA tensors through host memory."""
    return "nccl" if gpus_each >= 1 and dist.is_nccl_available() else "gloo"


def start_learners(config: Any, module_spec: Any) -> LearnerGroup:
    if not config.num_learners:
        return LearnerGroup(config=config, module_spec=module_spec)
    actors = [
        ray.remote(config.learner_class)
        .options(**_resources(config, rank))
        .remote(config=config, module_spec=module_spec)
        for rank in range(config.num_learners)
    ]
    group = RemoteLearnerGroup(config, actors)
    try:
        with tempfile.TemporaryDirectory(prefix="hca-learners-") as folder:
            # Torch's own meeting point listens on every interface, with no token.
            is_local = ip_address(ray.util.get_node_ip_address()).is_loopback
            url = (
                f"file://{folder}/store" if is_local else ray.get(actors[0].apply.remote(_tcp_url))
            )
            calls = [actor.apply.remote(_join, rank, url) for rank, actor in enumerate(actors)]
            all_or_first_error(calls)
    except BaseException:
        group.shutdown()
        raise
    return group


def _resources(config: Any, rank: int) -> dict[str, Any]:
    gpus, cpus = config.num_gpus_per_learner, config.num_cpus_per_learner
    options = {"num_gpus": gpus, "num_cpus": int(not gpus) if cpus == "auto" else cpus}
    if trial := ray.util.get_current_placement_group():  # its last bundles are the learners'
        bundle = trial.bundle_count - config.num_learners + rank
        options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(trial, bundle)
    return options | {"resources": config.custom_resources_per_learner}


def _tcp_url(_: Any) -> str:
    host = ray.util.get_node_ip_address()
    with socket.create_server((host, 0)) as probe:
        return f"tcp://{host}:{probe.getsockname()[1]}"


def _join(learner: Any, rank: int, url: str) -> None:
    config = learner.config
    if url.startswith("file:"):
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, socket.if_indextoname(1))  # loopback
    if config.num_learners > 1:
        backend = gradient_backend(config.num_gpus_per_learner)
        dist.init_process_group(backend, url, rank=rank, world_size=config.num_learners)
    learner.build()
