from pathlib import Path
from typing import Annotated

import typer

from hca_rllib.cli import run_options


def report(
    folders: Annotated[
        list[str],
        typer.Argument(metavar="DIR...", help="Runs, sweeps, folders of them, or storage URIs."),
    ],
    out: Annotated[Path, run_options.output_file("The page.", ".html")] = Path("report.html"),
    metric: Annotated[
        str, typer.Option(metavar="NAME", help="A logged scalar, such as success_rate.")
    ] = "return",
    thresholds: Annotated[
        list[str] | None,
        typer.Option("--threshold", metavar="[TASK=]VALUE", help="Count the steps to this score."),
    ] = None,
    png: Annotated[bool, typer.Option("--png", help="Also write each task's curves.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Also write the numbers.")] = False,
) -> None:
    """Compare runs on one self-contained page. Works while they are still training."""
    from hca_rllib.tools.report.page import write_report

    print(write_report(folders, out, metric, thresholds or (), png, csv))
