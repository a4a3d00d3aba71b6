import base64
import csv
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

from hca_rllib.cli.main import app
from hca_rllib.errors import UserError
from hca_rllib.experiments.run_folder import PROGRESS_FILE, SWEEP_FILE, create_run
from hca_rllib.tools.report.page import write_report

AWKWARD = "=1+1 <b>é 学</b> $\\x$ {{ 2 }} \"'\x07"


def write_run(path, final, rises_at=500, status="finished", error=None, steps=1000, **config):
    """The return steps from 0 to `final`. The first row comes before any episode has ended."""
    run = create_run(path, {"env": "A-v0", "credit": "gae", "seed": 0, "steps": 1000} | config)
    rows = [{"env_steps": step, "seconds": step / 100} for step in range(100, steps + 1, 100)]
    for row in rows[1:]:
        row |= {"return": final * (row["env_steps"] >= rises_at), "length": 7}
    (path / PROGRESS_FILE).write_text("".join(json.dumps(row) + "\n" for row in rows))
    run.set_status(status, error)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = re.sub(r"\s+", " ", self.text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def report(folder, *more, **options):
    write_report([str(folder), *map(str, more)], folder / "out.html", csv=True, **options)
    tables = {}
    for path in folder.glob("out-*.csv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            tables[path.stem.removeprefix("out-")] = list(csv.DictReader(file))
    return Page(folder / "out.html"), tables


def numbers(row, names):
    return [float(row[name]) for name in names.split()]


def test_every_figure_of_a_small_sweep(tmp_path):
    for seed, (ours, theirs) in enumerate([(9, 2), (10, 4), (11, 9.5)]):
        write_run(tmp_path / f"a{seed}", ours, 300 + 100 * seed, credit="gated", seed=seed)
        write_run(tmp_path / f"b{seed}", theirs, 800, seed=seed)
    page, tables = report(tmp_path)

    gated, gae = tables["methods"]
    margin = 4.302653 / 3**0.5
    assert (gated["method"], gae["method"]) == ("gated", "gae")
    expected = [10, 10 - margin, 10 + margin]
    assert numbers(gated, "final final_low final_high") == pytest.approx(expected)
    assert numbers(gated, "threshold reached median_steps_to_threshold") == [9, 3, 400]
    assert numbers(gae, "reached median_steps_to_threshold") == [1, np.inf]
    assert float(gae["beats_leader"]) == pytest.approx(1 / 9)
    overall = {
        (row["method"], row["other_method"]): float(row["value"]) for row in tables["overall"]
    }
    assert overall["gated", ""] == pytest.approx(10 / 11)
    assert overall["gated", "gae"] == pytest.approx(8 / 9)
    last = {(row["method"], row["axis"]): row for row in tables["curves"]}
    assert numbers(last["gated", "steps"], "x mean seeds") == [1000, 10, 3]
    assert numbers(last["gated", "seconds"], "x mean seeds") == [10, 10, 3]
    assert "10 [7.516, 12.48]" in page.text
    assert "not reached 1 of 3 got there" in page.text


def test_unfinished_runs_are_shown_and_never_scored(tmp_path):
    write_run(tmp_path / "sound", 1)
    write_run(tmp_path / "survivor", 5, credit="state")
    write_run(tmp_path / "failed", 99, 0, "failed", "NaN at step 3", 400, credit="state", seed=1)
    write_run(tmp_path / "live", 99, 0, "running", steps=600, credit="return")
    with (tmp_path / "live" / PROGRESS_FILE).open("a") as file:
        file.write('{"env_steps": 700, "sec')
    write_run(tmp_path / "damaged", 99, credit="return", seed=1)
    (tmp_path / "damaged" / PROGRESS_FILE).write_text("{\n")
    write_run(tmp_path / "endless", 99, steps=100, credit="return", seed=2)
    create_run(tmp_path / "waiting", {"env": "B-v0", "seed": 0})
    page, tables = report(tmp_path)

    statuses = {row["folder"].rpartition("/")[2]: row["status"] for row in tables["runs"]}
    assert len(statuses) == 7
    assert [statuses[name] for name in ("failed", "live", "damaged", "waiting")] == [
        *("failed", "running", "unreadable", "pending")
    ]
    finals = [(row["method"], row["final"]) for row in tables["methods"]]
    assert finals == [("gae", "1.0"), ("state", "5.0"), ("return", ""), ("gated", "")]
    for words in ("5 of 7 runs have no final score", "NaN at step 3", "so far: 99", "B-v0"):
        assert words in page.text
    state = [row for row in tables["curves"] if (row["method"], row["axis"]) == ("state", "steps")]
    assert all(int(row["seeds"]) == 1 + (float(row["x"]) <= 400) for row in state)


def test_methods_are_named_by_what_varies_within_a_task(tmp_path):
    for length, lr in ((5, 0.1), (50, 0.2)):
        task = {"env_config": {"length": length, "noise": 2}, "gamma": lr}
        write_run(tmp_path / f"tuned{length}", length, lr=lr, **task)
        for form in ("all_actions", "equation_6"):
            write_run(tmp_path / f"{form}{length}", 1, credit="return", return_form=form, **task)
    write_run(tmp_path / "lone", 1, credit="state", env_config={"length": 5.0, "noise": 2.0})
    page, tables = report(tmp_path)
    assert {row["task"] for row in tables["methods"]} == {"A-v0,length=5", "A-v0,length=50"}
    means = {row["method"]: row["value"] for row in tables["overall"] if not row["other_method"]}
    assert {name: float(value) for name, value in means.items()} == pytest.approx(
        {"gae": 1, "return,return_form=all_actions": 0.11, "return,return_form=equation_6": 0.11}
    )
    assert "lr=0.2" in page.text
    assert "on every task: state." in page.text


def test_a_seed_never_counts_twice(tmp_path):
    for sweep, final in (("before/sweep", 1), ("after/sweep", 2)):
        for seed in (0, 1):
            write_run(tmp_path / sweep / str(seed), final, seed=seed)
        (tmp_path / sweep / SWEEP_FILE).write_text("{}")
    _, tables = report(tmp_path, tmp_path / "after", tmp_path / "after/sweep/0")
    methods = [(row["method"], row["seeds"]) for row in tables["methods"]]
    assert methods == [("gae in after/sweep", "2"), ("gae in before/sweep", "2")]


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text_and_the_page_stands_alone(tmp_path):
    write_run(tmp_path / "<i>", -1, env=AWKWARD, credit=AWKWARD, status="failed", error=AWKWARD)
    write_run(tmp_path / "fine", -1, env=AWKWARD, credit="_own:Class")
    page, tables = report(tmp_path, png=True)
    assert AWKWARD in page.text
    assert page.tags.isdisjoint({"b", "i", "script", "link"})
    (chart,) = [link for link in page.links if not link.startswith("#")]
    ElementTree.fromstring(base64.b64decode(chart.removeprefix("data:image/svg+xml;base64,")))
    row = tables["runs"][0]
    assert [row["task"], row["method"], row["error"], row["score"]] == [
        *[f"'{AWKWARD}"] * 3,
        "-1.0",
    ]
    (picture,) = tmp_path.glob("out-*.png")
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_the_command_takes_a_metric_and_thresholds(tmp_path):
    write_run(tmp_path / "a", 1, env_config={"n": 1})
    write_run(tmp_path / "b", 1, env_config={"n": 2})
    words = f"report {tmp_path} --out {tmp_path}/new/r.html --csv --metric length"
    result = CliRunner().invoke(app, f"{words} --threshold 7 --threshold A-v0,n=2=8".split())
    assert "gae  7  (1 finished)" in result.stdout
    rows = csv.DictReader((tmp_path / "new/r-runs.csv").read_text().splitlines())
    assert [row["steps_to_threshold"] for row in rows] == ["200.0", "inf"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "retrun"}, "from: length, return"),
        ({"thresholds": ["high"]}, "must be a number"),
        ({"thresholds": ["nan"]}, "must be a number"),
        ({"thresholds": ["B-v0=1"]}, "Tasks: A-v0"),
    ],
)
def test_refusals(tmp_path, options, message):
    write_run(tmp_path / "a", 1)
    with pytest.raises(UserError, match=message):
        report(tmp_path, **options)
