"""What the most recent episodes scored."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from hca_rllib.rllib.module import Arrays
from hca_rllib.sampling.episodes import Episodes, mean_info

BATCHES_AVERAGED = 10  # for the reward per step
FEW_EPISODES = 10

_SERIES = ("returns", "lengths", "successes", "step_rewards")


class RecentEpisodes:
    """Holds the last `window` episodes, or all that ended in the last batch if those are more."""

    def __init__(self, window: int) -> None:
        self._window = window
        self._series: dict[str, list[float]] = {name: [] for name in _SERIES}
        self._infos: list[dict[str, float]] = []
        self._has_success = False
        self.faults = 0

    @property
    def is_settled(self) -> bool:
        """False while the means rest on some episodes, but on fewer than they will."""
        return not 0 < len(self._series["returns"]) < self._window

    def score(self) -> tuple[float, str]:
        """What ranks policies, and its name. A few lucky episodes must not outrank later ones."""
        if returns := self._series["returns"]:
            return fmean(returns), "return" if len(returns) >= FEW_EPISODES else "first returns"
        return fmean(self._series["step_rewards"]), "reward_per_step"

    def add(self, results: Sequence[Episodes]) -> None:
        def recent(old: list, name: str) -> list:
            new = [value for result in results for value in getattr(result, name)]
            return (old + new)[-max(self._window, len(new)) :]

        series = self._series
        for name in ("returns", "lengths", "successes"):
            series[name] = recent(series[name], name)
        per_step = sum(each.reward_sum for each in results) / sum(each.steps for each in results)
        series["step_rewards"] = [*series["step_rewards"], per_step][-BATCHES_AVERAGED:]
        self._infos = recent(self._infos, "infos")
        self._has_success |= any(each.has_success for each in results)
        self.faults += sum(len(each.faults) for each in results)

    def means(self) -> dict[str, float]:
        names = {"returns": "return", "lengths": "length", "step_rewards": "reward_per_step"}
        names |= {"successes": "success_rate"} if self._has_success else {}
        means = {names[key]: fmean(self._series[key]) for key in names if self._series[key]}
        means |= {f"info/{name}": mean for name, mean in mean_info(self._infos).items()}
        return means | ({"env_faults": self.faults} if self.faults else {})

    def rllib_metrics(self) -> dict[str, float]:
        """NaN until an episode ends: Tune refuses a result that lacks the metric it ranks by."""
        return {
            f"{prefix}_{suffix}": reduce(self._series[name] or [math.nan])
            for prefix, name in (("episode_return", "returns"), ("episode_len", "lengths"))
            for suffix, reduce in (("mean", fmean), ("min", min), ("max", max))
        }

    def get_state(self) -> Arrays:
        state = self._series | {"has_success": self._has_success, "faults": self.faults}
        return {f"recent.{name}": np.array(values, float) for name, values in state.items()}

    def set_state(self, state: Arrays) -> None:
        self._series = {name: state[f"recent.{name}"].tolist() for name in _SERIES}
        self._infos = []
        self._has_success = bool(state["recent.has_success"])
        self.faults = int(state["recent.faults"])
