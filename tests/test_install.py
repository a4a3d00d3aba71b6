"""The package as a user installs it, away from the checkout and without the network."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from hca_rllib.experiments.run_folder import open_run

ROOT = Path(__file__).parent.parent
PACKAGES = {
    "hca_rllib": "hca_rllib",
    "envs/hca_envs": "hca_envs",
    "tuned_examples": "hca_rllib/tuned_examples",
}
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation")

SCRIPT = """
import sys
from gymnasium.envs.classic_control import CartPoleEnv
import hca_rllib
from hca_rllib.cli.main import app

class MyEnv(CartPoleEnv):
    pass

if __name__ == "__main__":
    assert hca_rllib.__file__.startswith(sys.prefix)
    hca_rllib.train(MyEnv, steps=1, out="mine")
    assert hca_rllib.load_policy("mine").act(MyEnv().reset()[0]) in (0, 1)
    app(["report", "mine"], standalone_mode=False)
    app(["export", "mine", "--out", "mine.onnx"], standalone_mode=False)
"""


def call(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    subprocess.run(command, cwd=cwd, env=environment, check=True)


def wheel(source):
    call(sys.executable, "-m", "pip", "wheel", *OFFLINE, ".", cwd=source)
    return next(source.glob("*.whl"))


def git_url(source):
    call("git", "init", "--quiet", cwd=source)
    call("git", "add", ".", cwd=source)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    call("git", *author, "commit", "--quiet", "--message", "Everything", cwd=source)
    return f"git+{source.as_uri()}"


def files_under(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder) for path in paths}


@pytest.mark.parametrize("packaged", [wheel, git_url])
def test_an_installed_package_is_whole_and_works_outside_the_checkout(packaged, tmp_path):
    source, environment = tmp_path / "source", tmp_path / "environment"
    for folder in PACKAGES:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.pyc"))
    for path in filter(Path.is_file, ROOT.iterdir()):
        if path.name != ".git":
            shutil.copy(path, source)
    venv.create(environment, symlinks=True)
    (site,) = environment.glob("lib/*/site-packages")
    # Lends the dependencies. A path that is added so does not bring the editable install along.
    (site / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    install = (environment / "bin/python", "-m", "pip", "install", "--ignore-installed", *OFFLINE)
    call(*install, packaged(source), cwd=tmp_path)

    for folder, installed in PACKAGES.items():
        assert files_under(ROOT / folder) <= files_under(site / installed)
    if packaged is git_url:
        call(environment / "bin/hca", "train", "key-to-door", "--steps", "1", cwd=tmp_path)
        assert open_run(tmp_path / "runs/key-to-door").status == "finished"
    else:
        (tmp_path / "script.py").write_text(SCRIPT)
        call(environment / "bin/python", "script.py", cwd=tmp_path)
        assert (tmp_path / "report.html").exists() and (tmp_path / "mine.onnx").exists()
