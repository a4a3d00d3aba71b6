"""The one episode player, for evaluation, videos and explanation."""

from collections.abc import Iterator

import numpy as np

from hca_rllib.errors import UserError
from hca_rllib.learning.fragment import Fragment
from hca_rllib.networks.agent import Agent
from hca_rllib.sampling.envs import Envs
from hca_rllib.sampling.episodes import Episodes
from hca_rllib.sampling.sampler import Sampler

_MOST_STEPS_AT_ONCE = 64
_FAULTS_FORGIVEN = 10


def first_episodes(
    sampler: Sampler, max_steps: int, rows: int | None = None
) -> Iterator[tuple[Fragment, Episodes]]:
    """Short fragments, until each of the first `rows` rows has ended an episode."""
    ended, played = np.zeros(rows or sampler.env.num_envs, bool), 0
    while played < max_steps and not ended.all():
        steps = min(1 + played // 4, _MOST_STEPS_AT_ONCE, max_steps - played)
        fragment, episodes = sampler.sample(steps)
        ended |= (fragment.terminated | fragment.truncated)[: len(ended)].any(1)
        played += steps
        yield fragment, episodes


def play_episodes(
    envs: Envs,
    agent: Agent,
    count: int,
    *,
    seed: int | np.random.SeedSequence = 0,
    greedy: bool = False,
    max_steps: int = 30_000,
) -> Episodes:
    """Each copy plays one episode a round: taking the first to end would favour short ones."""
    played, seeds = Episodes(), np.random.default_rng(seed)
    while wanted := min(envs.num_envs, count - len(played.returns)):
        sampler = Sampler(envs, agent, int(seeds.integers(2**62)), greedy=greedy, learning=False)
        _play_round(sampler, wanted, max_steps, played)
        if len(played.faults) > _FAULTS_FORGIVEN + count / 3:
            raise UserError(
                f"{envs.name} failed in {len(played.faults)} episodes. {played.faults[-1]}"
            )
    played.reward_sum, played.steps = sum(played.returns), sum(played.lengths)
    return played


def _play_round(sampler: Sampler, wanted: int, max_steps: int, played: Episodes) -> None:
    running, finished, steps = set(range(wanted)), {}, 0
    for fragment, episodes in first_episodes(sampler, max_steps, wanted):
        ended = fragment.terminated | fragment.truncated
        scores = zip(episodes.rows, episodes.returns, episodes.lengths, episodes.infos, strict=True)
        for row, total, length, info in scores:
            # A row's first score is a later episode's if its first episode was lost to a fault.
            if row in running and length == steps + ended[row].argmax() + 1:
                finished[row] = total, length, info
                running.remove(row)
        steps += ended.shape[1]
        for row in [row for row in running if episodes.ages[row] < steps]:
            played.faults.append(episodes.faults[-1])
            running.remove(row)
    for row in running:
        finished[row] = float(sampler.tracker.returns[row]), steps, {}
    played.cut += len(running)
    for row in sorted(finished):
        played.add(row, *finished[row])
