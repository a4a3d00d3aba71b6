from dataclasses import replace

import pytest
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from hca_rllib import HCA, HCAConfig
from hca_rllib.errors import UserError
from hca_rllib.networks.spec import AgentSpec
from hca_rllib.rllib.learner_group import gpus_for_each_learner, gradient_backend
from hca_rllib.rllib.remote import split_rows
from hca_rllib.settings import Settings


class CountsEpisodes(RLlibCallback):
    def on_episode_end(self, **_):
        pass


def test_defaults_are_those_of_settings_and_survive_tune_s_dicts():
    defaults = Settings(fcnet_hiddens=list(Settings().fcnet_hiddens))
    assert HCAConfig().settings == defaults
    config = HCAConfig().training(lambda_=0.5, train_batch_size_per_learner=64, n_step=3)
    again = HCAConfig().update_from_dict(config.to_dict())
    assert again.settings == replace(
        defaults, lambda_=0.5, train_batch_size_per_learner=64, n_step=3
    )


def test_rllib_s_total_batch_size_is_shared_among_learners():
    config = HCAConfig().training(train_batch_size=4000).learners(num_learners=2)
    assert config.settings.train_batch_size_per_learner == 2000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.env_runners(env_to_module_connector=lambda *_: []), "connector.*wrapper"),
        (lambda c: c.training(learner_connector=lambda *_: []), "connector"),
        (lambda c: c.callbacks(CountsEpisodes), "CountsEpisodes.on_episode_end"),
        (lambda c: c.callbacks(on_episode_step=print), "on_episode_step"),
        (lambda c: c.rl_module(model_config={"fcnet_hiddens": [8]}), "fcnet_hiddens="),
        (lambda c: c.env_runners(batch_mode="complete_episodes"), "batch_mode"),
        (lambda c: c.env_runners(explore=False), "evaluation_config"),
        (lambda c: c.multi_agent(policies={"a", "b"}), "one agent"),
        (lambda c: c.learners(num_learners=5), "there are 4"),
        (lambda c: c.training(credit="sate"), "gated, gae"),
        (lambda c: c.training(train_batch_size_per_learner=1000), "only one of the two"),
        (lambda c: c.update_from_dict({"gama": 0.9}), "nearest is 'gamma'"),
        (lambda c: c.rl_module(rl_module_spec=RLModuleSpec(model_config={})), "encoder="),
        (
            lambda c: c.env_runners(env_runner_cls=SingleAgentEnvRunner),
            "subclass of .*HCAEnvRunner",
        ),
        (lambda c: c.env_runners(gym_env_vectorize_mode="vector_entry_point"), "'sync' or"),
        (lambda c: c.env_runners(episode_lookback_horizon=9), "episode_lookback_horizon"),
        (lambda c: c.run(eval_env={"noise": 0}), "eval_env.env_config"),
        (lambda c: c.environment(None), "No env"),
    ],
)
def test_what_would_be_ignored_is_refused(config, change, message):
    config.validate()
    with pytest.raises(UserError, match=message):
        change(config).validate()


def test_a_trial_asks_for_what_it_uses(config):
    def needs(config: AlgorithmConfig):
        return HCA.default_resource_request(config.to_dict()).required_resources

    assert needs(HCAConfig().environment("CartPole-v1")) == {"CPU": 1}
    config.env_runners(num_env_runners=2).learners(num_gpus_per_learner=0.25)
    assert needs(config) == {"CPU": 3, "GPU": 0.25}


@pytest.mark.parametrize(("runners", "rows", "learners"), [(1, 3, 2), (3, 5, 2), (2, 4, 7)])
def test_every_row_goes_to_exactly_one_learner(runners, rows, learners):
    shards = split_rows(range(runners), rows, learners)
    taken = [[(f, row) for f, start, stop in each for row in range(start, stop)] for each in shards]
    assert [pair for each in taken for pair in each] == [
        (runner, row) for runner in range(runners) for row in range(rows)
    ]
    assert max(map(len, taken)) - min(map(len, taken)) <= 1


def test_an_option_that_a_later_rllib_adds_is_refused(config, monkeypatch):
    plain_init = AlgorithmConfig.__init__

    def later_init(self, **arguments):
        plain_init(self, **arguments)
        self.brand_new = False

    monkeypatch.setattr(AlgorithmConfig, "__init__", later_init)
    config.brand_new = True
    with pytest.raises(UserError, match="does not support the setting brand_new"):
        config.validate()


def test_learners_that_share_a_gpu_do_not_use_nccl(monkeypatch):
    monkeypatch.setattr("torch.distributed.is_nccl_available", lambda: True)
    assert [gradient_backend(gpus) for gpus in (0, 0.5, 1)] == ["gloo", "gloo", "nccl"]


PONG, CHEETAH = AgentSpec(0, "discrete", (6,), ((4, 84, 84),)), AgentSpec(17, "box", (6,))


def test_only_networks_that_gain_from_a_gpu_take_one_unasked(config, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    config.learners(num_gpus_per_learner=None)
    assert [gpus_for_each_learner(config, spec) for spec in (PONG, CHEETAH)] == [1, 0]
    assert gpus_for_each_learner(config.copy().training(fcnet_hiddens=[512, 512]), CHEETAH) == 1
    assert gpus_for_each_learner(config.learners(num_gpus_per_learner=1), CHEETAH) == 1


def test_a_cpu_build_of_torch_takes_no_gpu_and_says_why(config, monkeypatch):
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: False)
    monkeypatch.setattr("hca_rllib.rllib.learner_group.auto_start_ray", lambda: None)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("ray.cluster_resources", lambda: {"GPU": 2})
    assert (
        gpus_for_each_learner(config.learners(num_learners=2, num_gpus_per_learner=None), PONG) == 0
    )
    with pytest.raises(UserError, match="built without CUDA"):
        config.learners(num_learners=0, num_gpus_per_learner=1).build_algo()
