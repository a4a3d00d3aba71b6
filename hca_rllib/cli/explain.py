import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from hca_rllib.cli import log_options, run_options


def explain(
    context: typer.Context,
    source: log_options.Source,
    csv: Annotated[
        Path | None,
        run_options.output_file("Write a log's rows here, with `earned`.", ".csv", ".tsv"),
    ] = None,
    out: Annotated[
        Path | None,
        run_options.output_file(
            "The picture. Default: explain.png, or none with --json.", ".png", ".svg"
        ),
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, max=20, metavar="N", help="Of a run.")] = 3,
    max_steps: Annotated[
        int, typer.Option(min=1, max=4000, metavar="N", help="Cut an episode that lasts longer.")
    ] = 1000,
    checkpoint: run_options.Checkpoint = "latest",
    seed: run_options.Seed = 0,
    as_json: run_options.Json = False,
    episode: log_options.Episode = None,
    action: log_options.Action = None,
    reward: log_options.Reward = None,
    probability: log_options.Probability = None,
    order: log_options.Order = None,
    drop: log_options.Drop = None,
    decimal: log_options.Decimal = None,
) -> None:
    """Show what each decision earned, whenever it was paid. Starts no Ray."""
    from hca_rllib.tools.explain import api, output

    output.check_csv(source, csv)
    with redirect_stdout(sys.stderr):  # What an env prints must not spoil the JSON.
        result = api.explain(
            source,
            checkpoint=checkpoint,
            episodes=episodes,
            max_steps=max_steps,
            seed=seed,
            **log_options.given(context),
        )
    print(output.to_json(result) if as_json else output.describe(result))
    for path in output.write(result, csv, out or (None if as_json else Path("explain.png"))):
        print(f"Wrote {path}", file=sys.stderr)
