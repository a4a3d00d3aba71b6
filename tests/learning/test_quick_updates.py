"""What makes the update quick must not change what it computes."""

import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hca_rllib import open_run
from hca_rllib.learning.minibatches import minibatches
from hca_rllib.optimization.tracing import Traced
from hca_rllib.sampling.loop import LocalTrainer
from hca_rllib.settings import EnvSettings, Settings


def test_a_traced_gradient_follows_new_inputs_weights_and_shapes():
    torch.manual_seed(0)
    layer, factor = nn.Linear(3, 4), torch.ones(())

    def gradient(inputs):
        first, second = layer(inputs["x"]).tanh().chunk(2, -1)
        loss = (first.exp() * second.log_softmax(-1)).mean() * (2 * factor)
        return {"loss": loss.detach(), "gradient": torch.autograd.grad(loss, layer.weight)[0]}

    traced = Traced(gradient)
    for rows in (5, 5, 5, 7, 5):
        inputs = {"x": torch.randn(rows, 3)}
        assert_close(traced(inputs), gradient(inputs))
        layer.weight.data = torch.randn(4, 3)
        factor.add_(1)


def test_a_function_that_branches_on_a_value_is_refused():
    with pytest.raises(TypeError, match="reads a tensor's value"):
        Traced(lambda inputs: inputs if inputs["x"].sum() > 0 else {})({"x": torch.ones(2)})


@pytest.mark.parametrize("length", [128, 131, 200])
def test_minibatches_have_one_size_and_use_every_step_about_equally(length):
    columns = {"actions": torch.arange(8 * length).view(8, length)}
    drawn = [each["actions"] for each in minibatches(columns, Settings(num_epochs=4), 8)]
    assert {len(each) for each in drawn} == {256}
    assert set(torch.cat(drawn).bincount().tolist()) <= {4, 5}


@pytest.mark.parametrize("credit", ["gated", "state"])
def test_a_spare_core_changes_no_bit(credit):
    env = EnvSettings(env="hca/DelayedEffect-v0", env_config={"cued": True})
    alone, helped = (LocalTrainer(env, Settings(credit=credit)) for _ in range(2))
    helped.updater.use_spare_core()
    for _ in range(3):
        assert alone.step()[1] == helped.step()[1]
    assert_close(alone.updater.get_state(), helped.updater.get_state(), rtol=0, atol=0)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_the_command_gives_the_same_state_on_one_core_and_on_all(tmp_path):
    unlimited = {key: value for key, value in os.environ.items() if "NUM_THREADS" not in key}
    every, states = sorted(os.sched_getaffinity(0)), []
    for cores in every[:1], every:
        out, pinned = tmp_path / str(len(cores)), ["taskset", "-c", ",".join(map(str, cores))]
        train = [sys.executable, "-m", "hca_rllib.cli", "train", "Acrobot-v1", "--steps=9000"]
        subprocess.run([*pinned, *train, f"--out={out}"], env=unlimited, check=True)
        states.append(open_run(out).checkpoint().tensors)
    assert_close(*states, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "hca/Combination-v0"])
def test_every_replayed_gradient_of_a_run_is_autograds(env, monkeypatch):
    replay, compared = Traced.__call__, []

    def checked(traced, inputs):
        compared.append(replay(traced, inputs))
        assert_close(compared[-1], traced._function(inputs), atol=1e-4, rtol=1e-3)
        return compared[-1]

    monkeypatch.setattr(Traced, "__call__", checked)
    trainer = LocalTrainer(EnvSettings(env=env), Settings(), seed=0)
    for _ in range(6):
        trainer.step()
    assert len(compared) > 6
