"""Opens N copies of an env, in this process or in workers, as one object for the sampler."""

from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector.utils import batch_space

from hca_rllib.errors import UserError
from hca_rllib.sampling.copies import Copies, Copy, delayed
from hca_rllib.sampling.groups import EnvGroup
from hca_rllib.sampling.layout import choose_workers
from hca_rllib.sampling.makers import CannotMake, EnvMaker
from hca_rllib.sampling.numpy_actor import suits_numpy
from hca_rllib.sampling.probe import Probe, probe, shared_values
from hca_rllib.sampling.spaces import Spaces
from hca_rllib.sampling.vector import VectorGroup
from hca_rllib.sampling.workers import Worker, WorkerGroup
from hca_rllib.settings import EnvSettings
from hca_rllib.settings.networks import NetworkSettings

_FEWEST_GAMES_FOR_TWO_GROUPS = 16
# Envs that this process has made. If one can't be made again, it needs a process of its own.
_made_here: set[str] = set()


class Envs:
    """`layout` says where the copies run."""

    def __init__(self, groups: list[EnvGroup], where: str) -> None:
        self.groups, self.name, self.spaces = groups, groups[0].name, groups[0].spaces
        self.num_envs = groups[-1].rows.stop
        self.layout = f"{self.num_envs} {'env' if self.num_envs == 1 else 'envs'} {where}"
        if len(groups) > 1:
            self.layout += ", in two groups that take turns"
        self.single_observation_space = self.spaces.observation_space
        self.single_action_space = self.spaces.action_space

    @property
    def observation_space(self) -> gym.Space[Any]:
        return batch_space(self.single_observation_space, self.num_envs)

    @property
    def action_space(self) -> gym.Space[Any]:
        return batch_space(self.single_action_space, self.num_envs)

    @property
    def envs(self) -> list[Any]:
        """The single envs that live in this process."""
        groups = (group for group in self.groups if isinstance(group, Copies))
        return [copy.env for group in groups for copy in group.copies]

    def close(self) -> None:
        for group in self.groups:
            group.close()


def make_env(settings: EnvSettings, render_mode: str | None = None) -> gym.Env[Any, Any]:
    """One plain Gymnasium env, with its wrappers and the reward settings."""
    env = delayed(EnvMaker(settings).make(render_mode=render_mode), settings.reward_delay)
    if settings.reward_scale != 1:
        env = gym.wrappers.TransformReward(env, lambda r: float(r) * settings.reward_scale)
    return env


def probe_env(settings: EnvSettings, first_index: int = 0) -> Spaces:
    """Plays a few steps, so that an unusable env is refused before anything else starts."""
    return _probe(EnvMaker(settings, first_index=first_index), 0, 1)[0].spaces


def make_vector_env(
    settings: EnvSettings,
    num_envs: int,
    processes: bool = False,
    *,
    seed: int = 0,
    worker_index: int = 0,
    num_workers: int = 0,
    first_index: int = 0,
    cores: int = 1,
    steps: int = 0,
    networks: NetworkSettings | None = None,
) -> Envs:
    """Uses up to `cores` where `steps` steps are done sooner so. The results do not depend on it.

    `processes` gives each copy a process. `seed` is for what constructors draw. The indices go to
    an env that asks for them, and copies count from `first_index`.
    """
    maker = EnvMaker(settings, worker_index, num_workers, first_index)
    seed = hash((seed, worker_index, first_index)) % 2**30
    found, needs_processes = _probe(maker, seed, num_envs)
    spaces, asked = found.spaces, settings.env_workers
    if found.is_vector:
        remake = partial(_make_users_vector_env, maker, seed, num_envs)
        return Envs(
            [VectorGroup(remake(), remake, settings, spaces)], "in the env's own vector env"
        )

    # The groups decide which rows are acted on together, so they never depend on the cores.
    takes_turns = spaces.spec.has_large_images and num_envs >= _FEWEST_GAMES_FOR_TWO_GROUPS
    rows = range(num_envs)
    spans = [rows[: num_envs // 2], rows[num_envs // 2 :]] if takes_turns else [rows]
    if processes or needs_processes or asked == "each":
        return _in_workers(maker, spaces, spans, seed, num_envs)
    if native := _native(maker, spaces, spans, cores):
        return native

    if asked == "auto":
        in_lock_step = not suits_numpy(spaces.spec, networks or NetworkSettings(), num_envs)
        workers, reason = choose_workers(found.step_seconds, num_envs, cores, steps, in_lock_step)
    else:
        workers, reason = min(int(asked), num_envs), "env_workers is 0"
    if workers:
        try:
            return _in_workers(
                maker, spaces, spans, seed, workers, found if asked == "auto" else None
            )
        except UserError as error:
            if asked != "auto" and workers == num_envs:
                raise
            reason = f"not in workers, because {error}"
    try:
        with ExitStack() as opened:
            groups: list[EnvGroup] = [
                opened.enter_context(closing(Copies.open(maker, spaces, span, seed)))
                for span in spans
            ]
            opened.pop_all()
    except CannotMake:
        # The probe's one copy could be made, so this env allows one to a process.
        return _in_workers(maker, spaces, spans, seed, num_envs)
    return Envs(groups, f"in this process ({reason})")


def _probe(maker: EnvMaker, seed: int, num_envs: int) -> tuple[Probe, bool]:
    """Also says whether the copy needed a process of its own."""
    if maker.settings.env_workers != "each":
        try:
            found = probe(maker, seed, num_envs)
        except CannotMake:
            if _identity(maker) not in _made_here:
                raise
        else:
            _made_here.add(_identity(maker))
            return found, False
    with closing(Worker()) as worker:
        worker.ask("probe", maker, seed)
        return worker.answer(), True


def _identity(maker: EnvMaker) -> str:
    return repr((maker.name, maker.settings.env_config, maker.settings.wrappers))


def _make_users_vector_env(maker: EnvMaker, seed: int, num_envs: int) -> Any:
    return Copy(maker, 0, seed, num_envs).made


def _native(maker: EnvMaker, spaces: Spaces, spans: list[range], cores: int) -> Envs | None:
    groups: list[EnvGroup] = []
    for span in spans:
        remake = partial(maker.make_native, len(span), min(cores, len(span)))
        if (env := remake()) is None:
            return None
        groups.append(VectorGroup(env, remake, maker.settings, spaces, span.start))
    threads = f" on up to {cores} cores" if maker.is_atari and cores > 1 else ""
    return Envs(groups, f"in the env's own vector env{threads}")


def _in_workers(
    maker: EnvMaker,
    spaces: Spaces,
    spans: list[range],
    seed: int,
    workers: int,
    expected: Probe | None = None,
) -> Envs:
    """With `expected`, refuses workers whose env is not the one that was probed here."""
    with ExitStack() as opened:
        shares = [workers] if len(spans) == 1 else [max(1, workers // 2), workers - workers // 2]
        groups = [
            opened.enter_context(closing(WorkerGroup(maker, spaces, span, seed, share)))
            for span, share in zip(spans, shares, strict=True)
        ]
        if expected:
            _require_same_env(groups[0].workers[0], maker, seed, expected)
        for group in groups:
            group.open()
        for group in groups:
            group.wait()
        opened.pop_all()
    return Envs(list(groups), f"in {sum(shares)} worker processes")


def _require_same_env(worker: Worker, maker: EnvMaker, seed: int, expected: Probe) -> None:
    """A worker imports the env afresh, without what a script or other copies have changed."""
    override = "; env_workers=N uses them anyway"
    worker.ask("shared_values", expected.env_class)
    fresh = worker.answer()
    for name, value in shared_values(expected.env_class).items():
        if fresh.get(name, value) != value:
            raise UserError(f"the env's global `{name}` has changed since its import{override}")
    worker.ask("probe", maker, seed)
    if any(a != b for a, b in zip(worker.answer().trace, expected.trace, strict=False)):
        raise UserError(f"one seed played differently there{override}")
