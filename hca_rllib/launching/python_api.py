"""`hca_rllib.train`."""

import os
import signal
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from hca_rllib import lookup
from hca_rllib.errors import UserError
from hca_rllib.experiment_files.experiment import experiment_for
from hca_rllib.experiments.run_folder import Run, open_run
from hca_rllib.experiments.storage import Store
from hca_rllib.launching.launch import launch
from hca_rllib.terminal.display import plain_console
from hca_rllib.terminal.standings import ranked


def train(
    env: Any, *, out: str | os.PathLike[str] | None = None, quiet: bool = False, **settings: Any
) -> Any:
    """Does what `hca train` does, and gives the `Run`. The same call again resumes it.

    `env` is anything that the command takes, or an env's class, factory or instance. `settings` are
    the keys of an experiment file, and a value may be one of Tune's search spaces. A sweep gives a
    list of its runs, with the seeds of the best setting first.
    """
    if reference := lookup.importing.get():
        raise UserError(
            f"Importing {reference} would start training. In that file, put the call to train() "
            'under `if __name__ == "__main__":`.'
        )
    if isinstance(source := settings.get("init_from"), os.PathLike):
        settings["init_from"] = os.fspath(source)
    experiment = experiment_for(env, _with_search_sections(settings))
    with _keeping_tune_s_name(env):
        stop_signal, claim = launch(
            experiment, os.fspath(out) if out else None, plain_console(quiet)
        )
    if stop_signal:
        raise KeyboardInterrupt if stop_signal == signal.SIGINT else SystemExit(128 + stop_signal)
    store = Store.at(claim.store.location)
    store.pull()
    order = ranked(claim.standings, experiment.sweep.rank_by)
    runs: list[Run] = [open_run(store.path / seed.trial.name) for seeds in order for seed in seeds]
    return runs if experiment.is_sweep else runs[0]


def _keeping_tune_s_name(env: Any) -> AbstractContextManager[None]:
    if "ray.tune" not in sys.modules:
        return nullcontext()
    from hca_rllib.rllib.internals import keeping_registration

    return keeping_registration(env)


def _with_search_sections(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Moves Tune's spaces, also those inside `env_config`, into `search` and `grid`."""
    if "ray.tune" not in sys.modules:
        return dict(settings)
    from hca_rllib.launching.search import as_distribution, is_domain

    sections = {name: dict(settings.get(name) or {}) for name in ("search", "grid")}

    def is_moved(key: str, value: Any) -> bool:
        if is_domain(value):
            sections["search"][key] = value
        elif is_grid := isinstance(value, dict) and list(value) == ["grid_search"]:
            sections["grid"][key] = list(value["grid_search"])
        return is_domain(value) or is_grid

    fixed = {k: v for k, v in settings.items() if k not in sections and not is_moved(k, v)}
    for key in ("env_config", "credit_config", "encoder_config"):
        if isinstance(inner := fixed.get(key), dict):
            fixed[key] = {k: v for k, v in inner.items() if not is_moved(f"{key}.{k}", v)}
    for key, space in sections["search"].items():
        sections["search"][key] = as_distribution(key, space) if is_domain(space) else space
    return fixed | {name: section for name, section in sections.items() if section}
