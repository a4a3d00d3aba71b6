"""The flags that say which of a log's columns is which."""

from typing import Annotated, Any

import typer


def _option(description: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(metavar=metavar, help=description, rich_help_panel="For a log")


Source = Annotated[
    str,
    typer.Argument(help="A CSV or Parquet log, a Minari dataset, an env id or a run's folder."),
]
Episode = Annotated[str | None, _option("Names each row's episode. Default: episode.")]
Action = Annotated[list[str] | None, _option("Repeat it for several. Default: action.")]
Reward = Annotated[str | None, _option("What the step was paid. Default: reward.")]
Probability = Annotated[str | None, _option("Of the action taken. Default: probability, if any.")]
Order = Annotated[list[str] | None, _option("Sorts each episode's rows: numbers or ISO times.")]
Drop = Annotated[list[str] | None, _option("Is no part of the observation. Can be repeated.")]
Decimal = Annotated[
    str | None, _option("The decimal mark, . or , if 1,234 leaves it open.", "MARK")
]


def given(context: typer.Context) -> dict[str, Any]:
    names = "episode", "action", "reward", "probability", "order", "drop", "decimal"
    return {name: context.params[name] for name in names if context.params[name]}
