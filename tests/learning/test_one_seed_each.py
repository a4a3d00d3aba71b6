"""One quick seed of each many-seed check under `benchmarks/`."""

import numpy as np
import pytest

from benchmarks.learning import sections, suite
from benchmarks.learning.trials import Store, Trial, train
from hca_rllib.experiment_files.experiment import load_experiment
from hca_rllib.experiments.run_folder import settings_of
from hca_rllib.sampling.loop import LocalTrainer
from hca_rllib.settings import EnvSettings, Settings


@pytest.mark.parametrize(
    ("example", "credit", "scalar", "goal"),
    [
        ("shortcut", "state", "successes", 0.9),
        ("shortcut", "return", "successes", 0.9),
        ("delayed-effect-bootstrap", "state", "successes", 0.9),
        ("ambiguous-bandit", "return", "successes", 0.9),
        ("cartpole", "gae", "returns", 475),
    ],
)
def test_the_papers_tasks(example, credit, scalar, goal):
    config = next(
        t.config for t in load_experiment(example, []).trials if t.config["credit"] == credit
    )
    env, settings = (kind(**settings_of(kind, config)) for kind in (EnvSettings, Settings))
    trainer, scores = LocalTrainer(env, settings, 0, config["num_envs_per_env_runner"]), []
    while trainer.env_steps < config["steps"] and not (
        len(scores) > 30 and np.mean(scores[-30:]) >= goal
    ):
        scores += getattr(trainer.step()[0], scalar)
    assert np.mean(scores[-30:]) >= goal


@pytest.mark.parametrize("task", suite.HARD + suite.CONTINUOUS_HARD, ids=lambda task: task.name)
def test_the_default_solves_the_hard_tasks_in_a_quarter_of_ppos_budget(task):
    assert train(task, {}, seed=0, steps=task.steps // 4).solved_at


@pytest.mark.parametrize("task", suite.NEAR_OR_FAR, ids=lambda task: task.name)
def test_the_default_chooses_between_near_and_far(task):
    assert train(task, {}, seed=0, steps=12_000).successes[-1] >= 0.9


def test_the_default_finds_a_gain_that_a_clear_cost_hides():
    assert train(suite.generated(992), {}, seed=0, steps=200_000).solved_at


def test_the_default_keeps_up_with_ppo_on_cartpole():
    task = suite.ORDINARY[0]
    ours, theirs = (  # one seed's area varies by a tenth
        sections.areas(task, [train(task, s, seed, task.steps) for seed in range(3)], 22).mean()
        for s in ({}, sections.DEFAULT_PPO)
    )
    assert ours >= 0.95 * theirs > 100


def test_the_default_learns_bsuites_umbrella():
    assert train(suite.UMBRELLAS[0], {}, seed=0, steps=10_000).successes[-1] >= 0.9


def test_memory_recalls_bsuites_cue():
    assert train(suite.MEMORY[0], {}, seed=0, steps=15_000).successes[-1] >= 0.8


def test_trials_are_summed_up_exactly():
    trial = Trial([10, 20, 30], [0, 2, 4], [None, 1.0, 4.0], [None] * 3, [0] * 3)
    assert trial.curve("returns", np.array([0, 9, 10, 19, 20]), -1).tolist() == [-1, -1, 1, 1, 4]
    assert trial.mean_of_first("returns", 3) == 2


def test_a_stored_trial_is_not_run_again(tmp_path):
    first = Store(tmp_path).trials(suite.HARD[0], sections.GATED, [0], steps=1)
    assert Store(tmp_path).trials(suite.HARD[0], sections.GATED, [0], steps=5000) == first
