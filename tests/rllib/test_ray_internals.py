"""What hca_rllib/rllib/internals.py assumes about Ray. Run these first after an upgrade."""

import ast
import inspect
import re
from pathlib import Path

import pytest
from ray._private import auto_init_hook, ray_constants, services
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.tune import Trainable, registry
from ray.tune.experiment import Trial

import hca_rllib
from hca_rllib.rllib import internals
from hca_rllib.rllib.refusals import WORKING

USED = {
    Algorithm: "_counters _set_up_metrics _make_on_env_runners_recreated_callbacks "
    "_get_env_id_and_creator _check_component",
    Trainable: "_storage _iteration _setup_logdir _logdir",
    Learner: "_device _get_optimizer_state _set_optimizer_state",
    LearnerGroup: "_learner _workers _worker_manager _is_shut_down _metrics_update_time",
    EnvRunnerGroup: "_local_env_runner _remote_config _local_config _worker_manager _ds_shards "
    "_remote_config_obj_ref _ignore_ray_errors_on_env_runners _num_env_runners_dropped_lifetime",
    Trial: "temporary_state",
}


@pytest.mark.parametrize(
    ("owner", "name"), [(owner, name) for owner, names in USED.items() for name in names.split()]
)
def test_ray_still_uses_the_name(owner, name):
    assert re.search(rf"self\.{name}\b", inspect.getsource(inspect.getmodule(owner)))


def test_the_list_above_is_whole():
    tree = ast.parse(inspect.getsource(internals))
    names = {getattr(node, "attr", None) or getattr(node, "name", "") for node in ast.walk(tree)}
    private = {name for name in names if re.match("_[a-z]", name or "")}
    assert private - {"_dir_travel", "_global_registry"} <= set(" ".join(USED.values()).split())


def test_the_config_still_has_every_setting_that_we_name():
    assert {*WORKING, internals.SKIP_STATE_SYNC} <= vars(AlgorithmConfig()).keys()


def test_the_loopback_switch_works_and_is_put_back(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr("ray._private.worker._global_node", None)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "looked up")
    with internals.loopback_address():
        assert services.get_node_ip_address() == "127.0.0.1"
    assert services.get_node_ip_address() == "looked up"


def test_ray_starts_by_itself_only_where_that_is_allowed():
    assert "enable_auto_connect" in inspect.getsource(auto_init_hook.auto_init_ray)


def test_ray_s_walk_obeys_its_ignore_file(tmp_path):
    for name in (".rayignore", "ignored", "kept", "skipped"):
        (tmp_path / name).write_text("ignored")
    found = internals.walk_as_ray_uploads(tmp_path, lambda path: path.name == "skipped")
    assert {path.name for path in found if path.is_file()} == {".rayignore", "kept"}


def test_a_registered_env_outlasts_the_ray_that_took_it():
    registry.register_env("kept", dict)
    with internals.keeping_registration("kept"):
        registry._global_registry.unregister(registry.ENV_CREATOR, "kept")
    assert registry._global_registry.get(registry.ENV_CREATOR, "kept") is dict


def test_no_other_module_mocks_or_imports_ray_s_private_modules():
    sources = {path: path.read_text() for path in Path(hca_rllib.__file__).parent.rglob("*.py")}
    assert not [path for path, text in sources.items() if "unittest" in text]
    users = [path.name for path, text in sources.items() if re.search(r"\bray(\.\w+)*\._", text)]
    assert users == ["internals.py"]
