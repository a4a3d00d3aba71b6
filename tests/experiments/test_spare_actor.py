"""Tune may start an actor for a trial, and then train that trial in one that came free."""

import hca_rllib
from hca_rllib.experiments.run_folder import open_run
from hca_rllib.rllib import HCA, HCAConfig
from hca_rllib.rllib.config import Job


def test_an_actor_that_never_trains_leaves_the_run_alone(tmp_path, monkeypatch):
    folder = tmp_path / "run"
    hca_rllib.train("CartPole-v1", steps=1000, out=folder)
    job = Job(str(folder), "", open_run(folder).config, 1000)
    monkeypatch.setattr(HCA, "is_tune_trial", True)
    HCA(HCAConfig().update_from_dict({"job": job})).stop()
    assert open_run(folder).status == "finished"
