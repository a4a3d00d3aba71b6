"""`hca diagnose` as a function."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from hca_rllib.errors import UserError
from hca_rllib.logs.log import read_log
from hca_rllib.logs.sources import is_log
from hca_rllib.logs.table import Columns
from hca_rllib.optimization.threads import one_thread
from hca_rllib.tools.diagnose.diagnosis import diagnose_env
from hca_rllib.tools.diagnose.log_diagnosis import diagnose_log
from hca_rllib.tools.diagnose.request import is_run, read_request

DEFAULT_STEPS = 100_000


def diagnose(
    source: Any,
    *,
    policy: str | os.PathLike[str] | None = None,
    steps: int | str | None = None,
    assignments: Sequence[str] = (),
    seed: int = 0,
    announce: Callable[[str], None] = lambda _: None,
    **columns: Any,
) -> dict[str, Any]:
    """The JSON of `hca diagnose` for a DataFrame, a log file, a Minari dataset, an env id or a run.

    `columns` name a log's columns, as the command's flags do. See docs/logs.md.
    """
    with one_thread():
        if is_log(source):
            if policy or steps or assignments:
                raise UserError("--policy, --steps and --set are for envs. A log is read whole.")
            return diagnose_log(read_log(source, Columns(**columns)), seed)
        if columns:
            raise UserError(f"--{min(columns)} is for logs, and {source} is no table or dataset.")
        if is_run(source):
            source, policy = None, policy or source
        request = read_request(source, policy, steps or DEFAULT_STEPS, assignments)
        return diagnose_env(**request, seed=seed, announce=announce)
