"""The default beside Monte Carlo PPO on generated tasks, with one run of each on every task."""

import numpy as np

from benchmarks.learning import suite
from benchmarks.learning.sections import GATED, geometric, log_steps, table
from hca_envs import make_task


def generated(store, count):
    results = [_result(store, seed) for seed in suite.REPORT_SEEDS[:count]]
    groups = {"All": results}
    for kind in ("cue", "payoff"):
        for result in results:
            groups.setdefault(f"{kind}: {getattr(result['task'], kind)}", []).append(result)
    summary = [
        [
            name,
            str(len(group)),
            *(str(sum(bool(r[who].solved_at) for r in group)) for who in ("ours", "ppo")),
            f"{geometric([r['log_ratio'] for r in group]):.1f}",
        ]
        for name, group in sorted(groups.items())
    ]
    worst = [
        [
            f"{r['seed']}: {r['task'].cue}, {r['task'].payoff}, noise {r['task'].noise:.1f}",
            *(_ending(r[who]) for who in ("ours", "ppo")),
        ]
        for r in sorted(results, key=lambda r: (r["log_ratio"], r["lead"]))[:5]
    ]
    header = ["Tasks", "Count", "Solved by `gated`", "Solved by PPO", "Ratio of steps"]
    return f"{table(header, summary)}\n\n{table(['Worst tasks', '`gated`', 'PPO'], worst)}"


def _result(store, seed):
    task = suite.generated(seed)
    ours, ppo = (store.trials(task, s, [1])[0] for s in (GATED, suite.MONTE_CARLO_PPO))
    return {
        "seed": seed,
        "task": make_task(task.env.env, task=seed),
        "ours": ours,
        "ppo": ppo,
        "log_ratio": float(np.diff(log_steps(task, [ours, ppo]))[0]),
        "lead": ours.last("successes") - ppo.last("successes"),
    }


def _ending(trial):
    if trial.solved_at:
        return f"Solved at {trial.solved_at:,}"
    return f"{trial.last('successes'):.0%} right at the end"
