"""Imports go one way, so that the mathematics, the tasks and saved runs work without Ray."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BASE = {"hca_rllib.errors", "hca_rllib.lookup", "hca_rllib.settings"}
MATHEMATICS = BASE | {"torch", "hca_rllib.credit", "hca_rllib.networks", "hca_rllib.optimization"}
LEARNING = MATHEMATICS | {"hca_rllib.learning", "hca_rllib.redistribution"}
# Beside the standard library, each folder may import only these.
ALLOWED = {
    "envs/hca_envs": {"gymnasium", "numpy", "hca_envs"},
    "hca_rllib/credit": MATHEMATICS,
    "hca_rllib/networks": MATHEMATICS - {"hca_rllib.credit"},
    "hca_rllib/redistribution": MATHEMATICS | {"hca_rllib.redistribution"},
    "hca_rllib/learning": LEARNING,
    "hca_rllib/sampling": LEARNING
    | {"numpy", "gymnasium", "cloudpickle", "ale_py", "minatar", "hca_envs", "hca_rllib.sampling"},
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize("folder", ALLOWED)
def test_each_layer_imports_only_the_layers_below_it(folder):
    paths = list((ROOT / folder).rglob("*.py"))
    allowed = ALLOWED[folder] | sys.stdlib_module_names
    assert paths
    assert [(p.name, n) for p in paths for n in imported_by(p) if not within(n, allowed)] == []


def test_only_the_adapters_and_the_launchers_import_ray():
    package = ROOT / "hca_rllib"
    users = {
        path.relative_to(package).parts[0]
        for path in package.rglob("*.py")
        if any(within(name, {"ray", "hca_rllib.rllib"}) for name in imported_by(path))
    }
    assert users == {"__init__.py", "launching", "rllib"}


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("hca_rllib.cli.main", {"torch", "ray", "gymnasium", "numpy"}),
        (
            "hca_rllib.experiment_files.experiment, hca_rllib.experiments.run_folder",
            {"torch", "ray"},
        ),
        # Ray must be configured before it is imported.
        ("hca_rllib.launching.launch, hca_rllib.launching.submit", {"ray"}),
    ],
)
def test_light_modules_stay_light(modules, absent):
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert absent.isdisjoint(loaded)
