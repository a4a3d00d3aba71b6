"""The algorithm: sample, update, evaluate, report, save."""

import logging
import math
import secrets
import time
from pathlib import Path
from typing import Any, Self

import numpy as np
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.utils import force_list
from ray.rllib.utils import metrics as names
from ray.tune import Trainable
from torch import Tensor

from hca_rllib.errors import UserError
from hca_rllib.experiments.checkpoints import FORMAT_VERSION
from hca_rllib.experiments.migrations import FORMAT_KEY, upgrade_tensors
from hca_rllib.experiments.warm_start import starting_weights
from hca_rllib.rllib import saved_algorithms as saved
from hca_rllib.rllib.config import HCAConfig
from hca_rllib.rllib.evaluation import Evaluator, reached
from hca_rllib.rllib.ignored import ignored_settings
from hca_rllib.rllib.internals import AlgorithmBase
from hca_rllib.rllib.module import Arrays, to_arrays, to_tensors
from hca_rllib.rllib.placement import placed
from hca_rllib.rllib.remote import plain_user_errors
from hca_rllib.rllib.reporting import Reporter
from hca_rllib.rllib.scores import RecentEpisodes
from hca_rllib.rllib.workers import Workers
from hca_rllib.sampling.episodes import Episodes
from hca_rllib.sampling.space_json import spaces_to_json

log = logging.getLogger(__name__)

_PROGRESS = "progress."
SWEEP_REPORT_EVERY_S = 1.0


class HCA(AlgorithmBase):
    """Hindsight Credit Assignment. `result["hca"]` holds the short set of scalars."""

    config: HCAConfig

    @classmethod
    def get_default_config(cls) -> HCAConfig:
        return HCAConfig(cls)

    @classmethod
    def default_resource_request(cls, config: Any) -> Any:
        """A trial takes a GPU only if it asks for one, or one GPU would queue a whole sweep."""
        asked = cls.get_default_config().update_from_dict(dict(config.items()))
        asked.job, asked.num_gpus_per_learner = None, asked.num_gpus_per_learner or 0
        return placed(super().default_resource_request(asked.to_dict()))

    def setup(self, config: HCAConfig) -> None:
        self._given_config = config
        self._workers = Workers(self.restore_env_runners, self.announce_restored)
        self._evaluator: Evaluator | None = None
        self.env_steps = 0
        self.reporter = Reporter(config.job, keeps_warnings=self.is_tune_trial)
        self.reset_rllib_state(config)
        # Tune may set up two actors for one trial. Only the one that trains may touch its folder.
        self._awaits_start = bool(config.job and self.is_tune_trial)
        if not self._awaits_start:
            self._start_or_end()

    def _start_or_end(self) -> None:
        self._awaits_start = False
        try:
            with plain_user_errors():
                self._start(self._given_config)
        except BaseException as error:
            self._end(error)
            raise

    def _start(self, given: HCAConfig) -> None:
        resumed = self.reporter.open()
        self.config = config = given.copy(copy_frozen=False)
        config.seed = secrets.randbelow(2**30) if given.seed is None else given.seed
        config.freeze()
        self._config_dict = config.to_dict()
        logging.getLogger("ray.rllib").setLevel(config.log_level)
        self.callbacks = [build() for build in force_list(config.callbacks_class)]
        self._recent = RecentEpisodes(config.metrics_num_episodes_for_smoothing)

        workers = self._workers
        workers.start(config, self.is_tune_trial)
        self.env_runner_group, self.learner_group = workers.runners, workers.learners
        self.eval_env_runner_group = workers.evaluation_runners
        self.evaluation_config = workers.evaluation_config
        self.spaces = self.env_runner.get_spaces()
        if not config.job:  # `hca train` says these before it starts
            for note in [*workers.spaces.notes, *ignored_settings(config.to_settings())]:
                log.warning("%s", note)
        self.spaces_record = spaces_to_json(workers.spaces)
        self._planner = config.build_planner(workers.total_envs)
        self._evaluator = Evaluator(config, workers.total_envs)

        if resumed:
            self.set_tensors(resumed.tensors)
        elif config.init_from:
            self._take_weights_from(config.init_from)
        self.reporter.begin(self, resumed)
        self._call_back("on_algorithm_init")

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Rebuilds everything, so nothing leaks between trials that reuse an actor."""
        self.cleanup()
        config = self.get_default_config().update_from_dict(new_config)
        config.validate()
        self.setup(config)
        return True

    def cleanup(self) -> None:
        self._end()

    def _end(self, error: BaseException | None = None, status: str = "interrupted") -> None:
        try:
            self.reporter.close(status, error)
        finally:
            if self._evaluator:
                self._evaluator.close()
            self._workers.stop()

    def train(self) -> dict[str, Any]:
        """A run of `hca train` ends itself here, when it is done, is to be judged, or fails."""
        job = self._given_config.job
        if not job:
            return super().train()
        try:
            result = super().train() if self.env_steps < job.until else {"done": False}
        except BaseException as error:
            self._end(error)
            raise
        if result["done"] or self.env_steps >= job.until:
            finished = result["done"] or self.env_steps >= job.settings["steps"]
            self._end(status="finished" if finished else "pending")
            result["done"] = True
        return result

    def train_buffered(self, *args: Any, **kwargs: Any) -> list[dict[str, Any]]:
        """A sweep's trial writes its own rows, so Tune needs only a summary now and then."""
        if not self._given_config.job:
            return super().train_buffered(*args, **kwargs)
        try:
            if self._awaits_start and self.reporter.status == "running":
                self._start_or_end()
            deadline = time.monotonic() + SWEEP_REPORT_EVERY_S
            while self.reporter.status == "running" and time.monotonic() < deadline:
                self.train()
        except Exception as error:
            self.reporter.close("failed", error)
        return [self.reporter.summary()]

    def step(self) -> dict[str, Any]:
        started, first_step = time.perf_counter(), self.env_steps
        with plain_user_errors():
            result = super().step()
        speed = (self.env_steps - first_step) / (time.perf_counter() - started)
        scalars = self._recent.means() | self._losses | {"steps_per_second": speed}
        lifetime = {names.NUM_ENV_STEPS_SAMPLED_LIFETIME: self.env_steps}
        result[names.ENV_RUNNER_RESULTS] |= self._recent.rllib_metrics() | lifetime
        result[names.LEARNER_RESULTS] = {DEFAULT_MODULE_ID: self._losses}

        config = self.config
        is_last = self.env_steps >= (config.steps or math.inf)
        scalars |= self._evaluation_scalars(result, first_step, is_last)
        evaluates = bool(config.eval_every or config.evaluation_interval)
        done = is_last or reached(config.stop_at, scalars, evaluates, self._recent.is_settled)
        return result | lifetime | {"hca": scalars, "timesteps_total": self.env_steps, "done": done}

    def _evaluation_scalars(
        self, result: dict[str, Any], first_step: int, is_last: bool
    ) -> dict[str, float]:
        assert self._evaluator
        if not self._evaluator.is_due(first_step, self.env_steps, is_last):
            played = result.get(names.EVALUATION_RESULTS, {}).get(names.ENV_RUNNER_RESULTS, {})
            mean = played.get(names.EPISODE_RETURN_MEAN)
            return {} if mean is None else {"eval/return": mean}
        self._call_back("on_evaluate_start")
        agent = self.get_module().agent
        with self.reporter.abortable():
            scalars = self._evaluator.play(agent, self.env_steps)
        self._call_back("on_evaluate_end", evaluation_metrics=scalars)
        self.reporter.offer_best(scalars["eval/return"], self._evaluator.description)
        return scalars

    def training_step(self) -> None:
        config, workers = self.config, self._workers
        with self.reporter.waiting_for_envs():
            steps, fragments, episodes = workers.sample(self._planner.length, self.env_steps)
        count = len(fragments) * workers.envs_each * steps
        self._planner.observe(episodes)
        self._recent.add(episodes)
        self.reporter.note_faults([fault for each in episodes for fault in each.faults])
        if not config.eval_every:  # now, while the weights are those that earned the score
            self.reporter.offer_best(*self._recent.score())
        if config.overlap_sampling:
            workers.request(self._planner.length, self.env_steps + count)

        with self.reporter.updating():
            self._losses = workers.update(fragments, self.env_steps)
            self.env_steps += count
        for key, value, reduce in (
            (names.NUM_ENV_STEPS_SAMPLED, count, "sum"),
            (names.NUM_ENV_STEPS_SAMPLED_LIFETIME, count, "lifetime_sum"),
            (names.NUM_EPISODES, sum(len(each.returns) for each in episodes), "sum"),
        ):
            self.metrics.log_value((names.ENV_RUNNER_RESULTS, key), value, reduce=reduce)

    def log_result(self, result: dict[str, Any]) -> None:
        """After the callbacks, so that what they add to `result["hca"]` is logged too."""
        super().log_result(result)
        self.reporter.add(self.env_steps, result["time_this_iter_s"], result["hca"])

    def _call_back(self, hook: str, **arguments: Any) -> None:
        functions = getattr(self.config, f"callbacks_{hook}")
        arguments |= {"algorithm": self, "metrics_logger": self.metrics}
        make_callback(hook, self.callbacks, functions, kwargs=arguments)

    @property
    def layout(self) -> str:
        """Where the envs play and the learners learn, as a sentence."""
        return self._workers.layout

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> Any:
        """The local runner's module, with the learners' weights."""
        return self._workers.current_module()

    def get_models(self) -> dict[str, Tensor]:
        """The policy, the critic and the estimator, without what only training needs."""
        return to_tensors(self._workers.ask_a_learner("get_models"))

    def get_tensors(self) -> dict[str, Tensor]:
        """All that resuming needs, on the CPU and ready for safetensors."""
        return to_tensors(self._workers.ask_a_learner("get_arrays") | self._get_progress())

    def set_tensors(self, tensors: dict[str, Tensor]) -> None:
        """Takes tensors that any number of runners and learners, on any device, gave."""
        if FORMAT_KEY not in tensors:
            tensors = upgrade_tensors(tensors, self.get_tensors(), self.config.credit)
        arrays = to_arrays(tensors)
        learned = {key: value for key, value in arrays.items() if not key.startswith(_PROGRESS)}
        self._workers.set_learned_state(learned)
        self._set_progress(arrays)

    def _get_progress(self) -> Arrays:
        state = {"env_steps": np.array(self.env_steps), "format": np.array(FORMAT_VERSION)}
        return {_PROGRESS + key: value for key, value in (state | self._recent.get_state()).items()}

    def _set_progress(self, arrays: Arrays) -> None:
        state = {key.removeprefix(_PROGRESS): value for key, value in arrays.items()}
        workers = self._workers
        self.env_steps = int(state["env_steps"])
        self._recent.set_state(state)
        self.reporter.go_back_to(self.env_steps)
        self._planner = self.config.build_planner(workers.total_envs)
        if lengths := [int(length) for length in state["recent.lengths"]]:
            self._planner.observe([Episodes(lengths=lengths, ages=[0] * workers.total_envs)])
        workers.restart_episodes()  # those under way belong to the weights just replaced

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return super().get_state(*args, **kwargs) | {"progress": self._get_progress()}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if "progress" in state:
            self._set_progress(state["progress"])

    def save_to_path(self, path: Any = None, *, filesystem: Any = None, **options: Any) -> str:
        """Writes a run folder, which `load_policy` and every command open."""
        if any(options.values()):
            raise UserError(f"save_to_path writes safetensors, and takes no {min(options)}.")
        path = path or saved.new_folder()
        with saved.local_folder(path, filesystem, write=True) as folder:
            saved.write_algorithm(folder, self, self._given_config)
        return str(path)

    def restore_from_path(
        self, path: Any, *, component: str | None = None, filesystem: Any = None
    ) -> None:
        """Takes any run folder. A `component` that names the RLModule restores only weights."""
        with saved.local_folder(path, filesystem) as folder:
            self._restore(folder, component)

    def _restore(self, folder: Path, component: str | None = None) -> None:
        if component and COMPONENT_RL_MODULE not in component:
            raise UserError("Restore the whole algorithm, or its rl_module alone.")
        if component:
            return self._take_weights_from(folder)
        tensors, self.reporter.rows, iteration = saved.read_algorithm(folder)
        self.set_tensors(tensors)
        self.set_iteration(iteration)

    def _take_weights_from(self, source: str | Path) -> None:
        weights = starting_weights(source, self.get_module().agent, self._workers.spaces)
        self.set_weights({DEFAULT_MODULE_ID: to_arrays(weights)})

    @classmethod
    def from_checkpoint(cls, path: Any, filesystem: Any = None, **kwargs: Any) -> Self:
        """Takes any run folder. It loads a pickle only where the config held Python objects."""
        with saved.local_folder(path, filesystem) as folder:
            kind, config = (None, kwargs["config"]) if kwargs else saved.read_recipe(folder)
            algorithm = (kind or cls)(config=config)
            algorithm._restore(folder)
        return algorithm

    def get_auto_filled_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """RLlib would deep-copy the config for every result."""
        filled = Trainable.get_auto_filled_metrics(self, *args, **kwargs)
        return filled | {"config": self._config_dict}
