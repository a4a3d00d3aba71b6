import json

from hca_rllib.experiment_files.experiment import load_experiment
from hca_rllib.experiment_files.sweeps import Asha
from hca_rllib.launching.asha import Halving
from hca_rllib.terminal.standings import Standing, ranked


def trials_of(grid="{lr: [1, 2, 3]}"):
    return load_experiment("CartPole-v1", [f"grid={grid}"], seeds="2").trials


def judge(halving, setting, scores):
    for seed, score in enumerate(scores):
        halving.record(f"{setting},seed={seed}", 100, score)
    return halving.verdict(f"{setting},seed=0", 100)


def test_rungs_grow_by_the_reduction_factor_and_end_before_the_run_does():
    assert Asha(grace_steps=100, reduction_factor=3).rungs(900) == [100, 300]


def test_asha_judges_the_mean_and_not_the_luckiest_seed():
    halving = Halving(trials_of(), 2)
    assert judge(halving, "lr=1", [5, 5]) == "continue"
    assert judge(halving, "lr=2", [9]) == "wait"
    assert judge(halving, "lr=2", [9, 0]) == "stop"
    assert judge(halving, "lr=3", [1, 11]) == "continue"


def test_asha_keeps_its_verdicts_and_its_bar_over_a_resume():
    halving = Halving(trials_of(), 2)
    judge(halving, "lr=1", [5, 5])
    judge(halving, "lr=2", [9, 9])
    resumed = Halving(trials_of(), 2, json.loads(json.dumps(halving.state)))
    assert resumed.verdict("lr=1,seed=1", 100) == "continue"
    assert judge(resumed, "lr=3", [6, 6]) == "stop"


def test_asha_does_not_wait_for_a_failed_seed_or_judge_without_a_return():
    halving = Halving(trials_of(), 2)
    halving.withdraw("lr=1,seed=1")
    assert judge(halving, "lr=1", [5]) == "continue"
    assert judge(halving, "lr=2", [0, None]) == "continue"


def test_asha_compares_settings_only_within_a_task():
    halving = Halving(trials_of("{reward_scale: [1000, 1]}"), 2)
    judge(halving, "reward_scale=1000", [5000, 5000])
    assert judge(halving, "reward_scale=1", [5, 5]) == "continue"


def test_the_table_ranks_by_mean_and_puts_a_setting_with_a_failed_seed_last():
    returns = [9, 0, 5, 5, 99, None]
    standings = [
        Standing(trial, "failed")
        if value is None
        else Standing(trial, "finished", {"return": value})
        for trial, value in zip(trials_of(), returns, strict=True)
    ]
    assert [seeds[0].trial.setting for seeds in ranked(standings, "return")] == [
        "lr=2",
        "lr=1",
        "lr=3",
    ]
