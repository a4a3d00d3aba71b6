"""Envs that others wrote, with their own rewards.

pip install gym-invmgmt or-gymnasium icu-sepsis graph-jsp-env
"""

import gymnasium
import numpy as np
from matplotlib import cm, colormaps
from scipy.optimize import minimize

from benchmarks.learning import suite
from benchmarks.learning.peer import train_peer
from benchmarks.learning.sections import GATED, areas, random_return, table
from benchmarks.learning.tuning import tuned_ppo
from hca_rllib.analysis.statistics import mean_interval

# Fisher and Thompson's 6 x 6 job shop: each job's machines in order, then its durations.
FT06 = [
    ["201354", "124503", "235014", "102345", "214503", "135042"],
    ["136736", "85aaa4", "548917", "555389", "935431", "339a41"],
]


def job_shop():
    from graph_jsp_env.disjunctive_graph_jsp_env import DisjunctiveGraphJspEnv

    cm.get_cmap = colormaps.get_cmap  # the env still calls this, which Matplotlib has removed
    instance = [[[int(digit, 16) for digit in job] for job in part] for part in FT06]
    env = DisjunctiveGraphJspEnv(np.array(instance))
    env.action_masks = env.valid_action_mask
    return env


TASKS = [
    suite.ordinary("MultiEchelon", "gym_invmgmt:GymInvMgmt/MultiEchelon-v0", 100_000),
    suite.ordinary("InvManagement", "or_gymnasium:InvManagement-v1", 100_000),
    suite.ordinary("ICU-Sepsis", "icu_sepsis:Sepsis/ICU-Sepsis-v2", 100_000),
    suite.ordinary("Job shop ft06", f"{__name__}:job_shop", 40_000),
]


def third_party(store):
    """The return in the last tenth of training, and how `gated`'s curve compares with PPO's."""
    rows = []
    for task in TASKS:
        tuned = tuned_ppo(store, task, lambda task, trial: trial.last("returns"))
        ours, theirs = (store.trials(task, s, store.seeds) for s in (GATED, tuned))
        peers = store.trials(task, {"library": "stable-baselines3"}, store.seeds, train=train_peer)
        ends = [mean_interval([t.last("returns") for t in g]) for g in (ours, theirs, peers)]
        floor = random_return(task)
        area = areas(task, ours, floor).mean() / areas(task, theirs, floor).mean()
        reached = _steps_to_reach(task, ours, ends[1].value, floor)
        rows.append(
            [task.name, f"{floor:.3g}", *(f"{e:.3g}" for e in ends), reached, f"{area:.0%}"]
        )
    header = ["Env", "Untrained", "`gated`", "Tuned PPO", "Stable-Baselines3"]
    rule = f"The tuned base-stock rule gets {base_stock_return():.3g} on InvManagement."
    return f"{table([*header, 'Steps to reach PPO', 'Area'], rows)}\n\n{rule}"


def _steps_to_reach(task, trials, score, floor):
    """The share of the budget after which the mean return over a tenth of it is `score`."""
    grid = np.linspace(0, task.steps, 100, endpoint=False)
    curve = np.mean([trial.curve("returns", grid, floor) for trial in trials], 0)
    reached = np.flatnonzero(np.convolve(curve, np.full(10, 0.1), "valid") >= score)
    return f"{reached[0] + 10}%" if len(reached) else "Not reached"


def base_stock_return():
    """Each stage orders up to a level. The levels are fitted on other demand than is reported."""
    env = gymnasium.make(TASKS[1].env.env).unwrapped

    def order(levels):
        held_or_coming = np.cumsum(env.I[env.period] + env.T[env.period])
        return np.clip(levels - held_or_coming, 0, env.supply_capacity)

    def play(levels, seed):
        env.reset(seed=seed)
        return sum(env.step(order(levels))[1] for _ in range(env.num_periods))

    def loss(levels):
        return -np.mean([play(levels, seed) for seed in range(1000, 1010)])

    levels = minimize(loss, [100, 200, 400], method="Powell", options={"maxfev": 300}).x
    return mean_interval([play(levels, seed) for seed in range(200)])
