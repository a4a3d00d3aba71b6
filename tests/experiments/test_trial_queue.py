"""What a sweep trains next, with made-up results and no Ray."""

from contextlib import nullcontext

import pytest
from ray.tune.search import Searcher
from ray.tune.search.optuna import OptunaSearch

from hca_rllib.experiment_files.experiment import experiment_for
from hca_rllib.experiments.run_folder import open_run
from hca_rllib.experiments.storage import Store
from hca_rllib.launching.resuming import Claim
from hca_rllib.launching.trial_queue import MAX_RESTARTS, TrialQueue


def claim(folder, **settings):
    experiment = experiment_for("CartPole-v1", {"steps": 100, **settings})
    return Claim(Store.at(folder), experiment, nullcontext)


def play(claim, score):
    """Gives the jobs in the order in which they ran."""
    queue, jobs = TrialQueue(claim), []
    while job := queue.next_job():
        jobs.append(job)
        row = {"env_steps": job.until, "return": score(job.settings)}
        status = "finished" if job.until == job.settings["steps"] else "pending"
        run = open_run(claim.store.path / job.name)
        run.set_status(status)
        (run.path / "progress.jsonl").write_text(str(row).replace("'", '"') + "\n")
        queue.note_result(job.name, {"status": status, "row": row})
    assert queue.is_empty
    return jobs


def test_a_searcher_is_told_the_mean_over_seeds(tmp_path):
    told = []

    class Halves(Searcher):
        def set_search_properties(self, metric, mode, config):
            return (mode, config["gamma"].upper) == ("max", 1)

        def suggest(self, trial_id):
            return {"gamma": 0.5 ** int(trial_id)}

        def on_trial_complete(self, trial_id, result=None, error=False):
            told.append(result["score"])

    search = {"search": {"gamma": {"uniform": [0, 1]}}, "samples": 4, "searcher": Halves}
    jobs = play(claim(tmp_path, seeds=3, **search), lambda one: one["gamma"] + 10 * one["seed"])
    assert len(jobs) == 12 and told == [10.5, 10.25]


def test_optuna_goes_on_from_the_results_in_the_folder(tmp_path):
    optuna = pytest.importorskip("optuna")
    spaces = {"gamma": {"uniform": [0, 1]}, "fcnet_hiddens": {"choice": [[8], [8, 8]]}}

    def score(settings):
        return settings["gamma"] + len(settings["fcnet_hiddens"])

    def run(samples, searcher="optuna"):
        held = claim(tmp_path, search=spaces, samples=samples, searcher=searcher, seeds=1)
        return [job.settings for job in play(held, score)]

    first = run(5)
    assert (len({one["gamma"] for one in first}), run(5)) == (5, [])
    storage = optuna.storages.InMemoryStorage()
    assert len(run(6, OptunaSearch(storage=storage, study_name="study"))) == 1
    known = optuna.load_study(study_name="study", storage=storage).trials[:5]
    assert [one.value for one in known] == list(map(score, first))
    assert [one.value for one in known] == [sum(one.params.values()) + 1 for one in known]


def test_seeds_wait_at_a_rung_and_stop_together(tmp_path):
    asha = {"grace_steps": 40, "reduction_factor": 3}
    held = claim(tmp_path, grid={"gamma": [0.9, 0.5]}, seeds=2, asha=asha)
    jobs = play(held, lambda one: one["gamma"])
    assert [(job.settings["gamma"], job.until) for job in jobs] == [
        *[(0.9, 40)] * 2,
        *[(0.9, 100)] * 2,
        *[(0.5, 40)] * 2,
    ]
    assert [one.status for one in held.standings] == ["finished"] * 2 + ["stopped"] * 2


def test_a_lost_trial_comes_back_a_limited_number_of_times(tmp_path):
    queue, starts = TrialQueue(held := claim(tmp_path, seeds=1)), 0
    while job := queue.next_job():
        starts += 1
        queue.note_loss(job.name, "killed")
    assert (starts, held.standings[0].status) == (MAX_RESTARTS + 1, "failed")
