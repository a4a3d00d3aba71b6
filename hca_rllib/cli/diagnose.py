import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from hca_rllib.cli import run_options


def diagnose(
    env: Annotated[str, typer.Argument(help="An env id, or module:Id.")],
    policy: Annotated[
        str | None, typer.Option(metavar="RUN", help="Play this run's policy, not a uniform one.")
    ] = None,
    steps: Annotated[
        str, typer.Option(metavar="N", help="Env steps for each policy, such as 1e6.")
    ] = "100000",
    seed: run_options.Seed = 0,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="env_config.noise=2, or gamma=0.99."),
    ] = None,
    out: Annotated[Path, run_options.output_file("The picture.")] = Path("diagnosis.png"),
    as_json: run_options.Json = False,
) -> None:
    """Measure how much an env's rewards say about its actions. Starts no Ray."""
    from hca_rllib.analysis.plots import diagnosis as picture
    from hca_rllib.analysis.plots.saving import check_picture_path, save_picture
    from hca_rllib.tools.diagnose import diagnosis, findings
    from hca_rllib.tools.diagnose.request import read_request

    check_picture_path(out)
    with redirect_stdout(sys.stderr):  # What an env prints must not spoil the JSON.
        result = diagnosis.diagnose(
            **read_request(env, policy, steps, assignments or ()), seed=seed, announce=print
        )
    print(json.dumps(result) if as_json else "\n".join(findings.describe(result)))
    save_picture(picture.draw(result), out)
    print(f"Wrote {out}", file=sys.stderr)
