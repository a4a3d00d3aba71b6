"""Connects to the cluster that RAY_ADDRESS names, or starts a Ray that stays on this machine."""

from __future__ import annotations

import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from hca_rllib.errors import UserError


def cluster_address() -> str | None:
    """Ray Jobs sets this for every job."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def configure_ray() -> None:
    """Call before Ray is imported: it reads some of these only then."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # Ray starts through `connected`, or not at all
    if not cluster_address():
        # On every system, this makes a node take 127.0.0.1 and listen there alone.
        # Otherwise it finds its address by opening a socket toward a public DNS server.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        # Given no token, Ray would write one to ~/.ray.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextmanager
def connected() -> Iterator[None]:
    import ray

    if ray.is_initialized():
        yield
        return
    try:
        if address := cluster_address():
            _connect(address)
            yield
        else:
            with tempfile.TemporaryDirectory(prefix="hca-ray-", ignore_cleanup_errors=True) as home:
                _start(Path(home))
                yield
    finally:
        ray.shutdown(wait_for_processes=True)


def _connect(address: str) -> None:
    import ray

    if "://" in address:
        raise UserError(
            f"RAY_ADDRESS is {address}. Send the job there with `hca submit`, "
            "or unset RAY_ADDRESS to train on this machine."
        )
    try:
        ray.init(address)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise UserError(f"Cannot join the cluster at RAY_ADDRESS={address}: {error}") from error


def _start(home: Path) -> None:
    import ray
    from ray._private import services

    # The head asks the cloud metadata addresses who hosts it, even with usage statistics off,
    # unless it finds this file in its home. Workers get the real home back, for users' envs.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    workers = {"env_vars": {"HOME": str(Path.home())}}
    # `kill %1` and `timeout` signal a whole process group, and Ray must live until runs have saved.
    # Only on Linux do its processes end with this one without sharing that group.
    start_apart = services.ConsolePopen
    if sys.platform == "linux":
        start_apart = partial(start_apart, process_group=0)
    with (
        patch.dict(os.environ, HOME=str(home), PYTHONUSERBASE=site.getuserbase()),
        patch.object(services, "ConsolePopen", start_apart),
    ):
        # Looking for a TPU's type would ask a metadata address too.
        ray.init("local", include_dashboard=False, resources={"TPU": 0}, runtime_env=workers)
