"""The settings that say which env to make."""

from dataclasses import dataclass, field
from typing import Any, Literal

from hca_rllib.settings.checks import is_count, is_number, require

DEFAULT_ENVS = 8

RewardDelay = int | Literal["end"] | tuple[int, int] | dict[Literal["every"], int]


def _is_delay(value: Any) -> bool:
    match value:
        case [int(shortest), int(longest)]:
            return 0 <= shortest <= longest
        case {"every": period}:
            return len(value) == 1 and is_count(period)
    return value in (None, "end") or is_count(value)


def wrapper_parts(wrapper: Any) -> tuple[Any, dict[str, Any]] | None:
    """A wrapper's name or callable, and its keyword arguments. None if it is not a wrapper."""
    if isinstance(wrapper, dict) and len(wrapper) == 1:
        (wrapper,) = wrapper.items()
    match wrapper:
        case [named, dict() | None as arguments] if isinstance(named, str) or callable(named):
            return named, arguments or {}
    return (wrapper, {}) if isinstance(wrapper, str) or callable(wrapper) else None


@dataclass(frozen=True, kw_only=True)
class EnvSettings:
    """Which env to make. `env` is an id, `module:Name`, a class, a factory or an instance."""

    env: Any
    env_config: dict[Any, Any] = field(default_factory=dict)
    wrappers: tuple[Any, ...] = ()
    reward_delay: RewardDelay | None = None
    reward_scale: float = 1.0
    env_workers: int | Literal["auto", "each"] = "auto"
    adapt_spaces: bool = True

    def __post_init__(self) -> None:
        require(
            self,
            "env",
            lambda x: isinstance(x, str) or callable(x) or hasattr(x, "step"),
            "an id, module:Name, a class, a function or an env",
        )
        require(
            self,
            "wrappers",
            lambda x: isinstance(x, list | tuple) and all(map(wrapper_parts, x)),
            "a list whose entries are module:Name or {module:Name: {argument: value}}",
        )
        require(
            self,
            "reward_delay",
            _is_delay,
            "a number of steps, a range such as [30, 90], a period such as {every: 20}, or end",
        )
        require(self, "reward_scale", lambda x: is_number(x) and x > 0, "above 0")
        require(
            self,
            "env_workers",
            lambda x: x in ("auto", "each", 0) or is_count(x),
            "auto, each or a number of processes",
        )

    @property
    def name(self) -> str:
        if isinstance(self.env, str):
            return self.env
        if hasattr(self.env, "step") and not isinstance(self.env, type):
            spec = getattr(self.env, "spec", None)
            return getattr(spec, "id", type(getattr(self.env, "unwrapped", self.env)).__name__)
        return getattr(getattr(self.env, "func", self.env), "__name__", "env")
