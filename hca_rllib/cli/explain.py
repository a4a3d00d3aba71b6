import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from hca_rllib.cli import run_options


def explain(
    run: run_options.RunFolder,
    out: Annotated[
        Path | None,
        run_options.output_file(
            "The picture. Default: explain.png, or none with --json.", ".png", ".svg"
        ),
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, max=20, metavar="N", help="How many.")] = 3,
    max_steps: Annotated[
        int, typer.Option(min=1, max=4000, metavar="N", help="Cut an episode that lasts longer.")
    ] = 1000,
    checkpoint: run_options.Checkpoint = "latest",
    seed: run_options.Seed = 0,
    as_json: run_options.Json = False,
) -> None:
    """Draw which actions get the credit for which rewards, beside what GAE would credit."""
    from hca_rllib.analysis.plots.explanation import write_picture
    from hca_rllib.experiments.run_folder import open_run
    from hca_rllib.tools.explain.episodes import explain_run
    from hca_rllib.tools.explain.words import describe, to_json

    with redirect_stdout(sys.stderr):  # What an env prints must not spoil the JSON.
        explanation = explain_run(open_run(run), checkpoint, episodes, max_steps, seed)
        if out or not as_json:
            write_picture(explanation, out := out or Path("explain.png"))
    print(to_json(explanation) if as_json else f"{describe(explanation)}\nWrote {out}")
