"""Sends an experiment to a cluster as a Ray job, with the user's code and this package."""

import asyncio
import logging
import os
import re
import shlex
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.experiment import Experiment
from hca_rllib.launching.launch import require_lasting
from hca_rllib.launching.upload import EXPERIMENT_FILE, gather

# `ray job stop` would otherwise kill the job three seconds after asking it to save.
_JOB_VARIABLES = {"RAY_JOB_STOP_WAIT_TIME_S": "150"}
RECONNECTS = 30
RECONNECT_S = 2.0


def submit_job(experiment: Experiment, address: str, out: str | None, detach: bool) -> int:
    """Gives the exit status. Ray reads the token from RAY_AUTH_TOKEN or ~/.ray/auth_token."""
    train = ["python", "-m", "hca_rllib.cli", "train", EXPERIMENT_FILE]
    command = shlex.join([*train, "--out", require_lasting(out)])
    if not re.match("https?://", address):
        raise UserError(
            f"--address must be the dashboard's URL (http://127.0.0.1:8265), not {address!r}."
        )
    # Ray would let these override the address that the user gave.
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        os.environ.pop(name, None)

    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobStatus, JobSubmissionClient

    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory(prefix="hca-job-") as upload:
            gather(experiment, Path.cwd(), Path(upload))
            client = JobSubmissionClient(address)
            runtime_env = {"working_dir": upload, "env_vars": _JOB_VARIABLES}
            job = client.submit_job(entrypoint=command, runtime_env=runtime_env)
    except AuthenticationError as error:
        raise UserError(
            f"{address} refused the token. Set RAY_AUTH_TOKEN to the cluster's token."
        ) from error
    except (OSError, RuntimeError) as error:
        raise UserError(f"Cannot submit to {address}: {error}") from error
    target = f"--address {shlex.quote(address)} {job}"
    hints = f"Follow it: ray job logs --follow {target}\nStop it:   ray job stop {target}"
    print(f"Submitted {job}. Results go to {out}.\n{hints}", flush=True)
    if detach:
        return 0
    try:
        info = _follow(client, job)
    except KeyboardInterrupt:
        print(f"\nThe job goes on.\n{hints}")
        return 130
    if info is None:
        raise UserError(f"Lost the connection to {address}. The job is not stopped.\n{hints}")
    if info.status != JobStatus.SUCCEEDED:
        reason = (info.message or "").partition(", last available logs")[0]
        raise UserError(f"Job {job} is {info.status.value.lower()}. {reason}")
    return 0


def _follow(client: Any, job: str) -> Any:
    """Prints the job's log, and gives its record once it has ended, or None if out of reach."""
    from aiohttp import ClientError

    printed = 0

    async def stream() -> None:
        nonlocal printed
        received = 0
        async for text in client.tail_job_logs(job):  # from the log's start, each time
            print(text[max(printed - received, 0) :], end="", flush=True)
            received += len(text)
            printed = max(printed, received)

    failures = 0
    while failures < RECONNECTS:
        failures += 1
        with suppress(OSError, RuntimeError, ClientError):
            asyncio.run(stream())
            if (info := client.get_job_info(job)).status.is_terminal():
                return info
        with suppress(OSError, RuntimeError):
            # A proxy closes a connection that is quiet. Only a server that is gone counts.
            if not client.get_job_status(job).is_terminal():
                failures = 0
        time.sleep(RECONNECT_S)
    return None
