import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import ray
import torch
from ray import tune
from ray.tune.schedulers import PopulationBasedTraining
from torch.testing import assert_close

from hca_rllib import HCA, load_policy, open_run
from hca_rllib.errors import UserError
from hca_rllib.sampling.loop import LocalTrainer
from hca_rllib.tools.report.page import write_report


class Counter(gym.Env):
    """Copy i pays `pay` on each of its i + 1 steps."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(3, start=-1)

    def __init__(self, context):
        self.pay, self.length = context["pay"], context.vector_index + 1

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 1, self.pay, self.time == self.length, False, {}


def trained(algo, iterations=2):
    for _ in range(iterations):
        algo.train()
    return algo


def assert_same(first, second):
    assert_close(first, second, rtol=0, atol=0)


def test_it_learns_exactly_what_the_plain_loop_learns(build, config):
    algo = build(config.env_runners(rollout_fragment_length="auto"))
    plain = LocalTrainer(config.env_settings(), config.settings, seed=0, num_envs=4)
    for _ in range(2):
        result, (_, metrics) = algo.train(), plain.step()
    assert result["timesteps_total"] == result["num_env_steps_sampled_lifetime"] == plain.env_steps
    assert metrics.items() <= result["hca"].items()
    assert result["env_runners"]["episode_return_mean"] == result["hca"]["return"]
    expected = plain.updater.get_state()
    assert_same({key: algo.get_tensors()[key] for key in expected}, expected)


def test_without_a_seed_runs_differ(build, config):
    first, second = (build(config.debugging(seed=None)).get_tensors() for _ in range(2))
    assert not torch.equal(first["agent.actor.output.weight"], second["agent.actor.output.weight"])


@pytest.mark.parametrize("registered", [False, True])
def test_classes_and_registered_names_get_an_env_context(build, config, registered):
    tune.register_env("counter", Counter)
    config.environment("counter" if registered else Counter, env_config={"pay": 2})
    scores = build(config.env_runners(rollout_fragment_length=12)).train()["env_runners"]
    assert scores["num_episodes"] == 12 + 6 + 4 + 3
    assert (scores["episode_return_min"], scores["episode_return_max"]) == (2, 8)


def test_clipped_rewards_train_while_whole_ones_are_logged(build, config):
    algo = build(config.environment(Counter, env_config={"pay": 5}, clip_rewards=True))
    fragment, episodes = algo.env_runner.collect(4, 0)
    assert (fragment.rewards == 1).all()
    assert max(episodes.returns) == 20


def test_evaluation_does_not_favour_short_episodes_or_disturb_training(build, config):
    config.environment(Counter, env_config={"pay": 1})
    plain = trained(build(config))
    algo = build(config.evaluation(evaluation_interval=1, evaluation_duration=8))
    for _ in range(2):
        scores = algo.train()["evaluation"]["env_runners"]
        assert (scores["num_episodes"], scores["episode_return_mean"]) == (8, 2.5)
    assert_same(algo.get_tensors(), plain.get_tensors())


def test_the_module_acts_on_raw_observations(build, config):
    module = build(config.environment(Counter, env_config={"pay": 1})).get_module()
    batch = {"obs": np.zeros(200, int)}
    assert set(module.forward_exploration(batch)["actions"]) == {-1, 0, 1}
    greedy = module.forward_inference(batch)
    assert (greedy["actions"] == greedy["action_dist_inputs"].argmax(-1).numpy() - 1).all()


def test_checkpoints_and_tensors_resume_alike(build, config, tmp_path):
    algo = trained(build(config))
    tensors = algo.get_tensors()
    algo.save_to_path(tmp_path)
    fresh, reopened = build(config), HCA.from_checkpoint(str(tmp_path))
    fresh.set_tensors(tensors)
    trained(algo).restore_from_path(tmp_path)
    for each in (algo, fresh, reopened):
        assert_same(each.get_tensors(), tensors)
        assert each.train()["timesteps_total"] == 3 * 64
    assert_same(fresh.get_tensors(), algo.get_tensors())
    assert_same(reopened.get_tensors(), algo.get_tensors())
    reopened.stop()


def test_a_resumed_run_does_not_replay_its_first_episodes(build, config):
    first, resumed = (build(config).env_runner.collect(1, steps)[0] for steps in (0, 64))
    assert not np.isin(first.obs["vector"], resumed.obs["vector"]).any()


def test_set_weights_reaches_the_learner(build, config):
    source, target = trained(build(config)), build(config)
    target.set_weights(source.get_weights())
    assert_same(target.get_module().state_dict(), source.get_module().state_dict())


def test_a_wrong_env_is_refused_in_plain_words(build, config):
    with pytest.raises(UserError, match="CartPole"):
        build(config.environment("CartPol-v1"))


def test_a_run_in_one_process_never_starts_ray(build, config, tmp_path):
    algo = trained(
        build(config.evaluation(evaluation_interval=1).learners(num_gpus_per_learner=None))
    )
    algo.restore_from_path(algo.save_to_path(tmp_path))
    assert not ray.is_initialized()


def test_a_checkpoint_is_a_run_folder_with_no_pickle(build, config, tmp_path):
    algo = trained(build(config))
    algo.save_to_path(tmp_path / "saved")
    early = algo.save_to_path(tmp_path / "early")
    trained(algo).save_to_path(tmp_path / "saved")
    algo.restore_from_path(early)
    algo.save_to_path(f"file://{tmp_path}/saved")
    assert not list(tmp_path.rglob("*.pkl"))
    run = open_run(tmp_path / "saved")
    assert [row["env_steps"] for row in run.progress()] == [64, 128]
    assert (run.settings, run.checkpoint().env_steps) == (config.settings, 128)
    assert_same(load_policy(run).agent.state_dict(), algo.get_module().agent.state_dict())


def test_from_checkpoint_brings_back_objects_and_rllib_s_own_options(build, config):
    config.environment(lambda: gym.make("CartPole-v1")).evaluation(evaluation_interval=1)
    reopened = HCA.from_checkpoint(trained(build(config), 1).save_to_path())
    assert "eval/return" in reopened.train()["hca"]
    reopened.stop()


def test_the_learner_trains_on_the_runner_s_episodes(build, config):
    algo = build(config.environment(Counter, env_config={"pay": 1}).training(credit="gae"))
    episodes = algo.env_runner.sample(num_episodes=6)
    assert [one.get_return() for one in episodes] == [1, 2, 3, 4, 1, 2]
    assert episodes[1].get_observations().tolist() == [0, 1, 1] and episodes[1].is_terminated
    assert set(np.concatenate([one.get_actions() for one in episodes])) <= {-1, 0, 1}
    episodes += algo.env_runner.sample(num_timesteps=20)
    assert sum(map(len, episodes)) == 13 + 20
    before = algo.get_tensors()["agent.actor.output.bias"]
    (result,) = algo.learner_group.update(episodes=episodes)
    assert result["default_policy"]["entropy"] == pytest.approx(np.log(3), abs=0.01)
    assert not torch.equal(before, algo.get_tensors()["agent.actor.output.bias"])


def test_a_recurrent_module_is_stateful_and_takes_a_time_axis(build, config):
    assert not build(config).get_module().is_stateful()
    module = build(config.training(recurrent=True)).get_module()
    obs = torch.randn(3, 2, 4)
    state = {key: np.stack([one] * 3) for key, one in module.get_initial_state().items()}
    whole = module.forward_inference({"obs": obs, "state_in": state})
    first = module.forward_inference({"obs": obs[:, 0]})
    second = module.forward_inference({"obs": obs[:, 1], "state_in": first["state_out"]})
    assert module.is_stateful() and whole["actions"].shape == (3, 2)
    assert_same(whole["state_out"], second["state_out"])
    assert_same(whole["action_dist_inputs"][:, 1], second["action_dist_inputs"])


def fit(tmp_path, space, steps, **options):
    results = tune.Tuner(
        HCA,
        param_space=space,
        tune_config=tune.TuneConfig(
            **{"metric": "env_runners/episode_return_mean", "mode": "max"} | options,
            reuse_actors=True,
            max_concurrent_trials=2 if "scheduler" in options else 1,
        ),
        run_config=tune.RunConfig(
            storage_path=str(tmp_path),
            stop={"timesteps_total": steps},
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True),
            verbose=0,
        ),
    ).fit()
    assert not results.errors
    return results


def test_tune_s_reused_actors_give_the_weights_of_fresh_ones(cluster, build, config, tmp_path):
    space = config.copy().debugging(seed=tune.grid_search([1, 2]))
    results = fit(tmp_path, space.training(credit=tune.grid_search(["return", "gae"])), 128)
    assert len({result.metrics["pid"] for result in results}) < len(results) == 4
    for result in results:
        config.debugging(seed=result.config["seed"]).training(credit=result.config["credit"])
        reused = HCA.from_checkpoint(result.checkpoint.path)
        assert_same(reused.get_tensors(), trained(build(config)).get_tensors())
        reused.stop()
        for saved in (result, result.checkpoint, result.path):
            assert load_policy(saved).env_steps == 128

    summary = write_report([str(tmp_path)], tmp_path / "report.html")
    assert re.search(r"gae .*\(2 finished\)", summary) and "return  " in summary


def test_pbt_copies_a_better_trial_and_trains_on_with_new_settings(cluster, config, tmp_path):
    pbt = PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"lr": [0.0]},
        quantile_fraction=0.5,
        synch=True,
    )
    # The higher rate moves the policy further, so that trial wins. The copy's rate is 0.
    space = config.training(lr=tune.grid_search([1e-5, 0.1]), credit="gae")
    results = fit(tmp_path, space, 3 * 64, scheduler=pbt, metric="hca/entropy", mode="min")
    assert sorted(result.config["lr"] for result in results) == [0, 0.1]
    copy, winner = sorted(results, key=lambda result: result.config["lr"])
    winner_then = load_policy(next(Path(winner.path).glob("checkpoint_*0")))
    assert (winner_then.env_steps, load_policy(copy).env_steps) == (128, 192)
    assert_same(load_policy(copy).agent.actor.state_dict(), winner_then.agent.actor.state_dict())
