"""Evaluation every so many steps, on an env of its own, and the score that ends a run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hca_rllib.experiments.lossless import as_text
from hca_rllib.experiments.references import with_names
from hca_rllib.networks.agent import Agent
from hca_rllib.rllib.config import HCAConfig
from hca_rllib.rllib.scores import RecentEpisodes
from hca_rllib.sampling.envs import make_vector_env
from hca_rllib.sampling.player import play_episodes


class Evaluator:
    def __init__(self, config: HCAConfig, training_envs: int) -> None:
        self._config, self._first_index = config, training_envs
        self._envs: Any = None
        how = {key: getattr(config, key) for key in ("eval_env", "eval_greedy", "eval_max_steps")}
        self.description = as_text(with_names(how))

    def is_due(self, steps_before: int, steps_after: int, is_last: bool) -> bool:
        every = self._config.eval_every
        return bool(every) and (is_last or steps_after // every > steps_before // every)

    def play(self, agent: Agent, env_steps: int) -> dict[str, float]:
        config = self._config
        self._envs = self._envs or make_vector_env(
            config.env_settings(for_evaluation=True),
            min(config.eval_episodes, config.num_envs_per_env_runner),
            seed=config.run_seed,
            first_index=self._first_index,
        )
        seed = int(np.random.SeedSequence([config.run_seed, env_steps]).generate_state(1)[0])
        episodes = play_episodes(
            self._envs,
            agent,
            config.eval_episodes,
            seed=seed,
            greedy=config.eval_greedy,
            max_steps=config.eval_max_steps,
        )
        scores = RecentEpisodes(config.eval_episodes)
        scores.add([episodes])
        return {f"eval/{name}": value for name, value in scores.means().items()}

    def close(self) -> None:
        envs, self._envs = self._envs, None
        if envs:
            envs.close()


def reached(
    stop_at: float | Mapping[str, float] | None,
    scalars: Mapping[str, float],
    evaluates: bool,
    is_settled: bool,
) -> bool:
    """A bare number is a return: the evaluation's, if there is one.

    Training's own means count only once they rest on a full window of episodes.
    """
    if stop_at is None:
        return False
    if not isinstance(stop_at, Mapping):
        stop_at = {"eval/return" if evaluates else "return": stop_at}
    return any(
        name in scalars and scalars[name] >= goal and (is_settled or name.startswith("eval/"))
        for name, goal in stop_at.items()
    )
