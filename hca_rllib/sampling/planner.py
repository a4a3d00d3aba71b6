"""Chooses each fragment's length."""

import math
from collections.abc import Sequence

from hca_rllib.credit import estimator_class
from hca_rllib.credit.gae import GAECredit
from hca_rllib.errors import UserError
from hca_rllib.sampling.sampler import Episodes
from hca_rllib.settings import Settings

SMALLEST_BATCH = 1024
LONGEST_EPISODE_HELD = 1024
LONGEST_HELD_WITH_A_CRITIC = 256


class FragmentPlanner:
    """By default a fragment holds the longest recent episode whole, up to a cap.

    A cut hides late rewards from the actions before it, and short batches learn from fewer samples.
    GAE with λ below 1 leans on its critic anyway, so on long episodes it gets the short batches.
    """

    def __init__(self, settings: Settings, total_envs: int, learners: int = 1) -> None:
        batch, length = settings.train_batch_size_per_learner, settings.rollout_fragment_length
        self._adapts = batch is None and length == "auto"
        self._shortest = math.ceil((batch or SMALLEST_BATCH) * learners / total_envs)
        if length != "auto":
            if batch is not None and length != self._shortest:
                raise UserError(
                    f"rollout_fragment_length={length} with {total_envs} envs does not give "
                    f"train_batch_size_per_learner={batch}. Set only one of the two."
                )
            self._shortest = length
        self.length = self._shortest
        is_gae = issubclass(estimator_class(settings.credit), GAECredit)
        self._bootstraps = is_gae and settings.trace_decay < 1

    def observe(self, results: Sequence[Episodes]) -> None:
        """Sets `length` from what every sampler saw in the last fragment."""
        if not self._adapts:
            return
        lengths = [length for result in results for length in result.lengths]
        ages = [age for result in results for age in result.ages]
        longest = max(lengths + ages) if lengths else 2 * max(ages)
        if self._bootstraps and longest > LONGEST_HELD_WITH_A_CRITIC:
            self.length = self._shortest
        elif longest > LONGEST_EPISODE_HELD:
            self.length = max(self._shortest, LONGEST_EPISODE_HELD)
        elif set(lengths) == {longest} and len(set(ages)) == 1:
            # The envs run in lock step, so the fragment can stop where their episodes do.
            self.length = math.ceil((self._shortest + ages[0]) / longest) * longest - ages[0]
        else:
            self.length = max(self._shortest, longest)
