"""Connects to the cluster that RAY_ADDRESS names, or starts a Ray that stays on this machine."""

import logging
import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path

from hca_rllib.errors import UserError

# On every system, this makes a node take 127.0.0.1 and listen there alone.
# Otherwise it finds its address by opening a socket toward a public DNS server.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Looking for a TPU's type would ask a metadata address. The head ends when its input does.
_HEAD = """
import os, sys, ray
context = ray.init("local", include_dashboard=False, resources={"TPU": 0}, log_to_driver=False)
os.write(int(sys.argv[1]), context.address_info["gcs_address"].encode() + b"\\n")
sys.stdin.read(1)
ray.shutdown(wait_for_processes=True)
"""


def cluster_address() -> str | None:
    """Ray Jobs sets this for every job."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def configure_ray() -> None:
    """For a process that is ours alone. Call it before Ray is imported."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # Ray starts through this module, or not at all
    os.environ.update({} if cluster_address() else _LOOPBACK)


@cache
def _token() -> str:
    """One for the process, since Ray reads it only once. Given none, Ray would write to ~/.ray."""
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        return token
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    return file.read_text().strip() if file.is_file() else secrets.token_hex(32)


def on_loopback() -> AbstractContextManager[None]:
    """Keeps this process from looking for its network address, unless it is part of a cluster."""
    from hca_rllib.rllib.internals import loopback_address

    return nullcontext() if cluster_address() or is_connected() else loopback_address()


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


def is_connected() -> bool:
    """Whether the caller has started Ray already."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def connected() -> Iterator[None]:
    with starting() as connect:
        connect()
        yield


@contextmanager
def starting() -> Iterator[Callable[[], None]]:
    """Gives the function that connects. A private Ray starts meanwhile, in the background."""
    if is_connected():
        yield lambda: None
        return
    with ExitStack() as stack:
        address = cluster_address()
        wait_for_head = None if address else stack.enter_context(_head())

        def connect() -> None:
            import ray

            stack.callback(ray.shutdown)
            _join_private(wait_for_head()) if wait_for_head else _join_cluster(str(address))

        yield connect


def _join_cluster(address: str) -> None:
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


def _join_private(address: str) -> None:
    import ray

    # Workers get the real home back, for users' envs.
    workers = {"env_vars": {"HOME": str(Path.home())}}
    with on_loopback():
        ray.init(address, runtime_env=workers, logging_level=logging.WARNING)


def head_environment(home: Path) -> dict[str, str]:
    """The head asks the cloud metadata addresses who hosts it, even with usage statistics off,
    unless it finds this file in its home."""
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        **os.environ,
        **_LOOPBACK,
        "RAY_USAGE_STATS_ENABLED": "0",
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        # Workers that Ray starts ahead of time would have the wrong home, and go unused.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }


@contextmanager
def _head() -> Iterator[Callable[[], str]]:
    """Gives a function that waits for the head's address.

    The head has a process group of its own: `kill %1` and `timeout` signal a whole group, and Ray
    must live until the runs have saved.
    """
    with ExitStack() as stack:
        stack.enter_context(environment({"RAY_AUTH_TOKEN": _token()}))
        temporary = tempfile.TemporaryDirectory(prefix="hca-ray-", ignore_cleanup_errors=True)
        home = Path(stack.enter_context(temporary))
        reading, writing = os.pipe()
        answer = stack.enter_context(open(reading))
        with open(home / "output", "w") as output, open(writing, "w"):
            head = subprocess.Popen(
                [sys.executable, "-P", "-c", _HEAD, str(writing)],
                env=head_environment(home),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[writing],
                process_group=0,
            )

        def wait_for_address() -> str:
            if address := answer.readline().strip():
                answer.close()
                return address
            raise UserError(f"Ray did not start: {(home / 'output').read_text()[-2000:]}")

        try:
            yield wait_for_address
        finally:
            if not answer.closed:  # it was never needed, and may be half started
                with suppress(ProcessLookupError):
                    os.killpg(head.pid, signal.SIGKILL)
            head.communicate(b"x")
