"""What earlier versions saved. Later ones must open it, so never write these files again.

run-format-1.zip and run-format-2.zip: COMMAND below.
sweep-format-1.zip: `hca train sweep.yaml --out sweep`, with that file.
algorithm-format-1.zip: `save_to_path` after three batches of CartPole, and some of `get_tensors`.
"""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from hca_rllib import HCA, load_policy
from hca_rllib.errors import UserError
from hca_rllib.experiments.run_folder import find_runs, open_run

COMMAND = ["train", "hca/DelayedEffect-v0", "--steps", 10_000, "--set", "env_config.cued=true"]
COMMAND += ["--set", "fcnet_hiddens=[8]", "--set", "lr=0.01"]


def unpack(name, folder):
    shutil.unpack_archive(Path(__file__).with_name(f"{name}.zip"), folder)


@pytest.fixture(params=[1, 2])
def stored(request, folder):
    unpack(f"run-format-{request.param}", folder / "stored")
    assert json.loads((folder / "stored/run.json").read_text())["format"] == request.param
    return open_run("stored")


def test_it_opens(stored):
    assert (stored.status, stored.settings.fcnet_hiddens[0]) == ("finished", 8)
    assert stored.env_settings.env_config == {"cued": True}
    assert stored.progress()[-1]["env_steps"] == stored.checkpoint().env_steps >= 10_000
    written = load_file(stored.checkpoint().path)
    for key, tensor in stored.checkpoint().tensors.items():
        assert not key.startswith(("agent.actor", "optimizer")) or tensor.equal(written[key])


def test_eval_and_explain_read_it_without_a_pickle(stored, hca, monkeypatch):
    for module, name in ((pickle, "load"), (pickle, "loads"), (torch, "load")):
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("a pickle was loaded"))
    assert json.loads(hca("eval", "stored", "--greedy", "--json")[1])["mean_return"] == 1
    explained = json.loads(hca("explain", "stored", "--json")[1])
    assert explained["estimator"] == "gated" and len(explained["episodes"][0]["credit"]) == 7


def test_the_command_that_made_it_trains_on_with_its_own_settings(stored, hca):
    rows, best = stored.progress(), stored.checkpoint("best").mean_return
    assert "Finished" in hca(*COMMAND, "--out", "stored")[1]
    for steps in (rows[-1]["env_steps"] + 1, 14_000):
        assert hca(*COMMAND, "--steps", steps, "--out", "stored")[0] == 0
    after = open_run("stored")
    assert after.progress()[: len(rows)] == rows and after.progress()[-1]["return"] > 0.9
    assert (after.settings, after.env_settings) == (stored.settings, stored.env_settings)
    assert after.checkpoint("best").mean_return >= best
    status, output = hca(*COMMAND, "--set", "gamma=0.5", "--out", "stored")
    assert status == 1 and "0.5 here" in output


def test_a_search_of_format_1_keeps_its_draws(folder, hca):
    unpack("sweep-format-1", folder)
    status, output = hca("train", "sweep.yaml", "--out", "sweep")
    assert status == 0 and "lr=0.004885,gamma=1" in output
    assert [run.status for run in find_runs("sweep")] == ["finished"] * 2


def test_the_pickles_of_format_1_open_only_on_request_and_convert(folder):
    unpack("algorithm-format-1", folder / "old")
    with pytest.raises(UserError, match=r"HCA.from_checkpoint\(OLD\)"):
        load_policy("old")
    algo = HCA.from_checkpoint("old")
    converted = open_run(algo.save_to_path("new"))
    tensors, expected = converted.checkpoint().tensors, load_file("old/expected.safetensors")
    assert all(tensors[key].equal(value) for key, value in expected.items())
    assert (converted.settings.lr, converted.settings.redistribute) == (0.01, False)
    result = algo.train()
    assert (result["training_iteration"], result["timesteps_total"]) == (4, 4 * 128)
