"""Saves a figure whole or not at all."""

from pathlib import Path

from matplotlib.figure import Figure

from hca_rllib.analysis.plots import figure_bytes
from hca_rllib.errors import UserError
from hca_rllib.experiments.files import write_atomically


def check_picture_path(path: Path) -> None:
    """For commands to call before the work that the picture shows."""
    if path.suffix.lower() not in (".png", ".svg"):
        raise UserError(f"{path} must end in .png or .svg.")


def save_picture(figure: Figure, path: Path, dpi: int = 80) -> None:
    write_atomically(path, figure_bytes(figure, path.suffix[1:].lower(), dpi))
