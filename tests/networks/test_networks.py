"""Statistics that survive bad data, the mixed action family, and users' encoders."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn
from torch.testing import assert_close

from hca_rllib.errors import UserError
from hca_rllib.export import export_onnx
from hca_rllib.networks.actions import Mixed
from hca_rllib.networks.agent import Agent, Critic
from hca_rllib.networks.custom import encoder_record
from hca_rllib.networks.images import make_image_encoder
from hca_rllib.networks.layers import MLP
from hca_rllib.networks.moments import Moments, ObservationNormalizer
from hca_rllib.policy import Policy
from hca_rllib.sampling.loop import LocalTrainer
from hca_rllib.sampling.spaces import Spaces
from hca_rllib.settings import EnvSettings, Settings


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_functional_call_uses_the_weights_that_it_is_given():
    mlp = MLP(2, [3], 1, gain=1.0)
    zeros = {name: torch.zeros_like(weight) for name, weight in mlp.named_parameters()}
    assert torch.func.functional_call(mlp, zeros, torch.ones(2)) == 0 != mlp(torch.ones(2))


def test_well_behaved_observations_get_their_exact_moments():
    robust, plain = ObservationNormalizer(3), Moments(3)
    for batch in torch.randn(20, 500, 3) * torch.tensor([1e-3, 1, 1e4]) + 5:
        robust.update(batch)
        plain.update(batch)
    assert_close((robust.centre, robust.scale), (plain.centre, plain.scale), atol=0, rtol=0)


@pytest.mark.parametrize(("batch", "count"), [(0, 1), (10, 1), (10, 50)])
def test_outliers_do_not_hide_the_signal(batch, count):
    batches = torch.stack([torch.randn(20, 1000), torch.rand(20, 1000).round()], -1)
    batches[batch, :count] = 1e12
    normalizer = ObservationNormalizer(2)
    for samples in batches:
        normalizer.update(samples)
    assert 0.9 < normalizer.scale[0] < 2.5
    assert normalizer.is_flag.tolist() == [False, True]


@pytest.mark.parametrize(("shift", "factor"), [(1e3, 1), (0, 1e-3), (0, 1e3)])
def test_the_signal_comes_back_after_a_jump(shift, factor):
    normalizer = ObservationNormalizer(1)
    for index, samples in enumerate(torch.randn(45, 300, 1)):
        normalizer.update(samples := samples if index < 30 else samples * factor + shift)
    assert 0.5 < normalizer(samples).std() < 2


def test_one_absurd_return_does_not_set_the_critics_units():
    critic, targets = Critic(1, ()), torch.randn(11, 8, 128)
    targets[-1, 0, 0] = 1e9
    for batch in targets:
        critic.standardize(batch)
    assert critic.returns.scale < 10


@pytest.mark.parametrize("side", [8, 36])
def test_float_pictures_look_the_same_at_any_scale(side):
    pictures = torch.rand(64, side, side, 3)

    def features(images):
        torch.manual_seed(0)
        encoder = make_image_encoder(images.shape[1:], floats=True)
        encoder.update_obs_stats(images)
        return encoder(images)

    for changed in pictures * 1e-4, pictures + 290, pictures * 1000 - 2000:
        assert_close(features(changed), features(pictures), atol=2e-3, rtol=0)


def test_the_mixed_family_agrees_with_its_own_log_probability():
    family = Mixed([2, 3], 2)
    policy = (torch.randn(family.size) / 2).expand(40_000, -1).clone().requires_grad_()
    actions = family.choose(policy, family.noise(len(policy))).detach()
    log_prob, score = family.log_prob(policy, actions), family.score(policy, actions)
    assert_close(score, torch.autograd.grad(log_prob.sum(), policy)[0])
    assert_close(score.square().mean(0), family.score_variance(policy)[0], atol=0, rtol=0.1)
    assert_close(-log_prob.mean(), family.entropy(policy)[0], atol=0.03, rtol=0)
    assert_close(family.expected_score(policy, policy), torch.zeros_like(policy))
    gain = family.clipped_gain(policy.detach(), policy, centred := score.detach(), 0.2)
    assert_close(torch.autograd.grad(gain.sum(), policy)[0], centred, atol=1e-4, rtol=1e-4)


class Reader(nn.Module):
    def __init__(self, observation_space, width=5, activation=torch.tanh):
        super().__init__()
        self.camera = nn.Linear(observation_space["camera"].shape[-1], width)
        self.rest = nn.Sequential(nn.Linear(6 + 3, width), nn.Dropout(0.5), nn.LeakyReLU(0.3))
        self.activation = activation

    def forward(self, obs):
        rest = torch.cat([obs["table"].flatten(1), obs["mode"]], 1)
        return self.activation(self.camera(obs["camera"].mean((1, 2, 3))) + self.rest(rest))


SPACE = Dict(camera=Box(0, 255, (2, 5, 5, 3), np.uint8), table=Box(0, 1, (2, 3)), mode=Discrete(3))


@pytest.mark.parametrize("as_object", [False, True])
def test_an_encoder_is_rebuilt_from_its_record(as_object, tmp_path):
    encoder = Reader(SPACE, 7, torch.relu) if as_object else Reader
    config, spaces = {} if as_object else {"width": 7}, Spaces(SPACE, Discrete(2))
    record = json.loads(json.dumps(encoder_record(encoder)))
    first, second = (
        Agent(spaces.spec, Settings(encoder=each, encoder_config=config), seed).train()
        for seed, each in enumerate([encoder, record])
    )
    first.actor.output.weight.data.mul_(100)
    second.load_state_dict(first.state_dict())
    obs = SPACE.sample()
    expected = Policy(first, spaces).distribution(obs)["probabilities"]
    assert first.feature_size == 7
    assert (Policy(second, spaces).distribution(obs)["probabilities"] == expected).all()
    if as_object:
        export_onnx(Policy(second, spaces), tmp_path / "policy.onnx")
        feed = {f"observation.{key}": np.array([part]) for key, part in obs.items()}
        (got,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["probabilities"], feed)
        assert got[0] == pytest.approx(expected, abs=1e-4)


def test_an_encoder_is_trained_except_where_it_is_frozen():
    mine = nn.Sequential(nn.Linear(4, 8).requires_grad_(False), nn.Linear(8, 6))
    settings = Settings(encoder=mine, recurrent=True, rollout_fragment_length=16)
    trainer = LocalTrainer(EnvSettings(env="CartPole-v1"), settings)
    trainer.step()
    trained = trainer.agent.encoder.module
    assert [a.weight.equal(b.weight) for a, b in zip(mine, trained, strict=True)] == [True, False]


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (nn.Linear(9, 2), "failed on a batch from Box"),
        (nn.Flatten(0), r"\[batch, features\]"),
        ("json:JSONDecoder", "must be a torch.nn.Module"),
        (encoder_record(Reader(SPACE, activation=lambda x: x)), "was a Python object"),
    ],
)
def test_a_wrong_encoder_gets_one_message(encoder, message):
    with pytest.raises(UserError, match=message):
        Agent(Spaces(Box(0, 1, (4,)), Discrete(2)).spec, Settings(encoder=encoder))
