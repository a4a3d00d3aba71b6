"""Programs that follow the manual of version 0.1 keep working. The zip holds that manual.

Its blocks run in this process with fewer steps. Those that need Ray are only checked.
"""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest
from ray import tune

BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
# Each page with the blocks that it takes for granted.
PAGES = {
    "README.md": "",
    "docs/tutorial.md": "",
    "docs/training.md": "hca train CartPole-v1 --steps 50000",
    "docs/policies.md": "hca train CartPole-v1 --steps 50000",
    "docs/reports.md": "hca train CartPole-v1 --steps 50000 --out runs/sweep\n"
    "hca train CartPole-v1 --steps 50000 --credit gae --out runs/baseline",
    "docs/torch-api.md": "hca train CartPole-v1 --credit my_credit:Reinforce --steps 50000",
    **dict.fromkeys(["docs/rllib.md", "docs/sweeps.md", "docs/scale.md", "docs/atari.md"], ""),
    **dict.fromkeys(["docs/exact.md", "docs/tasks.md", "docs/explain.md", "docs/diagnose.md"], ""),
}
SMALLER = {
    r"hca diagnose .*": "",  # slow at any size, and tests/test_tutorial.py runs this form of it
    r"--steps \d{5,}": "--steps 1000",
    r"--episodes 200": "--episodes 2",
    r"\brange\(\d+\)": "range(2)",
    r"\b4000\b": "400",
}


@pytest.fixture
def manual(folder, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("manual-0.1.zip"), folder)
    shutil.copytree(folder / "examples", folder, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name in ("inventory", "my_credit"):
        sys.modules.pop(name, None)


def commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line.removeprefix("$ "), comments=True) if "hca " in line[:6] else []
        # A synopsis has placeholders, and `submit` needs a cluster.
        if words and "[" not in line and words[1] != "submit":
            yield words[1:]


@pytest.mark.parametrize("page", PAGES)
def test_its_blocks_run(page, manual, hca, monkeypatch):
    monkeypatch.setattr(tune.Tuner, "fit", lambda self: None)  # tests/rllib runs one like it
    text = f"```sh\n{PAGES[page]}\n```\n" + (manual / page).read_text(encoding="utf-8")
    for pattern, smaller in SMALLER.items():
        text = re.sub(pattern, smaller, text)
    names, ran = {}, 0
    for language, block in BLOCK.findall(text):
        if language == "python" and "=..." not in block:
            exec(block, names)
            ran += 1
        elif language == "yaml":
            file = block.split()[1] if block.startswith("#") else "experiment.yaml"
            (manual / file).write_text(block)
            block = f"hca train {file}"
        for words in commands(block) if language not in ("python", "text") else ():
            if words[0] == "train" and "--steps" not in words:
                words.append("--dry-run")
            if words[:2] == ["report", "runs/compare"]:
                words[1] = "runs/shop"
            status, output = hca(*words)
            assert status == 0, f"{words}\n{output}"
            ran += 1
    assert ran


def test_its_plain_loop_trains(manual):
    runpy.run_path(str(manual / "plain_ppo.py"))["train"](updates=2)


def test_every_path_that_it_names_imports(manual):
    text = "".join(page.read_text(encoding="utf-8") for page in manual.rglob("*.md"))
    paths = set(re.findall(r"`(hca_(?:rllib|envs)\.[\w.]+)", text))
    assert len(paths) >= 7 and all(resolve_name(path) for path in paths)
