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
        [_title(r), *(_ending(r[who]) for who in ("ours", "ppo"))]
        for r in sorted(results, key=lambda r: (r["log_ratio"], r["lead"]))[:5]
    ]
    header = ["Tasks", "Count", "Solved by `gated`", "Solved by PPO", "Ratio of steps"]
    tables = (
        table(header, summary),
        table(["Worst tasks", "`gated`", "PPO"], worst),
        _ended_behind(store, results),
    )
    return "\n\n".join(tables)


def _ended_behind(store, results):
    """Tells seed noise from a real loss, with fresh seeds wherever PPO ended well ahead."""
    rows = []
    for result in results:
        if not result["ours"].solved_at and result["lead"] < -0.1:
            task = suite.generated(result["seed"])
            groups = (store.trials(task, s, [2, 3, 4]) for s in (GATED, suite.MONTE_CARLO_PPO))
            ends = [", ".join(f"{trial.final_success:.0%}" for trial in group) for group in groups]
            rows.append([_title(result), *ends])
    return table(["Behind at the end", "`gated`, seeds 2 to 4", "PPO"], rows)


def _title(result):
    task = result["task"]
    return f"{result['seed']}: {task.cue}, {task.payoff}, noise {task.noise:.1f}"


def _result(store, seed):
    task = suite.generated(seed)
    ours, ppo = (store.trials(task, s, [1])[0] for s in (GATED, suite.MONTE_CARLO_PPO))
    return {
        "seed": seed,
        "task": make_task(task.env.env, task=seed),
        "ours": ours,
        "ppo": ppo,
        "log_ratio": float(np.diff(log_steps(task, [ours, ppo]))[0]),
        "lead": ours.final_success - ppo.final_success,
    }


def _ending(trial):
    if trial.solved_at:
        return f"Solved at {trial.solved_at:,}"
    return f"{trial.last('successes'):.0%} right at the end"
