"""Envs that others wrote, with their own rewards.

pip install gym-invmgmt or-gymnasium icu-sepsis graph-jsp-env
"""

import numpy as np
from matplotlib import cm, colormaps

from benchmarks.learning import suite
from benchmarks.learning.peer import train_peer
from benchmarks.learning.sections import DEFAULT_PPO, GATED, table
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


def third_party(store, baselines=True):
    """The return in the last tenth of training. `baselines` adds the slow ones."""
    rows = []
    for task in TASKS:
        groups = [store.trials(task, settings, store.seeds) for settings in (GATED, DEFAULT_PPO)]
        if baselines:
            tuned = tuned_ppo(store, task, lambda task, trial: trial.last("returns"))
            peer = {"library": "stable-baselines3"}
            groups.append(store.trials(task, tuned, store.seeds))
            groups.append(store.trials(task, peer, store.seeds, train=train_peer))
        ends = [mean_interval([trial.last("returns") for trial in group]) for group in groups]
        rows.append([task.name, f"{task.steps:,}", *(f"{end:.3g}" for end in ends)])
    header = ["Env", "Steps", "`gated`", "Default PPO", "Tuned PPO", "Stable-Baselines3"]
    return table(header[: len(rows[0])], rows)
