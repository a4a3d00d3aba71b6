"""Trains the trials of an experiment file as parallel processes, and tabulates their final scores.

    python benchmarks/arcade.py minatar-comparison --jobs 16 --out runs/minatar.jsonl

It uses the loop that the RLlib algorithm runs, without Ray. A score is the mean return of the
episodes that ended in the last tenth of training. Running it again skips the finished trials.
"""

import argparse
import json
import multiprocessing
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from timing import print_table

from hca_rllib.analysis.statistics import mean_interval
from hca_rllib.experiment_files.experiment import load_experiment
from hca_rllib.experiments.run_folder import settings_of
from hca_rllib.sampling.loop import LocalTrainer
from hca_rllib.settings import EnvSettings, Settings

POINTS = 30


def train(trial):
    torch.set_num_threads(1)
    config, started = trial.config, time.time()
    trainer = LocalTrainer(
        EnvSettings(**settings_of(EnvSettings, config)),
        Settings(**settings_of(Settings, config)),
        config["seed"],
        config["num_envs_per_env_runner"],
        "cuda" if torch.cuda.is_available() else "cpu",
    )
    returns = [[] for _ in range(POINTS)]
    batch = trainer.planner.length * config["num_envs_per_env_runner"]
    updates = max(POINTS, config["steps"] // batch)
    for ended, share in zip(returns, np.array_split(range(updates), POINTS), strict=True):
        for _ in share:
            episodes, metrics = trainer.step()
            ended += episodes.returns
        if ended:
            shown = f"{np.mean(ended):.1f} entropy {metrics['entropy']:.2f} kl {metrics['kl']:.3f}"
            print(trial.name, trainer.env_steps, shown, file=sys.stderr)
    trainer.close()
    last = [value for values in returns[-POINTS // 10 :] for value in values]
    return {
        "setting": trial.setting,
        "config": config,
        "score": float(np.mean(last)),
        "env_steps": trainer.env_steps,
        "episodes": len(last),
        "seconds": time.time() - started,
        "curve": [round(float(np.mean(values)), 2) if values else None for values in returns],
        "metrics": metrics,
    }


def tabulate(results):
    groups = defaultdict(list)
    for result in results:
        groups[result["setting"]].append(result)
    rows = []
    for setting, group in sorted(groups.items()):
        scores = [result["score"] for result in group]
        score = f"{mean_interval(scores):.1f}"
        seconds = np.mean([result["seconds"] for result in group])
        rows.append([setting, score, " ".join(f"{s:.1f}" for s in scores), f"{seconds:.0f}"])
    print_table(["Setting", "Score, 95% interval", "Seeds", "Seconds a run"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="a tuned example or an experiment file")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    trials = load_experiment(args.target, args.set).trials
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with args.out.open("a+") as file, multiprocessing.get_context("spawn").Pool(args.jobs) as pool:
        file.seek(0)
        configs = [trial.config for trial in trials]
        results = [result for result in map(json.loads, file) if result["config"] in configs]
        finished = [result["config"] for result in results]
        for result in pool.imap_unordered(train, [t for t in trials if t.config not in finished]):
            print(json.dumps(result), file=file, flush=True)
            results.append(result)
    tabulate(sorted(results, key=lambda result: result["config"]["seed"]))


if __name__ == "__main__":
    main()
