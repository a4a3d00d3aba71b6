"""What `hca explain` prints and writes, for a log or for a run."""

import os
from collections.abc import Iterator
from pathlib import Path

from hca_rllib.analysis.plots.earnings import draw_earnings
from hca_rllib.analysis.plots.explanation import draw_run
from hca_rllib.analysis.plots.saving import save_picture
from hca_rllib.errors import UserError
from hca_rllib.logs.csv_file import write_csv
from hca_rllib.logs.sources import is_log
from hca_rllib.tools.diagnose.request import is_run
from hca_rllib.tools.explain import log_words, words
from hca_rllib.tools.explain.earnings import Earnings
from hca_rllib.tools.explain.episodes import Explanation

Result = Earnings | Explanation


def check_csv(source: str, csv: Path | None) -> None:
    if csv and is_run(source) and not is_log(source):
        raise UserError("--csv writes a log's rows. For a run's episodes, use --json.")
    log = os.path.expanduser(source)
    if csv and csv.exists() and os.path.exists(log) and csv.samefile(log):
        raise UserError(f"--csv would overwrite the log {source}. Name another file.")


def describe(result: Result) -> str:
    return log_words.describe(result) if isinstance(result, Earnings) else words.describe(result)


def to_json(result: Result) -> str:
    return log_words.to_json(result) if isinstance(result, Earnings) else words.to_json(result)


def write(result: Result, csv: Path | None, picture: Path | None) -> Iterator[Path]:
    """Yields each file once it is written."""
    if csv and isinstance(result, Earnings):
        write_csv(result.rows, csv, result.log.table, result.log.decimal)
        yield csv
    if picture:
        figure = draw_earnings(result) if isinstance(result, Earnings) else draw_run(result)
        save_picture(figure, picture, dpi=90)
        yield picture
