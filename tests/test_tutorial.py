"""Runs docs/tutorial.md's blocks in order in an empty folder, with fewer steps and seeds."""

import os
import re
import subprocess
import sys
from pathlib import Path

from gymnasium.utils.env_checker import check_env

from hca_rllib.experiments.run_folder import find_runs

ROOT = Path(__file__).parent.parent


def test_the_tutorial_runs_as_written(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    page = re.sub(r"(steps:? )\d{5,}", r"\g<1>3000", page).replace("seeds: 5", "seeds: 1")
    script = (ROOT / "examples/ad_log.py").read_text()
    (tmp_path / "ad_log.py").write_text(re.sub(r"AUCTIONS = [\d_]+", "AUCTIONS = 60", script))
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    for language, block in re.findall(r"```(sh|yaml|python)\n(.*?)```", page, re.DOTALL):
        if language == "yaml":
            (tmp_path / block.split()[1]).write_text(block)
            continue
        command = ["bash", "-ec", block] if language == "sh" else [sys.executable, "-c", block]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | path, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"

    assert re.fullmatch(r"Bid: (none|low|high)\n", done.stdout)
    runs = [(run.config["credit"], run.status) for run in find_runs(tmp_path / "runs/compare")]
    assert sorted(runs) == [("gae", "finished"), ("gated", "finished")]
    written = {path.name for path in tmp_path.iterdir()}
    assert {"diagnosis.png", "report.html", "explain.png", "bidder.onnx", "earned.csv"} <= written


def test_an_order_costs_at_once_and_sells_after_the_delay(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    from inventory import Inventory

    check_env(Inventory(), skip_render_check=True)
    env = Inventory(delay=4, days=12)
    env.reset(seed=0)
    rewards = [env.step(action)[1] for action in [1] + [0] * 11]
    assert rewards[:4] == [-6, 0, 0, 0]
    assert rewards[4] > 0
    assert 2.8 < sum(rewards) <= 3
