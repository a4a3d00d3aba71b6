"""One training step: credit, then hindsight's own training, then the clipped policy update."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from hca_rllib.credit import Credit, Trajectories, build_estimator
from hca_rllib.credit.estimator import Metrics
from hca_rllib.learning.fragment import Fragment
from hca_rllib.learning.gradient import LOSSES, MinibatchGradient
from hca_rllib.learning.minibatches import Columns, minibatches
from hca_rllib.learning.pace import Pace
from hca_rllib.learning.prepare import episode_starts, to_trajectories
from hca_rllib.learning.redistribute import make_redistributor, redistributor_inputs
from hca_rllib.networks.agent import Agent
from hca_rllib.networks.observations import fixed_size
from hca_rllib.optimization.all_reduce import learner_count, learner_rank, sum_over_learners
from hca_rllib.optimization.cuda_graphs import side_stream
from hca_rllib.optimization.flat_adam import FlatAdam
from hca_rllib.optimization.threads import one_thread
from hca_rllib.settings import Schedule, Settings, value_at


class Updater(nn.Module):
    """Owns all that learning changes. Learners that start from one state keep one state."""

    def __init__(self, agent: Agent, settings: Settings, seed: int = 0) -> None:
        super().__init__()
        self.agent = agent
        self.settings = settings = settings.for_actions(agent.spec.action_kind == "box")
        self.seed = seed
        self._build_credit()
        self.optimizer = FlatAdam(agent.parameters(), value_at(settings.lr, 0))
        self.pace = None if settings.target_kl is None else Pace(settings.target_kl)
        self.to(self.device)
        self._is_paced = ~self.optimizer.mask_of(agent.critic.parameters())
        self._gradient = MinibatchGradient(agent, settings, self.optimizer)
        self._spare_thread: Executor | None = None
        agent.mix_precision(settings.mixed_precision)

    def _build_credit(self) -> None:
        agent, settings = self.agent, self.settings
        self.updates = 0
        with self._seeded(0), one_thread():
            self.estimator = build_estimator(
                settings.credit, agent.actions, agent.feature_size, settings, fixed_size(agent)
            )
            self.redistributor = None
            if mode := settings.redistribution:
                self.redistributor = make_redistributor(
                    agent, mode is True, settings.objective_discount
                )

    @property
    def device(self) -> torch.device:
        return self.optimizer.mean.device

    def use_spare_core(self) -> None:
        """Trains hindsight beside networks too small to use that core. For a lone learner."""
        if self._gradient.is_small:
            # Until a new thread asks for torch's limit on threads, LAPACK ignores it there.
            self._spare_thread = ThreadPoolExecutor(1, "hindsight", torch.get_num_threads)

    def get_state(self) -> dict[str, Tensor]:
        state = {key: value.detach().cpu().clone() for key, value in self.state_dict().items()}
        return state | {"updates": torch.tensor(self.updates)}

    def set_state(self, state: dict[str, Tensor]) -> None:
        # Replays are no part of the state, and must not bring along steps from after it.
        if self.updates:
            self._build_credit()
            self.to(self.device)
        self.load_state_dict({key: value for key, value in state.items() if key != "updates"})
        self.updates = int(state["updates"])

    def update(
        self, fragment: Fragment, *, total_rows: int | None = None, env_steps: int = 0
    ) -> dict[str, float]:
        """`total_rows` counts all learners' rows, and `env_steps` positions the schedules."""
        fragment = fragment.to(self.device)
        self.updates += 1
        with self._seeded(1 + learner_rank()):
            self.agent.update_obs_stats(fragment.obs)
            batch = to_trajectories(self.agent, fragment)
            batch, scalars = self._redistribute(fragment, batch)
            with torch.no_grad():
                credit = self.estimator.credit(batch)
            rows = total_rows / learner_count() if total_rows else len(batch.rewards)
            columns = self._columns(fragment, batch, credit)
            drawn = minibatches(columns, self.settings, rows)
            self._follow_schedules(env_steps, columns)
            metrics = self._side_by_side(
                partial(self._train, drawn, credit), partial(self.estimator.learn, batch, credit)
            )
        metrics |= scalars
        if credit.value_targets is not None:
            metrics["explained_variance"] = _explained(batch.values, credit.value_targets)
        # The only transfer of results to the host.
        totals = sum_over_learners(torch.stack([value.float() for value in metrics.values()]))
        return dict(zip(metrics, (totals / learner_count()).tolist(), strict=True))

    def _redistribute(
        self, fragment: Fragment, batch: Trajectories
    ) -> tuple[Trajectories, Metrics]:
        if self.redistributor is None:
            return batch, {}
        with self._seeded(0):  # every learner trains the same reward model
            result = self.redistributor(*redistributor_inputs(self.agent, fragment, batch))
        return replace(batch, rewards=result.rewards, paid_rewards=batch.rewards), result.scalars

    @contextmanager
    def _seeded(self, stream: int) -> Iterator[None]:
        """Randomness that depends on the seed and the update alone, so resuming repeats it."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(hash((self.seed, self.updates, stream)) % 2**63)
            yield

    def _columns(self, fragment: Fragment, batch: Trajectories, credit: Credit) -> Columns:
        """What a minibatch needs."""
        columns = credit.weighted() | {"old_policy": batch.policy, "actions": batch.actions}
        columns |= fragment.obs
        if credit.value_targets is not None:
            columns["targets"] = self.agent.critic.standardize(credit.value_targets)
        if self.agent.recurrent:
            columns |= {"state": fragment.first_state, "starts": episode_starts(fragment)[:, :-1]}
        return columns

    def _side_by_side(
        self, train: Callable[[], Metrics], learn_hindsight: Callable[[], Metrics]
    ) -> Metrics:
        """Neither reads what the other changes, so their order makes no difference."""
        if self.device.type == "cuda":
            # Hindsight's many small kernels are launched while the GPU trains the policy.
            credited = torch.cuda.current_stream(self.device).record_event()
            trained = train()
            with side_stream(self.device, credited, "hindsight"):
                return learn_hindsight() | trained
        if not self._spare_thread:
            return learn_hindsight() | train()
        learned = self._spare_thread.submit(learn_hindsight)
        try:
            trained = train()
        finally:
            wait([learned])
        return learned.result() | trained

    def _follow_schedules(self, env_steps: int, columns: Columns) -> None:
        self.optimizer.lr = value_at(self.settings.lr, env_steps)
        entropy_coeff = self._gradient.entropy_coeff
        entropy_coeff.fill_(value_at(cast(Schedule, self.settings.entropy_coeff), env_steps))
        if self.agent.spec.action_kind == "box" and "advantage" in columns:
            # Before any reward, the bonus is the whole gradient, and Adam would follow it at full
            # speed until the spread's sigmoid saturates. From there it hardly comes back.
            entropy_coeff.mul_(columns["advantage"].any())

    def _train(self, drawn: Iterator[Columns], credit: Credit) -> Metrics:
        """Never waits for the device."""
        share = credit.step_share
        if self.pace is not None:
            share = self.pace.share * (1 if share is None else share)
        damping = None if share is None else (1 - share) * self._is_paced
        history = []
        for minibatch in drawn:
            result = self._gradient(minibatch)
            self.optimizer.step(result["gradient"], self.settings.grad_clip, damping)
            history.append(result["losses"].clone())
        metrics = dict(zip(LOSSES, torch.stack(history).mean(0), strict=False))
        metrics["kl"] = self._divergence(minibatch, result["policy"])
        if self.pace is not None and share is not None:
            metrics["policy_lr"] = share * self.optimizer.lr
            self.pace.update(metrics["kl"])
        return metrics

    def _divergence(self, minibatch: Columns, policy: Tensor) -> Tensor:
        """KL(old, new), estimated from the sampled actions as E[ρ - 1 - log ρ]."""
        log_prob, actions = self.agent.actions.log_prob, minibatch["actions"]
        log_ratios = log_prob(policy, actions) - log_prob(minibatch["old_policy"], actions)
        return (log_ratios.expm1() - log_ratios).mean()


def _explained(values: Tensor, targets: Tensor) -> Tensor:
    spread = targets.var(correction=0)
    return torch.where(spread > 0, 1 - (targets - values).var(correction=0) / spread, 0.0)
