from typing import Annotated

import typer

from hca_rllib.cli import options


def train(
    target: options.Target,
    credit: options.Credit = None,
    steps: options.Steps = None,
    seed: options.Seed = None,
    seeds: options.Seeds = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A folder or storage URI. Default: runs/NAME.")
    ] = None,
    assignments: options.Assignments = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the trials and print them, without training.")
    ] = False,
) -> None:
    """Train one run or a sweep. The same command again resumes it."""
    from hca_rllib.experiment_files.experiment import load_experiment
    from hca_rllib.launching.embedded_ray import configure_ray

    configure_ray()
    flags = {"credit": credit, "steps": steps, "seed": seed, "seeds": seeds}
    experiment = load_experiment(target, assignments or (), **flags)

    from hca_rllib.launching.launch import launch, print_trials

    if dry_run:
        print_trials(experiment)
    elif stop_signal := launch(experiment, out)[0]:
        raise typer.Exit(128 + stop_signal)
