"""The updater as an RLlib Learner."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import ray
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.utils.framework import get_device
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME

from hca_rllib.errors import UserError
from hca_rllib.learning.fragment import Fragment
from hca_rllib.learning.update import Updater
from hca_rllib.rllib.episodes import to_fragment
from hca_rllib.rllib.internals import LearnerBase
from hca_rllib.rllib.module import Arrays, to_arrays, to_tensors


class Rows(NamedTuple):
    """Some rows of a fragment, which may still lie in the object store."""

    fragment: Fragment | ray.ObjectRef
    start: int
    stop: int

    def fetch(self) -> Fragment:
        found = self.fragment if isinstance(self.fragment, Fragment) else ray.get(self.fragment)
        return found if self.stop - self.start == len(found.rewards) else found.rows(*self[1:])


@dataclass
class Shard(TrainingData):
    """One learner's part of a batch."""

    rows: Sequence[Rows] = ()
    total_rows: int | None = None  # of all learners


class HCALearner(LearnerBase):
    def build(self) -> None:
        """The updater averages over learners itself."""
        gpus = self.config.num_gpus_per_learner or 0
        if gpus and not torch.cuda.is_available():
            cause = "sees no GPU" if torch.backends.cuda.is_built() else "was built without CUDA"
            raise UserError(
                f"num_gpus_per_learner is {gpus:g}, but torch {torch.__version__} {cause}. "
                "Set it to 0 to learn on the CPU."
            )
        if gpus and not ray.is_initialized():  # asking RLlib would start Ray
            self.build_on(torch.device("cuda", self.config.local_gpu_idx))
        else:
            self.build_on(get_device(self.config, gpus))

    def configure_optimizers(self) -> None:
        agent = self.module[DEFAULT_MODULE_ID].agent
        self.updater = Updater(agent, self.config.settings, self.config.run_seed)

    def update(
        self,
        batch: Any = None,
        batches: Any = None,
        batch_refs: Any = None,
        episodes: Any = None,
        episodes_refs: Any = None,
        data_iterators: Any = None,
        training_data: TrainingData | None = None,
        *,
        timesteps: dict[str, Any] | None = None,
        **options: Any,
    ) -> dict[str, dict[str, float]]:
        """Trains on a `Shard`, or on the episodes that `HCAEnvRunner.sample` gave."""
        data = training_data or TrainingData(
            batch, batches, batch_refs, episodes, episodes_refs, data_iterators
        )
        for name in ("num_epochs", "minibatch_size"):
            if options.get(name) not in (None, getattr(self.config, name)):
                raise UserError(f"Set {name} with config.training(), and not for one update.")
        shard = data if isinstance(data, Shard) else self._as_shard(data)
        with warnings.catch_warnings():
            # Arrays in the object store are read-only, and the update only reads them.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            fragment = Fragment.concat([rows.fetch() for rows in shard.rows], self.updater.device)
        env_steps = (timesteps or {}).get(NUM_ENV_STEPS_SAMPLED_LIFETIME, 0)
        metrics = self.updater.update(fragment, total_rows=shard.total_rows, env_steps=env_steps)
        if not torch.nn.utils.get_total_norm(self.updater.agent.parameters()).isfinite():
            raise UserError(
                f"Training diverged after {env_steps:,} steps: the weights became NaN or infinite, "
                f"and were not saved. The usual cause is too high an lr; it is {self.config.lr}."
            )
        return {DEFAULT_MODULE_ID: metrics}

    def _as_shard(self, data: TrainingData) -> Shard:
        data.solve_refs()
        if not data.episodes or self.config.num_learners > 1:
            raise UserError(
                "Credit needs whole trajectories, which batches and several learners' shards cut "
                "apart. Give one learner update(episodes=env_runner.sample()), or call train()."
            )
        return Shard(rows=[Rows(to_fragment(data.episodes, self.module[DEFAULT_MODULE_ID]), 0, 1)])

    def get_policy_weights(self) -> Arrays:
        return self.module[DEFAULT_MODULE_ID].get_state()

    def get_models(self) -> Arrays:
        """What acting and explaining need. It is much smaller than what resuming needs."""
        state = self.updater.state_dict().items()
        for_training = ("optimizer.", "redistributor.model.products")
        return to_arrays({k: v for k, v in state if not k.startswith(for_training)})

    def get_arrays(self) -> Arrays:
        return {key: tensor.numpy() for key, tensor in self.updater.get_state().items()}

    def set_arrays(self, arrays: Arrays) -> None:
        self.updater.set_state(to_tensors(arrays))

    def get_training_state(self) -> Arrays:
        """All that learning changes beside the RLModule, which RLlib handles by itself."""
        return {k: v for k, v in self.get_arrays().items() if not k.startswith("agent.")}

    def set_training_state(self, state: Arrays) -> None:
        self.set_arrays(self.get_arrays() | state)

    def compute_loss_for_module(self, **_: Any) -> NoReturn:
        raise NotImplementedError("The updater computes the losses, from whole trajectories.")
