"""Makes an env from whatever names it: an id, `module:Name`, a class, a factory or an instance."""

import copy
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from typing import Any, ClassVar
from weakref import WeakSet

import gymnasium as gym
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

import hca_envs  # noqa: F401  (registers the built-in tasks)
from hca_rllib.errors import UserError
from hca_rllib.lookup import import_named
from hca_rllib.sampling import atari
from hca_rllib.settings.env import EnvSettings, wrapper_parts

# Id prefix: the module that registers such envs, and what to install for it.
_FAMILIES = {
    "MiniGrid-": ("minigrid", "minigrid"),
    "BabyAI-": ("minigrid", "minigrid"),
    "popgym-": ("popgym", "popgym"),
    "bsuite/": ("shimmy.bsuite_compatibility", "bsuite shimmy==2.0.1"),
}
_INDICES = "worker_index", "vector_index"
_CONFIG_ENDINGS = "config", "cfg", "conf", "context", "ctx"


class CannotMake(UserError):
    """The env's constructor, or a wrapper's, raised an error."""


class EnvContext(dict[Any, Any]):
    """`env_config` with the attributes of RLlib's class of this name, without importing Ray."""

    worker_index = vector_index = num_workers = 0
    remote = recreated_worker = False


class EnvMaker:
    """Looks everything up once, so that it also works in a process that lacks our registrations."""

    def __init__(
        self,
        settings: EnvSettings,
        worker_index: int = 0,
        num_workers: int = 0,
        first_index: int = 0,
    ) -> None:
        self.settings, self.name = settings, settings.name
        self._indices = {"worker_index": worker_index, "num_workers": num_workers}
        self._first_index = first_index
        self._is_from_tune = False
        with self._explained():
            self.source = self._find(settings.env)
        parts = filter(None, map(wrapper_parts, settings.wrappers))
        self.wrappers = [
            (import_named(named, "wrapper") if isinstance(named, str) else named, arguments)
            for named, arguments in parts
        ]
        self.is_atari = isinstance(self.source, EnvSpec) and atari.wants_protocol(
            self.source, settings
        )

    def make(self, index: int = 0, num_envs: int = 1, render_mode: str | None = None) -> Any:
        """Copy `index` with its wrappers. It is a vector env if that is what the source gives."""
        config = _copy_containers(self.settings.env_config)
        if render_mode:
            config["render_mode"] = render_mode
        with self._explained():
            env = self._create(config, index + self._first_index, num_envs)
        for wrapper, arguments in self.wrappers:
            try:
                env = wrapper(env, **_copy_containers(arguments))
            except Exception as error:
                env.close()
                raise CannotMake(
                    f"Cannot apply the wrapper {getattr(wrapper, '__name__', wrapper)} to "
                    f"{self.name}: {str(error).rstrip('.') or type(error).__name__}. Give its "
                    "arguments as `- module:Name: {argument: value}`."
                ) from error
        self._require_env(env)
        return env

    def make_native(self, num_envs: int, threads: int = 1) -> Any:
        """The id's own vector env, if it has one that does what its single env does."""
        spec, config = self.source, _copy_containers(self.settings.env_config)
        if not isinstance(spec, EnvSpec) or spec.entry_point is None or self.wrappers:
            return None
        with self._explained():
            if self.is_atari:
                return atari.make_games(spec, num_envs, **{"num_threads": threads} | config)
            differs = spec.additional_wrappers or "max_episode_steps" in config
            if spec.vector_entry_point is None or differs or atari.is_game(spec):
                return None
            try:
                env = gym.make_vec(spec, num_envs, "vector_entry_point", **config)
            except TypeError:  # it may take other arguments than the single env
                return None
        if env.metadata.get("autoreset_mode") == gym.vector.AutoresetMode.SAME_STEP:
            return env
        env.close()
        return None

    def _find(self, env: Any) -> Any:
        if not isinstance(env, str):
            return env
        module, _, name = env.rpartition(":")
        if env.startswith("<") or module == "__main__":
            return _registered(name) or import_named(env, "env")
        imported = import_named(f"{module}:", "env") if module else None
        _register_family(name)
        if creator := _registered_with_tune(name):
            self._is_from_tune = True
            return creator
        if spec := _registered(name):
            return spec
        if imported and (hasattr(imported, name.partition(".")[0]) or name.isidentifier()):
            return import_named(env, "env")
        return gym.spec(name)  # raises Gymnasium's "Did you mean"

    def _create(self, config: dict[Any, Any], index: int, num_envs: int) -> Any:
        source = self.source
        if isinstance(source, EnvSpec):
            if self.is_atari:
                return atari.make_game(source, **config)
            if source.entry_point is None:
                return gym.make_vec(source, num_envs, "vector_entry_point", **config)
            limit = config.pop("max_episode_steps", None)
            assert callable(source.entry_point)
            arguments = self._arguments(source.entry_point, config, index, source.kwargs)
            return gym.make(source, limit, disable_env_checker=True, **arguments)
        if hasattr(source, "step") and not isinstance(source, type):
            if config:
                raise UserError(
                    f"{self.name} is an instance, so {min(map(str, config))} cannot reach its "
                    "constructor. Pass its class or a factory instead."
                )
            return _copy_instance(source)
        if self._is_from_tune:
            return source(self._context(config, index))
        arguments = self._arguments(source, config, index)
        parameters = inspect.signature(source).parameters
        if "num_envs" in parameters:
            arguments.setdefault("num_envs", num_envs)
        limit = None if "max_episode_steps" in parameters else arguments.pop("max_episode_steps", 0)
        env = source(**arguments)
        return gym.wrappers.TimeLimit(env, limit) if limit else env

    def _arguments(
        self,
        creator: Callable[..., Any],
        config: dict[Any, Any],
        index: int,
        registered: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """`config` as keywords, or as one context for a constructor that is written for RLlib."""
        parameters = inspect.signature(creator).parameters
        indices = self._indices | {"vector_index": index}
        asked = {name: indices[name] for name in _INDICES if name in parameters}
        name = _context_parameter(creator, config, registered)
        if name is None:
            return asked | config
        keywords = {key: config.pop(key) for key in list(config) if key in parameters}
        config = _copy_containers((registered or {}).get(name) or {}) | config
        return asked | keywords | {name: self._context(config, index)}

    def _context(self, config: dict[Any, Any], index: int) -> EnvContext:
        context = EnvContext(config)
        vars(context).update(self._indices, vector_index=index)
        return context

    def _require_env(self, env: Any) -> None:
        prefix = "single_" if is_vector_env(env) else ""
        for name in "observation_space", "action_space":
            if not isinstance(space := getattr(env, prefix + name, None), gym.Space):
                raise UserError(
                    f"{self.name} gave a {type(env).__name__} whose {prefix}{name} is {space!r}, "
                    "where a Gymnasium env with a gymnasium.spaces.Space was due."
                )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except gym.error.UnregisteredEnv as error:
            raise UserError(
                f"Cannot make the env {self.name}: {str(error).rstrip('.? ')}. `hca list` shows "
                "the built-in tasks. Name your own as module:Id or module:Class, without .py, "
                "such as my_envs:Shop-v0."
            ) from error
        except Exception as error:
            raise CannotMake(
                f"Cannot make the env {self.name}: {type(error).__name__}: {error}"
            ) from error


def is_vector_env(env: Any) -> bool:
    """EnvPool and some simulators have the interface without the base class."""
    return hasattr(env, "num_envs") and hasattr(env, "single_observation_space")


def _context_parameter(
    creator: Callable[..., Any], config: dict[Any, Any], registered: dict[str, Any] | None
) -> str | None:
    """The parameter that takes all of `env_config`, if the constructor has one."""
    if not (parameters := inspect.signature(creator).parameters):
        return None
    first, *others = parameters.values()
    if first.kind != first.POSITIONAL_OR_KEYWORD or first.name in (*config, *_INDICES, "num_envs"):
        return None
    if any(p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD for p in others):
        return None
    default = (registered or {}).get(first.name, first.default)
    named_so = first.name.lower().endswith(_CONFIG_ENDINGS) or "EnvContext" in str(first.annotation)
    if default is first.empty:
        # A lone required argument that no key names can only be the config.
        fits_no_keyword = bool(config) and not config.keys() & {p.name for p in others}
        is_lambda = getattr(creator, "__name__", "") == "<lambda>"
        unnamed = first.name in ("_", "params", "options", "settings", "args", "kwargs")
        is_config = named_so or is_lambda or unnamed or (fits_no_keyword and not others)
        return first.name if is_config else None
    if not named_so or not (default is None or isinstance(default, dict)):
        return None
    if any(p.kind == p.VAR_KEYWORD for p in others):
        return None
    # An optional config keeps its default unless there is something to put in it.
    has_entries = bool(config.keys() - {p.name for p in others})
    return first.name if has_entries or (registered is None and not default) else None


def _registered(env_id: str) -> EnvSpec | None:
    """The id's spec with its entry point loaded. An id without a version means the newest."""
    spec = gym.registry.get(env_id)
    if spec is None and registration.ENV_ID_RE.fullmatch(env_id):
        namespace, name, version = registration.parse_env_id(env_id)
        if version is None:
            newest = registration.find_highest_version(namespace, name)
            spec = gym.registry.get(registration.get_env_id(namespace, name, newest))
    if spec is not None and isinstance(spec.entry_point, str):
        creator: Any = registration.load_env_creator(spec.entry_point)
        return replace(spec, entry_point=creator)
    return spec


def _registered_with_tune(name: str) -> Any:
    """Whoever called `tune.register_env` has imported Tune, which has no public way to ask."""
    tune = sys.modules.get("ray.tune.registry")
    if tune and tune._global_registry.contains(tune.ENV_CREATOR, name):
        return tune._global_registry.get(tune.ENV_CREATOR, name)
    return None


def _register_family(env_id: str) -> None:
    """Imports the package that owns a well-known id."""
    atari.register(env_id)
    for prefix, (module, packages) in _FAMILIES.items():
        if env_id.startswith(prefix):
            try:
                import_module(module)
            except ImportError as error:
                raise UserError(f"{env_id} needs {error.name}: pip install {packages}") from error


def _copy_containers(value: Any) -> Any:
    """A copy may change its config without the others noticing. Large data stays shared."""
    if type(value) is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    return [_copy_containers(item) for item in value] if type(value) is list else value


class _Borrowed:
    """A vector env instance, which may hold processes. It has one user, and stays open."""

    _in_use: ClassVar[WeakSet[_Borrowed]] = WeakSet()

    def __init__(self, env: Any) -> None:
        self.env = env
        if any(other.env is env for other in self._in_use):
            raise UserError(
                f"This {type(env).__name__} instance is already being played. Pass a function that "
                "makes it instead, such as `lambda num_envs: ...`."
            )
        self._in_use.add(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def close(self) -> None:
        self._in_use.discard(self)


def _copy_instance(env: Any) -> Any:
    if is_vector_env(env):
        return _Borrowed(env)
    memo: dict[int, Any] = {}
    try:
        core = getattr(env, "unwrapped", env)
        if isinstance(core, gym.utils.EzPickle):
            # Such an env is copied by calling its constructor, which forgets later changes.
            clone = copy.deepcopy(core, memo)
            for name, value in vars(core).items():
                with suppress(Exception):  # what cannot be copied stays as the constructor made it
                    vars(clone)[name] = copy.deepcopy(value, memo)
        return copy.deepcopy(env, memo)
    except Exception as error:
        raise UserError(
            f"Cannot copy the {type(env).__name__} instance ({error}). Pass a function that makes "
            "it instead, such as `lambda: MyEnv(...)`."
        ) from error
