"""The trials of a user's own Tune experiment, read as runs from Tune's JSON files."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hca_rllib.experiments.checkpoints import Checkpoint
from hca_rllib.experiments.files import read_json
from hca_rllib.experiments.run_folder import TUNE_RESULTS_FILE, Run, Status, open_run
from hca_rllib.settings import EnvSettings, Settings

_SETTINGS = [each.name for group in (EnvSettings, Settings) for each in fields(group)]
_SETTINGS += ["seed", "num_envs_per_env_runner", "num_env_runners", "num_learners"]
_RLLIB_SPELLINGS = {
    "lambda_": "lambda",
    "train_batch_size_per_learner": "_train_batch_size_per_learner",
}


@dataclass(frozen=True, repr=False)
class TuneTrial(Run):
    """`config` holds the settings of the last result, which PBT may have changed on the way."""

    standing: Status = "running"

    @property
    def status(self) -> Status:
        return self.standing

    def progress(self) -> list[dict[str, float]]:
        rows: list[dict[str, float]] = []
        for result in _results(self.path):
            row = {"env_steps": result["timesteps_total"], "seconds": result["time_total_s"]}
            # A trial that went back to a checkpoint repeats steps.
            while rows and rows[-1]["env_steps"] >= row["env_steps"]:
                rows.pop()
            rows.append(row | {k: v for k, v in result["hca"].items() if math.isfinite(v)})
        return rows

    def checkpoint(self, which: str = "latest") -> Checkpoint:
        return open_run(self.path).checkpoint(which)


def find_trials(folder: Path) -> list[Run]:
    trials: list[Run] = []
    states: dict[Path, dict[str, Any]] = {}
    for file in sorted(folder.rglob(TUNE_RESULTS_FILE)):
        if results := _results(file.parent):
            last, experiment = results[-1], file.parent.parent
            if experiment not in states:
                states[experiment] = _trial_states(experiment)
            state = states[experiment].get(last["trial_id"], {})
            config = _settings(last["config"])
            trials.append(TuneTrial(file.parent, config, {}, standing=_status(last, state)))
    return trials


def _results(folder: Path) -> list[dict[str, Any]]:
    """HCA's results. A line may be half written, or another program's."""
    results = []
    for line in (folder / TUNE_RESULTS_FILE).read_bytes().splitlines():
        with suppress(ValueError):
            if isinstance(result := json.loads(line), dict) and "hca" in result:
                results.append(result)
    return results


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    spellings = {name: _RLLIB_SPELLINGS.get(name, name) for name in _SETTINGS}
    settings = {name: config[key] for name, key in spellings.items() if key in config}
    # Tune writes a class as `<class 'shop.Inventory'>`, and a function with its address.
    text = re.sub(r"<class '([\w.]+)\.(\w+)'>", r"\1:\2", json.dumps(settings))
    return json.loads(re.sub(r" at 0x[0-9a-f]+>", ">", text))


def _trial_states(experiment: Path) -> dict[str, Any]:
    files = sorted(experiment.glob("experiment_state-*.json"))
    states = [json.loads(pair[0]) for file in files[-1:] for pair in read_json(file)["trial_data"]]
    return {state["trial_id"]: state for state in states}


def _status(last: dict[str, Any], state: dict[str, Any]) -> Status:
    if state.get("status") == "ERROR":
        return "failed"
    if not last["done"] and state.get("status") != "TERMINATED":
        return "running"
    # A trial that ended before it met any of the `stop` criteria was stopped by a scheduler.
    criteria = state.get("stopping_criterion") or {}
    met = [_at(last, key) >= limit for key, limit in criteria.items()]
    return "finished" if any(met) or not met else "stopped"


def _at(result: Any, path: str) -> float:
    """`path` joins keys with slashes, which the keys under `hca` also hold."""
    if path in result:
        return result[path]
    key, _, rest = path.partition("/")
    return _at(result[key], rest) if isinstance(result.get(key), dict) else math.nan
