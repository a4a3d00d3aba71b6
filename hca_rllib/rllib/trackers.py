"""Sends a run's rows to Weights & Biases or MLflow, through Tune's integrations."""

import os
from collections.abc import Mapping
from typing import Any, Protocol

from hca_rllib.experiments.lossless import to_json
from hca_rllib.experiments.references import with_names
from hca_rllib.extras import require_extra

Row = Mapping[str, float]
DEFAULT_PROJECT = "hca-rllib"
LONGEST_PARAMETER = 500


class Tracker(Protocol):
    def add(self, row: Row) -> None: ...

    def close(self, failed: bool) -> None: ...


def require_trackers(settings: Mapping[str, Any]) -> list[str]:
    """The names of the trackers that `settings` ask for."""
    names = [name for name in _TRACKERS if settings[name] is not None]
    for name in names:
        require_extra(name, name)
    return names


def open_trackers(settings: Mapping[str, Any], name: str, key: str) -> list[Tracker]:
    """A run that comes back with the same `key` goes on in the same tracked run."""
    return [
        _TRACKERS[kind](dict(settings[kind]), to_json(with_names(settings)), name, key)
        for kind in require_trackers(settings)
    ]


class _WandB:
    def __init__(self, options: dict[str, Any], config: Any, name: str, key: str) -> None:
        from ray.air.integrations.wandb import setup_wandb

        project = os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT)
        defaults = {"project": project, "id": key, "name": name, "resume": "allow"}
        self._run = setup_wandb(config, **defaults | options)
        # As an axis and not as W&B's step, which may never go back, as a resumed run can.
        self._run.define_metric("*", step_metric="env_steps")

    def add(self, row: Row) -> None:
        self._run.log(dict(row))

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


class _MLflow:
    def __init__(self, options: dict[str, Any], config: Any, name: str, key: str) -> None:
        import mlflow
        from ray.air.integrations.mlflow import setup_mlflow

        defaults: dict[str, Any] = {
            "experiment_name": DEFAULT_PROJECT,
            "create_experiment_if_not_exists": True,
        }
        options = defaults | {"run_name": name} | options
        options["tags"] = options.get("tags", {}) | {"hca_run": key}
        options.setdefault("tracking_uri", mlflow.get_tracking_uri())
        mlflow.set_tracking_uri(options["tracking_uri"])
        earlier = mlflow.search_runs(
            filter_string=f"tags.hca_run = '{key}'",
            search_all_experiments=True,
            output_format="list",
        )
        if earlier:  # its parameters are set, and MLflow lets none change
            mlflow.start_run(earlier[0].info.run_id)
        # As text, because MLflow takes few characters in a key, and those of `env_config` are free.
        parameters = {name: str(value)[:LONGEST_PARAMETER] for name, value in config.items()}
        self._mlflow = setup_mlflow(None if earlier else parameters, **options)

    def add(self, row: Row) -> None:
        self._mlflow.log_metrics(dict(row), step=int(row["env_steps"]), synchronous=False)

    def close(self, failed: bool) -> None:
        self._mlflow.flush_async_logging()
        self._mlflow.end_run("FAILED" if failed else "FINISHED")


_TRACKERS: dict[str, Any] = {"wandb": _WandB, "mlflow": _MLflow}
