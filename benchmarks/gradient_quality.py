"""Each estimator's policy gradient against the exact one, as delay and noise grow.

    python benchmarks/gradient_quality.py

The task is the cued DelayedEffect under a fixed uniform policy. Every estimator gets the exact
critic. Learned hindsight trains on some episodes, and is then measured, frozen, on new ones.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from hca_envs import make_task
from hca_rllib.analysis.exact import Solution
from hca_rllib.analysis.oracle import Oracle
from hca_rllib.analysis.plots.saving import save_picture
from hca_rllib.analysis.statistics import mean_band
from hca_rllib.analysis.table_episodes import TableEpisodes, TablePlayer
from hca_rllib.credit import make_estimator
from hca_rllib.experiments.files import write_json

SWEEPS = {
    "Delay (steps), noise 1": [(length, 1.0) for length in (3, 10, 30, 100)],
    "Noise σ, delay 30": [(30, noise) for noise in (0.25, 1.0, 2.0, 4.0)],
}
TRAINED = {
    "Monte Carlo": ("gae", {"lambda_": 1.0}),
    "gae": ("gae", {}),
    "gated": ("gated", {}),
    "state": ("state", {}),
    "return": ("return", {}),
    "Equation 6": ("return", {"return_form": "equation_6"}),
}
EXACT = {"state": Oracle.state, "return": Oracle.all_actions, "Equation 6": Oracle.equation_6}
MEASURES = {
    "bias": "Bias along the true gradient, as a share of it",
    "variance": "Variance of one episode's estimate",
    "snr_db": "Signal-to-noise ratio, dB",
}
BATCH_EPISODES, MEASURED_AT_ONCE = 32, 500

# Gives the credit in reward units, and as the update weights it.
Estimate = Callable[[TableEpisodes], tuple[torch.Tensor, torch.Tensor]]


class Bench:
    def __init__(self, length: int, noise: float, seed: int) -> None:
        task = make_task("hca/DelayedEffect-v0", length=length, noise=noise, cued=True)
        self.solution, self.seed = Solution(task), seed
        self.oracle = Oracle(self.solution)
        self.player = TablePlayer(task, hash((length, noise, seed)) % 2**32)
        self.features = torch.from_numpy(self.solution.observed(task.observations)).float()

    def play(self, count: int) -> TableEpisodes:
        policy = self.solution.policy
        return self.player.play(np.broadcast_to(policy, (count, *policy.shape)))

    def exact(self, name: str) -> Estimate:
        return lambda episodes: (credit := EXACT[name](self.oracle, episodes), credit)

    def trained(self, name: str, updates: int) -> Estimate:
        kind, settings = TRAINED[name]
        family = self.oracle.family
        torch.manual_seed(self.seed)
        estimator = make_estimator(kind, family, self.features.shape[1], gamma=1.0, **settings)
        for _ in range(updates):
            batch = self.oracle.batch(self.play(BATCH_EPISODES), self.features)
            estimator.learn(batch, estimator.credit(batch))

        def estimate(episodes: TableEpisodes) -> tuple[torch.Tensor, torch.Tensor]:
            batch = self.oracle.batch(episodes, self.features)
            credit = estimator.credit(batch)
            gradient = credit.gradient(family, batch)
            return gradient, gradient * credit.weight[..., None]

        return estimate

    def measure(self, estimate: Estimate, count: int) -> dict[str, float]:
        """The signal is the mean along the true gradient, so the ratio ignores overall scale."""
        samples = []
        for _ in range(count // MEASURED_AT_ONCE):
            episodes = self.play(MEASURED_AT_ONCE)
            samples.append([self.oracle.gradients(episodes, part) for part in estimate(episodes)])
        plain, weighted = np.concatenate(samples, 1)
        truth = self.solution.gradient
        signal = (weighted.mean(0) * truth).sum() ** 2 / (truth**2).sum()
        return {
            "bias": (plain.mean(0) * truth).sum() / (truth**2).sum() - 1,
            "variance": plain.var(0).sum(),
            "snr_db": 10 * np.log10(signal / weighted.var(0).sum()),
        }


def run(length: int, noise: float, seed: int, updates: int, count: int) -> dict[str, dict]:
    bench = Bench(length, noise, seed)
    estimates = {name: bench.trained(name, updates) for name in TRAINED}
    estimates |= {f"{name}, exact h": bench.exact(name) for name in EXACT}
    return {name: bench.measure(estimate, count) for name, estimate in estimates.items()}


def draw(results: dict[tuple[int, float], list[dict]]) -> Figure:
    figure = Figure(figsize=(13, 7), layout="constrained")
    for varied, (row, (label, points)) in enumerate(
        zip(figure.subplots(2, 3), SWEEPS.items(), strict=True)
    ):
        x = [point[varied] for point in points]
        for axes, (measure, title) in zip(row, MEASURES.items(), strict=True):
            for name in results[points[0]][0]:
                values = np.array([[seed[name][measure] for seed in results[p]] for p in points]).T
                colour = f"C{list(TRAINED).index(name.partition(',')[0])}"
                axes.plot(x, values.mean(0), "x--" if "," in name else "o-", c=colour, label=name)
                axes.fill_between(x, values.min(0), values.max(0), color=colour, alpha=0.1, lw=0)
            axes.set(xlabel=label, title=title, xscale="log")
            axes.set_yscale("log" if measure == "variance" else "linear")
            axes.set_xticks(x, [f"{value:g}" for value in x])
            axes.set_xticks([], minor=True)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=9)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=Path("runs/gradient-quality"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--updates", type=int, default=60, help="of 32 episodes, for learning h")
    parser.add_argument("--episodes", type=int, default=4000, help="for measuring")
    args = parser.parse_args()
    torch.set_num_threads(1)
    results = {}
    for point in dict.fromkeys(point for points in SWEEPS.values() for point in points):
        seeds = [run(*point, seed, args.updates, args.episodes) for seed in range(args.seeds)]
        results[point] = seeds
        print("delay {}, noise {}".format(*point))
        for name in seeds[0]:
            means, _, highs = mean_band([list(seed[name].values()) for seed in seeds])
            cells = zip(MEASURES, means, highs - means, strict=True)
            print(
                f"  {name:22}",
                *("{} {:8.3f} ± {:<7.3f}".format(*cell) for cell in cells),
                flush=True,
            )
    numbers = [
        {"delay": n, "noise": noise, "seeds": seeds} for (n, noise), seeds in results.items()
    ]
    write_json(args.out / "gradient_quality.json", numbers)
    save_picture(draw(results), args.out / "gradient_quality.png")


if __name__ == "__main__":
    main()
