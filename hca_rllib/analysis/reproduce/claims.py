"""The papers' claims, each judged from the results by a stated rule."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hca_rllib.analysis.reproduce.panels import Panel
from hca_rllib.analysis.statistics import mean_interval


class Estimate(NamedTuple):
    """A mean over runs, and the half-width of its 95% interval."""

    mean: float
    margin: float

    @classmethod
    def of(cls, samples: np.ndarray) -> Estimate:
        mean, _, high = mean_interval(samples)
        return cls(mean, high - mean)

    def minus(self, other: Estimate) -> Estimate:
        return Estimate(self.mean - other.mean, np.hypot(self.margin, other.margin))

    def __str__(self) -> str:
        return f"{self.mean:.3f} ± {self.margin:.3f}"


class Verdict(NamedTuple):
    holds: bool
    figures: str

    def __str__(self) -> str:
        return f"{'holds' if self.holds else 'does not hold'}: {self.figures}"


Judge = Callable[[Panel, str], Verdict]


def _value(panel: Panel, setting: str, method: str, points: slice = slice(None)) -> Estimate:
    return Estimate.of(panel.scores[setting, method].values[:, points].mean(1))


def ahead(method: str, points: slice = slice(None)) -> Judge:
    """The 95% interval of its lead over the baseline lies above zero."""

    def judge(panel: Panel, setting: str) -> Verdict:
        ours, baseline = (_value(panel, setting, name, points) for name in (method, "baseline"))
        lead = ours.minus(baseline)
        return Verdict(lead.mean > lead.margin, f"{ours} against {baseline}")

    return judge


def level(method: str) -> Judge:
    """The 95% interval of its lead over the baseline includes zero."""

    def judge(panel: Panel, setting: str) -> Verdict:
        ours, baseline = (_value(panel, setting, name) for name in (method, "baseline"))
        lead = ours.minus(baseline)
        return Verdict(abs(lead.mean) <= lead.margin, f"{ours} against {baseline}")

    return judge


def at_chance(method: str) -> Judge:
    """On average it gets less than a tenth of the way from the uniform policy to the optimum."""

    def judge(panel: Panel, setting: str) -> Verdict:
        ours, chance = _value(panel, setting, method), panel.scores[setting, method].values[0, 0]
        progress = (ours.mean - chance) / (panel.reference[0] - chance)
        return Verdict(progress < 0.1, f"{ours}; chance is {chance:.3g}")

    return judge


def more_accurate(method: str) -> Judge:
    """Its absolute error is smaller than the baseline's where the shortcut is rarest."""

    def judge(panel: Panel, setting: str) -> Verdict:
        ours, baseline = (
            Estimate.of(np.abs(panel.scores[setting, name].values - panel.reference)[:, -1])
            for name in (method, "baseline")
        )
        lead = baseline.minus(ours)
        return Verdict(lead.mean > lead.margin, f"error {ours} against {baseline}")

    return judge


CLAIMS: list[tuple[str, str, Judge]] = [
    ("shortcut", "Shortcut: state HCA learns faster", ahead("state")),
    ("shortcut", "Shortcut: return HCA learns faster", ahead("return")),
    ("advantage", "Rare shortcut: state HCA's advantage is more accurate", more_accurate("state")),
    ("advantage", "Rare shortcut: return HCA's is more accurate", more_accurate("return")),
    ("bootstrapped", "3-step return: the baseline does not learn", at_chance("baseline")),
    ("bootstrapped", "3-step return: state HCA is ahead", ahead("state")),
    (
        "bootstrapped",
        "3-step return: return HCA, which never bootstraps, is ahead",
        ahead("return"),
    ),
    ("noisy", "σ = 2: state HCA is ahead", ahead("state")),
    ("noisy", "σ = 2: return HCA is level with the baseline", level("return")),
    ("noise_sweep", "σ = 4: state HCA is ahead", ahead("state", slice(-1, None))),
    ("observed", "Observed bandit: state HCA is ahead", ahead("state")),
    ("observed", "Observed bandit: return HCA is ahead", ahead("return")),
    ("hidden", "Hidden bandit: state HCA does not learn", at_chance("state")),
    ("hidden", "Hidden bandit: return HCA is ahead", ahead("return")),
    ("crossover_sweep", "Over all crossovers: state HCA is ahead", ahead("state")),
    ("crossover_sweep", "Over all crossovers: return HCA is ahead", ahead("return")),
]


def judge_grid(information: dict[str, np.ndarray]) -> dict[str, Verdict]:
    sparse, offset, distance = (information[key].mean() for key in ("sparse", "offset", "distance"))
    return {
        "A constant offset adds no information": Verdict(
            bool(np.isclose(offset, sparse)), f"{offset:.4f} bits a decision against {sparse:.4f}"
        ),
        "A distance reward adds information": Verdict(
            distance > sparse, f"{distance:.4f} bits a decision against {sparse:.4f}"
        ),
    }
