"""The settings that say which env to make."""

from collections.abc import Callable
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


@dataclass(frozen=True, kw_only=True)
class EnvSettings:
    """Which env to make. `env` is an id, `module:Id`, or a callable that takes `env_config`."""

    env: str | Callable[..., Any]
    env_config: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    reward_delay: RewardDelay | None = None
    reward_scale: float = 1.0

    def __post_init__(self) -> None:
        require(
            self,
            "reward_delay",
            _is_delay,
            "a number of steps, a range such as [30, 90], a period such as {every: 20}, or end",
        )
        require(self, "reward_scale", lambda x: is_number(x) and x > 0, "above 0")

    @property
    def name(self) -> str:
        return self.env if isinstance(self.env, str) else getattr(self.env, "__name__", "env")
