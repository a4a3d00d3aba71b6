"""Each comparison: it runs what the store lacks, and gives a Markdown table."""

import numpy as np

from benchmarks.learning import suite
from benchmarks.learning.peer import train_peer
from benchmarks.learning.trials import play
from benchmarks.learning.tuning import speed_of_success, tuned_ppo
from hca_rllib.analysis.statistics import Interval, mean_interval
from hca_rllib.networks.agent import Agent
from hca_rllib.sampling.envs import probe_env
from hca_rllib.settings import Settings

GATED, DEFAULT_PPO = {"credit": "gated"}, {"credit": "gae"}
# Every curve runs at least this far, so that a task that is solved can be seen to stay solved.
SHOWN_STEPS = 40_000


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def describe(ppo):
    return f"{ppo['lambda_']:g}, {ppo['lr']:g}, {ppo['entropy_coeff']:g}"


def log_steps(task, trials):
    """A seed that never solves counts as the whole budget, which flatters it."""
    return np.log([trial.solved_at or task.steps for trial in trials])


def geometric(logs):
    return Interval(*np.exp(mean_interval(logs)))


def thousands(task, trials):
    text = f"{geometric(log_steps(task, trials) - np.log(1000)):.3g}"
    missed = sum(not trial.solved_at for trial in trials)
    return f"{text}, {missed} unsolved" if missed else text


def contenders(store, task):
    ppo = tuned_ppo(store, task, speed_of_success)
    ours, theirs = (store.trials(task, s, store.seeds, at_least=SHOWN_STEPS) for s in (GATED, ppo))
    return ours, theirs, ppo


def steps_to_solve(store, tasks):
    rows, gains = [], []
    for task in tasks:
        ours, theirs, ppo = contenders(store, task)
        gains.append(log_steps(task, theirs) - log_steps(task, ours))
        kept = np.mean([trial.successes[-3:] for trial in ours])
        cells = thousands(task, ours), thousands(task, theirs), f"{geometric(gains[-1]):.1f}"
        rows.append([task.name, *cells, f"{kept:.0%}", describe(ppo)])
    if len(tasks) > 1:
        rows.append(["Geometric mean", "", "", f"{geometric(np.mean(gains, 0)):.1f}", "", ""])
    header = ["Task", "`gated`", "Tuned PPO", "Ratio", "`gated` at the end", "PPO's λ, lr, entropy"]
    return table(header, rows)


def traps(store):
    rows = []
    for task in suite.TRAPS:
        ends = [trial.last("successes", 0.2) for trial in store.trials(task, GATED, store.seeds)]
        rows.append([task.name, f"{task.steps:,}", f"{np.mean(ends):.0%}", f"{min(ends):.0%}"])
    return table(["Task", "Steps", "Right at the end", "Worst seed"], rows)


def near_or_far(store):
    rows = []
    for task in suite.NEAR_OR_FAR:
        ends = [
            [t.successes[-1] for t in store.trials(task, s, store.seeds)]
            for s in (GATED, DEFAULT_PPO)
        ]
        rows.append(
            [task.name, *(f"{sum(end >= 0.9 for end in group)} of {len(group)}" for group in ends)]
        )
    return table(["Seeds that end on the right choice", "`gated`", "Default PPO"], rows)


def random_return(task):
    untrained = Agent(probe_env(task.env).spec, Settings(), seed=0)
    return np.mean(play(task, untrained, 0, 16, 1000).returns)


def areas(task, trials, floor):
    """Each trial's mean return over the whole budget, above the random policy's."""
    grid = np.linspace(0, task.steps, 500, endpoint=False)
    return np.array([trial.curve("returns", grid, floor).mean() - floor for trial in trials])


def area_under_curve(store, tasks):
    rows = []
    for task in tasks:
        groups = [store.trials(task, settings, store.seeds) for settings in (GATED, DEFAULT_PPO)]
        ours, theirs = (areas(task, group, random_return(task)) for group in groups)
        share = np.mean([np.mean(trial.hindsight_shares) for trial in groups[0]])
        ratio = mean_interval(100 * (1 + (ours - theirs) / theirs.mean()))
        cells = f"{mean_interval(ours):.3g}", f"{mean_interval(theirs):.3g}", f"{ratio:.0f}"
        rows.append([task.name, *cells, f"{share:.1%}"])
    return table(["Task", "`gated`", "PPO", "`gated`, % of PPO", "Hindsight's share"], rows)


def beside_peer(store):
    rows = []
    for task in suite.ORDINARY[:3]:
        floor = random_return(task)
        theirs = store.trials(task, {"library": "stable-baselines3"}, store.seeds, train=train_peer)
        groups = store.trials(task, DEFAULT_PPO, store.seeds), theirs
        rows.append([task.name, *(f"{mean_interval(areas(task, g, floor)):.3g}" for g in groups)])
    return table(["Area under the curve", "`gae`", "Stable-Baselines3 PPO"], rows)


def umbrella_regret(trial):
    return 2 * (1 - trial.mean_of_first("successes", suite.UMBRELLA_EPISODES))


def chain_score(trial):
    return 1 - 10 * (1.1 - trial.mean_of_first("returns", suite.CHAIN_EPISODES))


def bsuite(store):
    rows = []
    for task in suite.UMBRELLAS:
        ppo = tuned_ppo(store, task, lambda task, trial: -umbrella_regret(trial))
        ours, theirs = (
            np.array([umbrella_regret(t) for t in store.trials(task, s, store.seeds)])
            for s in (GATED, ppo)
        )
        gone = mean_interval(100 * (theirs - ours) / theirs.mean())
        cells = f"{mean_interval(ours):.3f}", f"{mean_interval(theirs):.3f}", f"{gone:.0f}"
        rows.append([f"{task.name}, regret", *cells, describe(ppo)])

    # PPO is tuned where the bonus comes after 30 steps. Each delay then gets two seeds.
    ppo = tuned_ppo(store, suite.CHAINS[3], lambda task, trial: chain_score(trial))
    scores = [
        mean_interval(
            [chain_score(t) for task in suite.CHAINS for t in store.trials(task, s, [1, 2])]
        )
        for s in (GATED, ppo)
    ]
    rows.append(["discounting_chain, score", *(f"{s:.2f}" for s in scores), "", describe(ppo)])
    return table(["Task", "`gated`", "Tuned PPO", "Regret gone, %", "PPO's λ, lr, entropy"], rows)


def reward_scales(store):
    factors, rows = (1, 1000, 0.001), []
    for task in suite.HARD[0], suite.HARD[2]:
        groups = [
            store.trials(
                task.scaled(factor), GATED, store.seeds, at_least=SHOWN_STEPS * (factor == 1)
            )
            for factor in factors
        ]
        rows.append([f"{task.name}, thousand steps", *(thousands(task, g) for g in groups)])
    task = suite.ORDINARY[0]
    floor = random_return(task)
    scaled = [
        areas(task, store.trials(task.scaled(factor), GATED, store.seeds), factor * floor) / factor
        for factor in factors
    ]
    rows.append([f"{task.name}, area", *(f"{mean_interval(area):.3g}" for area in scaled)])
    return table(["`gated` with rewards times", *(f"{factor:g}" for factor in factors)], rows)


SECTIONS = {
    "hard": lambda store: steps_to_solve(store, suite.HARD),
    "traps": traps,
    "near-or-far": near_or_far,
    "ordinary": lambda store: area_under_curve(store, suite.ORDINARY),
    "peer": beside_peer,
    "bsuite": bsuite,
    "reward-scales": reward_scales,
    "continuous-hard": lambda store: steps_to_solve(store, suite.CONTINUOUS_HARD),
    "continuous": lambda store: area_under_curve(store, suite.CONTINUOUS_ORDINARY),
    "memory": lambda store: area_under_curve(store, suite.MEMORY),
    "held-out": lambda store: steps_to_solve(store, suite.HELD_OUT),
}
