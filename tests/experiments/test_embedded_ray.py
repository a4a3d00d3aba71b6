import os
import subprocess
import sys
from pathlib import Path

import pytest
import ray
from ray._common.usage import usage_lib

from hca_rllib.errors import UserError
from hca_rllib.launching import embedded_ray, resources

ANSWER = "import os, sys; os.write(int(sys.argv[1]), b'127.0.0.1:1')"


def test_the_head_is_given_a_home_that_stops_its_metadata_requests(tmp_path, monkeypatch):
    """Ray's own lookup runs against what its head would see, with the requests replaced."""
    asked, seen = [], {}
    monkeypatch.setattr(
        usage_lib, "get_cloud_from_metadata_requests", lambda: asked.append(1) or ""
    )

    def look_up():
        usage_lib.get_cluster_config_to_report(os.path.expanduser("~/ray_bootstrap_config.yaml"))

    monkeypatch.setenv("HOME", str(tmp_path))
    look_up()
    assert asked == [1]

    def start_head(command, env, **options):
        with embedded_ray.environment(env):
            look_up()
        seen.update(env)
        return real_popen([sys.executable, "-c", ANSWER, command[-1]], **options)

    real_popen = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", start_head)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", lambda address, **options: seen.update(options))
    monkeypatch.setattr(ray, "shutdown", lambda **_: None)
    before = dict(os.environ)
    with embedded_ray.connected():
        assert Path.home() == tmp_path
    assert asked == [1] and os.environ == before
    assert (seen["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"], seen["RAY_USAGE_STATS_ENABLED"]) == (
        "0",
        "0",
    )
    assert seen["runtime_env"]["env_vars"]["HOME"] == str(tmp_path)
    assert os.listdir(tmp_path) == []


def test_a_dashboard_address_points_to_submit(monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "shutdown", lambda **_: None)
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:8265")
    with pytest.raises(UserError, match="hca submit"), embedded_ray.connected():
        pass


def test_a_cluster_that_can_grow_is_waited_for(monkeypatch, caplog):
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 2})
    monkeypatch.setattr("ray.autoscaler.v2.utils.is_autoscaler_v2", lambda **_: True)
    resources.require([{"CPU": 1, "GPU": 1}], "the cluster")
    assert "needs 1 GPUs, and the cluster has 0. Waiting for the autoscaler" in caplog.text
