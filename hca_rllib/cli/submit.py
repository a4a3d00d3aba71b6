from typing import Annotated

import typer

from hca_rllib.cli import options


def submit(
    target: options.Target,
    address: Annotated[str, typer.Option(metavar="URL", help="The cluster's dashboard.")],
    out: Annotated[
        str, typer.Option(metavar="DIR", help="A folder that all nodes share, or a storage URI.")
    ],
    credit: options.Credit = None,
    steps: options.Steps = None,
    seed: options.Seed = None,
    seeds: options.Seeds = None,
    assignments: options.Assignments = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Return at once, instead of following the logs.")
    ] = False,
) -> None:
    """Train on a Ray cluster, with the code in the current folder."""
    from hca_rllib.experiment_files.experiment import load_experiment
    from hca_rllib.launching.submit import submit_job

    flags = {"credit": credit, "steps": steps, "seed": seed, "seeds": seeds}
    experiment = load_experiment(target, assignments or (), **flags)
    raise typer.Exit(submit_job(experiment, address, out, detach))
