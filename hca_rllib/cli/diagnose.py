import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from hca_rllib.cli import log_options, run_options


def diagnose(
    context: typer.Context,
    source: log_options.Source,
    policy: Annotated[
        str | None, typer.Option(metavar="RUN", help="Play this run's policy, not a uniform one.")
    ] = None,
    steps: Annotated[
        str | None, typer.Option(metavar="N", help="Env steps for each policy. Default: 1e5.")
    ] = None,
    seed: run_options.Seed = 0,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="env_config.noise=2, or gamma=0.99."),
    ] = None,
    out: Annotated[Path, run_options.output_file("The picture.")] = Path("diagnosis.png"),
    as_json: run_options.Json = False,
    episode: log_options.Episode = None,
    action: log_options.Action = None,
    reward: log_options.Reward = None,
    probability: log_options.Probability = None,
    order: log_options.Order = None,
    drop: log_options.Drop = None,
    decimal: log_options.Decimal = None,
) -> None:
    """Measure how much actions change the rewards, and how late. Starts no Ray."""
    from hca_rllib.analysis.plots.diagnosis import draw
    from hca_rllib.analysis.plots.saving import check_picture_path, save_picture
    from hca_rllib.tools.diagnose import api, findings

    check_picture_path(out)
    with redirect_stdout(sys.stderr):  # What an env prints must not spoil the JSON.
        result = api.diagnose(
            source,
            policy=policy,
            steps=steps,
            assignments=assignments or (),
            seed=seed,
            announce=print,
            **log_options.given(context),
        )
    print(json.dumps(result) if as_json else "\n".join(findings.describe(result)))
    if figure := draw(result):
        save_picture(figure, out)
    print(f"Wrote {out}" if figure else f"Nothing to draw: {out} was not written.", file=sys.stderr)
