"""Hindsight Credit Assignment on Ray RLlib."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hca_rllib.experiments.run_folder import open_run
    from hca_rllib.launching.python_api import train
    from hca_rllib.policy import load_policy
    from hca_rllib.rllib import HCA, HCAConfig
    from hca_rllib.tools.diagnose.api import diagnose
    from hca_rllib.tools.explain.api import explain

__version__ = "0.2.0"
__all__ = ["HCA", "HCAConfig", "diagnose", "explain", "load_policy", "open_run", "train"]

# Imported on first use: the command line and the torch-only API must not pay for Ray.
_HOMES = {
    "HCA": "rllib",
    "HCAConfig": "rllib",
    "diagnose": "tools.diagnose.api",
    "explain": "tools.explain.api",
    "load_policy": "policy",
    "open_run": "experiments.run_folder",
    "train": "launching.python_api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
