"""Gathers what a job needs into one folder: the user's code, this package and the experiment."""

import json
import shutil
from collections import Counter
from importlib.resources import files
from pathlib import Path

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.experiment import Experiment
from hca_rllib.experiments.lossless import to_json
from hca_rllib.experiments.run_folder import RUN_FILE, SWEEP_FILE

EXPERIMENT_FILE = "submitted-experiment.json"
MAX_UPLOAD_MIB = 95  # the job server takes 100, this package included

_SKIPPED = (".git", ".gitignore", ".rayignore", ".env", "__pycache__", ".*_cache")
# A folder with one of these in it holds results or a Python environment.
_MARKERS = (RUN_FILE, SWEEP_FILE, "pyvenv.cfg", "conda-meta")


def gather(experiment: Experiment, folder: Path, into: Path) -> None:
    for path in _users_files(folder):
        copy = into / path.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    for package in ("hca_envs", "hca_rllib", "hca_rllib.tuned_examples"):
        source, copy = str(files(package)), into.joinpath(*package.split("."))
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns(*_SKIPPED), dirs_exist_ok=True)
    text = json.dumps(to_json(experiment.document.values), ensure_ascii=False)
    (into / EXPERIMENT_FILE).write_text(text, encoding="utf-8")


def _users_files(folder: Path) -> list[Path]:
    # Ray's own walk, so that .gitignore and .rayignore mean what they mean to `ray job submit`.
    from hca_rllib.rllib.internals import walk_as_ray_uploads

    def stays_behind(path: Path) -> bool:
        if path == folder:
            return False
        return any(map(path.match, _SKIPPED)) or any((path / name).exists() for name in _MARKERS)

    paths = [path for path in walk_as_ray_uploads(folder, stays_behind) if path.is_file()]
    sizes: Counter[str] = Counter()
    for path in paths:
        sizes[path.relative_to(folder).parts[0]] += path.stat().st_size
    if sizes.total() > MAX_UPLOAD_MIB * 2**20:
        raise UserError(
            f"{folder} holds over {MAX_UPLOAD_MIB} MiB, the most that a job can upload. List "
            f"{sizes.most_common(1)[0][0]} in a .rayignore file, or submit from a smaller folder."
        )
    return paths
