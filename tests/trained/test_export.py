import json
from functools import reduce
from operator import getitem

import numpy as np
import onnx
import onnxruntime
import pytest
from policy_envs import plain_vector_env

import hca_rllib


@pytest.mark.parametrize(
    ("kind", "recurrent"), [("plain", False), ("nested", True), ("box", False), ("switches", True)]
)
def test_onnxruntime_gives_the_policys_distribution(train_random, hca, tmp_path, kind, recurrent):
    run, _ = train_random(kind, recurrent=recurrent)
    path = tmp_path / "my policies" / "policy.onnx"
    printed = hca("export", run.path, "--out", path)
    assert [file.name for file in path.parent.iterdir()] == ["policy.onnx"]
    onnx.checker.check_model(path, full_check=True)
    assert hca_rllib.__path__[0].encode() not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    inputs = [port.name for port in session.get_inputs() if port.name != "state"]
    outputs = [port.name for port in session.get_outputs()]
    assert all(f"\n  {name}: " in printed for name in inputs + outputs)
    assert "action" in json.loads(session.get_modelmeta().custom_metadata_map["spaces"])

    for count in (1, 5):
        policy, envs = hca_rllib.load_policy(run), plain_vector_env(run.env_settings, count)
        obs, _ = envs.reset(seed=count)
        memory = {"state": np.zeros((count, 64), np.float32)} if recurrent else {}
        for _ in range(5):
            feed = {name: part_named(obs, name) for name in inputs} | memory
            results = dict(zip(outputs, session.run(None, feed), strict=True))
            memory = {"state": results["next_state"]} if recurrent else {}
            expected = policy.distribution(obs) | {"action": policy.act(obs, greedy=True)}
            assert results.keys() - {"next_state"} == expected.keys()
            for name, values in expected.items():
                assert results[name].shape == values.shape
                np.testing.assert_allclose(results[name], values, rtol=1e-4, atol=1e-4)
            obs = envs.step(results["action"].astype(envs.action_space.dtype))[0]


def part_named(obs, name):
    return reduce(getitem, (int(k) if k.isdigit() else k for k in name.split(".")[1:]), obs)
