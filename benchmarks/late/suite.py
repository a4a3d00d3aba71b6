"""The tasks, their budgets, and the settings that PPO is tuned over."""

import random
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Task:
    env: str
    delay: object
    steps: int

    @property
    def title(self):
        match self.delay:
            case None:
                paid = "on time"
            case "end":
                paid = "held to the end"
            case (shortest, longest):
                paid = f"{shortest} to {longest} late"
            case {"every": period}:
                paid = f"every {period}"
            case _:
                paid = f"{self.delay} late"
        return (
            f"{self.game}, {paid}" if self.delay or not self.env.startswith("hca/") else self.game
        )

    @property
    def game(self):
        return self.env.rpartition("/")[2].rpartition("-")[0]

    @property
    def tuned_on(self):
        """PPO's settings for MinAtar are chosen on one game, with the same delay."""
        return replace(self, env=GAMES[0]) if self.env in GAMES else self

    @property
    def on_time(self):
        return replace(self, delay=None)


ROBOTS = "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"
GAMES = [f"MinAtar/{game}-v1" for game in ("Breakout", "SpaceInvaders", "Asterix")]

MUJOCO = [Task(env, "end", 300_000) for env in ROBOTS] + [
    Task("HalfCheetah-v5", delay, 300_000) for delay in (50, (30, 90), {"every": 20})
]
MILLION = [Task(env, "end", 1_000_000) for env in ROBOTS]
MINATAR = [Task(env, delay, 300_000) for env in GAMES for delay in (32, "end")]
OTHERS = [Task("hca/Ads-v0", None, 100_000), Task("LunarLander-v3", "end", 150_000)]
ON_TIME = [
    Task("CartPole-v1", None, 50_000),
    Task("Acrobot-v1", None, 80_000),
    Task("LunarLander-v3", None, 150_000),
    Task("Pendulum-v1", None, 100_000),
    Task("MiniGrid-DoorKey-5x5-v0", None, 40_000),
    MUJOCO[0].on_time,
    MINATAR[0].on_time,
]

# CleanRL's published PPO after a million steps, on the v4 envs with rewards on time.
CLEANRL = dict(zip(ROBOTS, (1443, 2383, 2288), strict=True))

SEEDS = range(1, 6)
DEFAULT = {}
PPO = {"credit": "gae"}


def ppo_candidates():
    """Default PPO, and a Latin hypercube over λ, γ, the rate, the entropy bonus and the batch."""
    options = {
        "lambda_": [0.95, 0.97, 0.99, 0.99, 1.0, 1.0, 1.0],
        "gamma": [0.99, 0.995, 0.995, 0.999, 0.999, 0.999, 1.0],
        "lr": [3e-4, 1e-3, 1e-3, 1e-3, 2.5e-3, 2.5e-3, 5e-3],
        "entropy_coeff": [0.0, 0.0, 0.003, 0.003, 0.01, 0.01, 0.03],
        "train_batch_size_per_learner": [1024, 2048, 2048, 4096, 4096, 8192, 8192],
    }
    shuffler = random.Random(0)
    columns = [shuffler.sample(values, len(values)) for values in options.values()]
    drawn = [dict(zip(options, row, strict=True)) for row in zip(*columns, strict=True)]
    # The textbook answer to late rewards: Monte Carlo returns of whole episodes.
    monte_carlo = {"lambda_": 1.0, "gamma": 0.999, "lr": 1e-3, "entropy_coeff": 0.003}
    return [PPO | settings for settings in [{}, monte_carlo, *drawn]]
