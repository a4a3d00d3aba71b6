"""The tasks, their budgets, and the settings that PPO is tuned over."""

from dataclasses import dataclass, field, replace
from itertools import product

import gymnasium as gym

from hca_envs import make_task
from hca_rllib.settings import EnvSettings


@dataclass(frozen=True)
class Task:
    name: str
    env: EnvSettings
    steps: int
    gamma: float = 1.0
    stops_when_solved: bool = False
    shared: dict = field(default_factory=dict)  # settings that every method gets

    def scaled(self, factor):
        name = self.name if factor == 1 else f"{self.name} x{factor:g}"
        return replace(self, name=name, env=replace(self.env, reward_scale=factor))


def diagnostic(name, env_name, steps, **knobs):
    env = EnvSettings(env=f"hca/{env_name}-v0", env_config=knobs)
    return Task(name, env, steps, stops_when_solved=True)


def ordinary(name, env_id, steps, gamma=0.99, **options):
    return Task(name, EnvSettings(env=env_id, **options), steps, gamma)


class SuccessIsLastReward(gym.Wrapper):
    """bsuite's umbrella and memory tasks end with +1 for the right choice and -1 otherwise."""

    def step(self, action):
        obs, reward, terminated, truncated, _ = self.env.step(action)
        return obs, reward, terminated, truncated, {"is_success": reward > 0} if terminated else {}


def bsuite(name, experiment, steps, **knobs):
    wrappers = (f"{__name__}:SuccessIsLastReward",) if experiment != "discounting_chain" else ()
    env = EnvSettings(env=f"bsuite/{experiment}-v0", env_config=knobs, wrappers=wrappers)
    return Task(name, env, steps)


HARD = [
    diagnostic("DelayedEffect 50", "DelayedEffect", 150_000, length=50, noise=2, cued=True),
    diagnostic("DelayedEffect 200", "DelayedEffect", 400_000, length=200, noise=2, cued=True),
    diagnostic("KeyToDoor 53", "KeyToDoor", 300_000, length=53),
    diagnostic("KeyToDoor 103", "KeyToDoor", 500_000, length=103),
    diagnostic("RandomDelay", "RandomDelay", 250_000),
    diagnostic("MidPayout", "MidPayout", 200_000),
    diagnostic("MarkedPayout", "MarkedPayout", 300_000),
    diagnostic("Combination", "Combination", 300_000),
    diagnostic("DelayedCost", "DelayedCost", 200_000),
]
CONTINUOUS_HARD = [diagnostic("Continuous DelayedEffect", "ContinuousDelayedEffect", 200_000)]
# Never run while the estimator or the defaults were being chosen.
HELD_OUT = [
    diagnostic(
        "DelayedEffect 80, hidden, noise 3",
        "DelayedEffect",
        250_000,
        length=80,
        noise=3,
        cued=True,
        hidden=True,
    ),
    diagnostic("Combination of 4", "Combination", 300_000, decisions=4, length=48),
    diagnostic("MarkedPayout 130", "MarkedPayout", 400_000, length=130, noise=0.7),
]
NEAR_OR_FAR = [
    replace(
        diagnostic(
            f"{near} now or {far} later, {'aliased' if aliased else 'observed'}",
            "NearOrFar",
            30_000,
            near=near,
            far=far,
            aliased=aliased,
        ),
        stops_when_solved=False,
    )
    for (near, far), aliased in product([(1.0, 1.3), (1.3, 1.0)], [True, False])
]

_VIEW_ONLY = ("minigrid.wrappers:ImgObsWrapper",)
ORDINARY = [
    ordinary("CartPole", "CartPole-v1", 50_000),
    ordinary("Acrobot", "Acrobot-v1", 80_000),
    ordinary("LunarLander", "LunarLander-v3", 150_000),
    ordinary(
        "MiniGrid Empty-Random-6x6", "MiniGrid-Empty-Random-6x6-v0", 25_000, wrappers=_VIEW_ONLY
    ),
    ordinary("MiniGrid DoorKey-5x5", "MiniGrid-DoorKey-5x5-v0", 40_000, wrappers=_VIEW_ONLY),
]
CONTINUOUS_ORDINARY = [
    ordinary("Pendulum", "Pendulum-v1", 100_000, gamma=0.95),
    ordinary("Continuous LunarLander", "LunarLanderContinuous-v3", 120_000),
]

UMBRELLA_EPISODES, CHAIN_EPISODES = 10_000, 1_000
UMBRELLAS = [
    *(
        bsuite(
            f"umbrella_length {n}",
            "umbrella_length",
            n * UMBRELLA_EPISODES,
            chain_length=n,
            n_distractor=20,
        )
        for n in (10, 25)
    ),
    bsuite("umbrella_distract 40", "umbrella_distract", 20 * UMBRELLA_EPISODES, n_distractor=40),
]
# One task for each of the five delays that may carry the bonus.
CHAINS = [
    bsuite(f"discounting_chain {n}", "discounting_chain", 100 * CHAIN_EPISODES, mapping_seed=n)
    for n in range(5)
]
MEMORY = [
    replace(task, shared={"recurrent": True})
    for task in (
        bsuite("memory_len 10", "memory_len", 40_000, memory_length=10),
        ordinary("POPGym RepeatFirstEasy", "popgym-RepeatFirstEasy-v0", 60_000),
    )
]


def generated(seed):
    """Tasks below 3000 are for development, and 3000 to 3099 for the report."""
    task = diagnostic(f"Generated {seed}", "Generated", 300_000, task=seed)
    return replace(task, shared={"recurrent": make_task(task.env.env, task=seed).cue == "memory"})


REPORT_SEEDS = range(3000, 3100)
# For each cue, the first three with a cost above 0.3 at a lag of 8 or more, noise below 0.75, and a
# payoff that is a rare loss or is spread.
HIDDEN_GAINS = 395, 600, 725, 391, 436, 856, 977, 992, 1192, 188, 323, 428, 1434, 1679, 1894


def trap(name, steps, **knobs):
    env = EnvSettings(env="hca/Investment-v0", env_config=knobs)
    return Task(name, env, steps)


# In each, a clear cost comes first, and a larger gain later.
TRAPS = [
    trap("Gain spread over noisy steps", 80_000),
    trap("The same, cost paid at once", 150_000, cost_step=0),
    trap("Insurance against a rare loss", 150_000, payoff="insurance", gain=4, noise=0.3),
    trap(
        "Gain after 300 steps", 100_000, payoff="final", length=300, gain=10, noise=0, cost_step=0
    ),
    trap("Gain after 300 noisy steps", 150_000, payoff="final", length=300, gain=10, noise=2),
    trap(
        "Gain after 1,500 steps",
        300_000,
        payoff="final",
        length=1500,
        gain=10,
        noise=0,
        cost_step=0,
    ),
]


def ppo(lambda_, lr, entropy):
    settings = {"lambda_": lambda_, "lr": lr, "entropy_coeff": entropy}
    return {"credit": "gae", "target_kl": None, **settings}


PPO_GRID = [
    ppo(*settings)
    for settings in [
        *product([0.7, 1.0], [1e-3, 3e-3, 1e-2], [0.003, 0.1]),
        *product([0.95], [3e-3], [0.003, 0.03]),
    ]
]
MONTE_CARLO_PPO = ppo(1.0, 3e-3, 0.003)
# The winners of that grid.
TUNED_PPO = {
    **{task.name: MONTE_CARLO_PPO for task in HARD + HELD_OUT},
    **dict.fromkeys(["KeyToDoor 53", "KeyToDoor 103"], ppo(0.7, 3e-3, 0.003)),
    **dict.fromkeys(["MarkedPayout", "MarkedPayout 130"], ppo(1.0, 1e-2, 0.003)),
    "Continuous DelayedEffect": ppo(1.0, 1e-3, 0.003),
    "umbrella_length 10": ppo(0.95, 3e-3, 0.003),
    **dict.fromkeys(["umbrella_length 25", "umbrella_distract 40"], ppo(0.7, 3e-3, 0.003)),
    "discounting_chain 3": ppo(1.0, 1e-2, 0.003),
    "MultiEchelon": ppo(0.7, 3e-3, 0.1),
    "InvManagement": MONTE_CARLO_PPO,
    "Job shop ft06": ppo(0.95, 3e-3, 0.03),
}
