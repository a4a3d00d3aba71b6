"""Atari games on ale-py's native vector env, and MinAtar's ids.

The protocol: 4 frames a step, 84×84 greyscale, a stack of 4, sticky actions as the id says,
rewards unclipped, and one episode for the whole game, however many lives it has.
"""

import importlib
import inspect
import re
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from hca_rllib.errors import UserError
from hca_rllib.settings import EnvSettings

# These would change what a step of the vector env means to the sampler.
_RESERVED_OPTIONS = {"game", "num_envs", "batch_size", "autoreset_mode"}
_WHOLE_GAME_OPTIONS = "episodic_life", "life_loss_info"
_OLD_ID = re.compile(r"[A-Z]\w+NoFrameskip-v[04]")
_FRAMES_A_STEP = 4


def register(env_id: str) -> None:
    """Imports what an Atari or MinAtar id needs. MinAtar's own plugin hook no longer works."""
    if env_id.startswith("ALE/") or _OLD_ID.fullmatch(env_id):
        _import_extra("ale_py", env_id)
    elif env_id.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gym.registry:
        _import_extra("minatar.gym", env_id).register_envs()


def is_game(spec: EnvSpec) -> bool:
    return getattr(spec.entry_point, "__module__", None) == "ale_py.env"


def wants_protocol(spec: EnvSpec, settings: EnvSettings) -> bool:
    """Not where the user asks for RAM, or brings wrappers that expect the raw emulator."""
    if not is_game(spec) or "obs_type" in settings.env_config:
        return False
    if settings.name.startswith("ALE/"):
        return "AtariPreprocessing" not in str(settings.wrappers)
    return settings.adapt_spaces and not settings.wrappers


def make_games(spec: EnvSpec, num_envs: int, **env_config: Any) -> VectorEnv:
    """`num_envs` games with same-step autoreset; `env_config` goes to `ale_py.AtariVectorEnv`."""
    ale_py = _import_extra("ale_py", spec.id)
    options = set(inspect.signature(ale_py.AtariVectorEnv).parameters) - _RESERVED_OPTIONS
    if unknown := sorted(set(env_config) - options):
        raise UserError(
            f"{spec.id} has no option {unknown[0]!r}. Its env_config takes: "
            f"{', '.join(sorted(options - {*_WHOLE_GAME_OPTIONS}))}."
        )
    for option in _WHOLE_GAME_OPTIONS:
        if env_config.get(option):
            raise UserError(
                f"{option} is not supported: at a lost life, ale-py's vector env restarts the "
                "whole game or gives no last frame. Leave it out; an episode is a whole game."
            )
    protocol = {"reward_clipping": False, "frameskip": _FRAMES_A_STEP}
    settings = spec.kwargs | protocol | env_config

    class Games(ale_py.AtariVectorEnv):  # type: ignore[name-defined]
        # ale-py writes its autoreset mode here, by default into a dict that all vector envs share.
        metadata: dict[str, Any] = {}  # noqa: RUF012

    games = Games(num_envs=num_envs, autoreset_mode=AutoresetMode.SAME_STEP, **settings)
    return _GymnasiumConventions(games, threads=settings.get("num_threads", 0))


def make_game(spec: EnvSpec, render_mode: str | None = None, **env_config: Any) -> gym.Env:
    return _SingleGame(make_games(spec, 1, **env_config), render_mode)


def make_atari_env(env_id: str, render_mode: str | None = None, **env_config: Any) -> gym.Env:
    """One game that gives exactly the observations of training."""
    _import_extra("ale_py", env_id)
    return make_game(gym.spec(env_id.rpartition(":")[2]), render_mode, **env_config)


def _import_extra(module: str, env_id: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{env_id} needs {error.name}. In a checkout of hca-rllib, run: pip install '.[atari]'"
        ) from error


class _GymnasiumConventions(VectorWrapper):
    """Takes seeds as `SyncVectorEnv` does, and leaves ale-py's counters out of `info`."""

    def __init__(self, games: Any, threads: int) -> None:
        super().__init__(games)
        self.send = games.send
        self.stacks_frames = games.grayscale
        self.plays_in_background = threads != 1

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            seeds = [int(seed) + i for i in range(self.num_envs)] if np.isscalar(seed) else seed  # type: ignore[arg-type]
            seed = np.array([int(each) % 2**31 for each in seeds])  # ALE's seeds are C ints
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        self.send(actions)
        return self.recv()

    def recv(self) -> Any:
        *results, info = self.env.recv()  # type: ignore[attr-defined]
        return *results, {"final_obs": info["final_obs"]} if "final_obs" in info else {}


class _SingleGame(gym.Env):
    """The only game of a vector env. It renders the newest frame that the agent saw."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, games: VectorEnv, render_mode: str | None) -> None:
        self._games = games
        self.render_mode = render_mode
        self.observation_space = games.single_observation_space
        self.action_space = games.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._frames = self._games.reset(seed=seed)[0][0]
        return self._frames, {}

    def step(self, action: Any) -> Any:
        observations, rewards, terminated, truncated, info = self._games.step(np.array([action]))
        self._frames = info["final_obs"][0] if terminated[0] or truncated[0] else observations[0]
        return self._frames, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), {}

    def render(self) -> Any:
        frame = np.atleast_3d(self._frames[-1])
        return np.broadcast_to(frame, (*frame.shape[:2], 3)).copy()

    def close(self) -> None:
        self._games.close()
