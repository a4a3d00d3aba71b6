"""`hca explain` as a function."""

from typing import Any

from hca_rllib.errors import UserError
from hca_rllib.experiments.run_folder import open_run
from hca_rllib.logs.log import read_log
from hca_rllib.logs.sources import is_log
from hca_rllib.logs.table import Columns
from hca_rllib.optimization.threads import one_thread
from hca_rllib.tools.diagnose.request import is_run
from hca_rllib.tools.explain.earnings import Earnings, explain_log
from hca_rllib.tools.explain.episodes import Explanation, explain_run
from hca_rllib.tools.explain.random_log import random_log


def explain(
    source: Any,
    *,
    checkpoint: str = "latest",
    episodes: int = 3,
    max_steps: int = 1000,
    seed: int = 0,
    **columns: Any,
) -> Earnings | Explanation:
    """`Earnings` for a DataFrame, a log file, a Minari dataset or an env id; else a run's episodes.

    `columns` name a log's columns, as the command's flags do. See docs/logs.md.
    """
    with one_thread():
        if is_log(source):
            return explain_log(read_log(source, Columns(**columns)), seed)
        if columns:
            raise UserError(f"--{min(columns)} is for logs, and {source} is no table or dataset.")
        if is_run(source):
            return explain_run(open_run(source), checkpoint, episodes, max_steps, seed)
        return explain_log(read_log(random_log(source, seed), Columns()), seed)
