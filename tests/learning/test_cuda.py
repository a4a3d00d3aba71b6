"""The update on a GPU against the same update on the CPU. Needs torch alone."""

import warnings

import pytest
import torch
from torch.testing import assert_close

from hca_rllib.learning.fragment import Fragment
from hca_rllib.learning.update import Updater
from hca_rllib.networks.agent import Agent, AgentSpec
from hca_rllib.settings import Settings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

VECTORS = AgentSpec(5, "discrete", (3,))
FRAMES = AgentSpec(0, "discrete", (3,), ((4, 84, 84),))


def random_fragment(agent, length, seed):
    """The first action of each 8-step episode decides its last reward."""
    torch.manual_seed(seed)

    def observations(*shape):
        if agent.spec.image_shapes:
            return {"image0": torch.randint(256, (*shape, 4, 84, 84), dtype=torch.uint8)}
        return {"vector": torch.randn(*shape, 5)}

    policy = torch.zeros(16, length, 3)
    actions = torch.randint(3, (16, length))
    ended = (torch.arange(length) % 8 == 7).expand(16, -1).clone()
    return Fragment(
        obs=observations(16, length + 1),
        final_obs=observations(int(ended.sum())),
        policy=policy,
        actions=actions,
        rewards=ended * actions.roll(7, 1) + 0.1 * torch.randn(16, length),
        terminated=ended,
        truncated=torch.zeros_like(ended),
        first_steps=torch.zeros(16, dtype=torch.int64),
        first_state=torch.zeros(16, agent.state_size),
    )


def updater_on(device, spec, settings):
    return Updater(Agent(spec, settings, seed=0).to(device), settings)


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("credit", ["gated", "gae", "state", "return"])
def test_replayed_updates_match_the_cpu(credit, recurrent):
    settings = Settings(
        credit=credit,
        recurrent=recurrent,
        lambda_=0.5,
        minibatch_size=1024,  # the whole batch, so the order of shuffling does not matter
        num_epochs=3,
        lr=[[0, 1e-3], [4, 1e-4]],
        entropy_coeff=[[0, 0.5], [4, 0]],
        hindsight_lr=1e-9,  # the devices draw its samples in different orders
    )
    cpu, gpu = (updater_on(device, VECTORS, settings) for device in ("cpu", "cuda"))
    for step, length in enumerate((32, 32, 48, 48, 32)):
        fragment = random_fragment(cpu.agent, length, step)
        expected, found = (each.update(fragment, env_steps=step) for each in (cpu, gpu))
        for name in ("policy_loss", "entropy", "kl"):
            assert found[name] == pytest.approx(expected[name], abs=1e-3)
    assert_close(
        gpu.agent.state_dict(), cpu.agent.state_dict(), atol=1e-3, rtol=1e-2, check_device=False
    )


def test_mixed_precision_moves_the_weights_as_float32_does():
    moves = []
    for device in ("cpu", "cuda"):
        settings = Settings(credit="gae", num_epochs=1, lr=1e-4, mixed_precision=device == "cuda")
        updater = updater_on(device, FRAMES, settings)
        updater.update(random_fragment(updater.agent, 32, 0))
        moves.append(updater.optimizer.mean[:8192].cpu())  # the first convolution's mean gradient
    assert torch.cosine_similarity(*moves, 0) > 0.95


@pytest.mark.parametrize("credit", ["gated", "gae", "state", "return"])
def test_host_syncs_do_not_grow_with_minibatches(credit, recwarn):
    def syncs(epochs):
        settings = Settings(credit=credit, num_epochs=epochs, hindsight_steps=epochs)
        updater = updater_on("cuda", FRAMES, settings)
        fragment = random_fragment(updater.agent, 32, 0).to("cuda")
        updater.update(fragment)
        recwarn.clear()
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            updater.update(fragment)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(each.message) for each in recwarn)

    assert 0 < syncs(epochs=8) <= syncs(epochs=1)


def test_the_algorithm_takes_the_gpu_and_its_checkpoint_opens_on_the_cpu(tmp_path, monkeypatch):
    pytest.importorskip("ray")
    from hca_rllib import HCA, HCAConfig

    # Small dense networks stay on the CPU, and one with memory does not.
    config = HCAConfig().environment("CartPole-v1").training(recurrent=True)
    algo = config.evaluation(evaluation_interval=1).build_algo()
    algo.train()
    assert algo.get_module().agent.initial_state(1).is_cuda
    algo.save_to_path(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    reopened = HCA.from_checkpoint(str(tmp_path))
    assert not reopened.get_module().agent.initial_state(1).is_cuda
    assert_close(reopened.get_tensors(), algo.get_tensors(), rtol=0, atol=0)


def test_state_from_a_gpu_opens_on_the_cpu():
    gpu, cpu = (updater_on(device, FRAMES, Settings()) for device in ("cuda", "cpu"))
    gpu.update(random_fragment(gpu.agent, 16, 0))
    cpu.set_state(gpu.get_state())
    assert_close(cpu.get_state(), gpu.get_state(), rtol=0, atol=0)
    cpu.update(random_fragment(cpu.agent, 8, 1))


@pytest.mark.parametrize("env", ["ALE/Pong-v5", "CartPole-v1"])
def test_the_sampler_acts_with_the_newest_weights(env):
    pytest.importorskip("ale_py")
    from hca_rllib.learning.prepare import to_trajectories
    from hca_rllib.sampling.loop import LocalTrainer
    from hca_rllib.settings import EnvSettings

    settings = Settings(recurrent=True, rollout_fragment_length=32)
    trainer = LocalTrainer(EnvSettings(env=env), settings, device="cuda")
    for _ in range(3):
        trainer.step()
    fragment = trainer.sampler.sample(32)[0].to("cuda")
    policy = trainer.agent.policy(to_trajectories(trainer.agent, fragment).features)
    assert (fragment.policy - policy).abs().max() < 0.03 * policy.abs().max()
