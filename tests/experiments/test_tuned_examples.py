import pytest

import hca_envs
import hca_rllib
from hca_rllib.experiment_files.experiment import load_experiment, tuned_examples
from hca_rllib.launching.preflight import Preflight

SMALL = {
    "num_envs_per_env_runner": 2,
    "rollout_fragment_length": 8,
    "train_batch_size_per_learner": None,
    "num_epochs": 1,
    "num_env_runners": 0,
    "num_learners": 0,
    "num_gpus_per_learner": 0,
    "overlap_sampling": False,
}


@pytest.mark.parametrize("name", tuned_examples())
def test_every_trial_is_valid_and_the_first_one_trains(name, tmp_path):
    experiment = load_experiment(name)
    Preflight(experiment, is_new=True)
    settings = experiment.trials[0].config | SMALL | {"steps": 1}
    run = hca_rllib.train(settings.pop("env"), out=tmp_path / "run", quiet=True, **settings)
    assert run.checkpoint().env_steps == 16


def test_every_task_has_an_example():
    trials = (trial for name in tuned_examples() for trial in load_experiment(name).trials)
    assert set(hca_envs.TASKS) <= {trial.config["env"] for trial in trials}


def test_a_game_starts_from_its_familys_example():
    (game,), (pong,) = (load_experiment(name).trials for name in ("ALE/Skiing-v5", "atari-pong"))
    assert game.config == pong.config | {"env": "ALE/Skiing-v5"}
    (batched,) = load_experiment("ALE/Skiing-v5", ["train_batch_size_per_learner=640"]).trials
    assert batched.config["rollout_fragment_length"] == "auto"
