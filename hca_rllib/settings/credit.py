"""The settings of the estimators."""

from dataclasses import dataclass, field
from typing import Any, Literal

from hca_rllib.settings.checks import COUNT, is_count, is_number, require

DEFAULT_DISCOUNT = 0.995
DEFAULT_LAMBDA = 0.95


@dataclass(frozen=True, kw_only=True)
class CreditSettings:
    """What the estimators read."""

    gamma: float | None = None
    lambda_: float | None = None
    n_step: int | None = None
    hindsight_lr: float = 3e-3
    hindsight_steps: int = 8
    hindsight_replay: int = 8192
    hindsight_lag: bool = False
    hindsight_threshold: float = 0.0
    return_form: Literal["all_actions", "equation_6"] = "all_actions"
    credit_config: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(self, "gamma lambda_", lambda x: x is None or _is_fraction(x), "from 0 to 1")
        require(self, "n_step", lambda x: x is None or is_count(x), COUNT)
        require(self, "hindsight_steps hindsight_replay", is_count, COUNT)
        require(self, "hindsight_lr", lambda x: is_number(x) and x > 0, "above 0")
        require(self, "hindsight_threshold", lambda x: is_number(x) and x >= 0, "0 or more")
        forms = ("all_actions", "equation_6")
        require(self, "return_form", forms.__contains__, " or ".join(forms))

    @property
    def discount(self) -> float:
        """The discount of the critic and of GAE."""
        return DEFAULT_DISCOUNT if self.gamma is None else self.gamma

    @property
    def trace_decay(self) -> float:
        """GAE's λ, where nothing chooses another."""
        return DEFAULT_LAMBDA if self.lambda_ is None else self.lambda_

    @property
    def objective_discount(self) -> float:
        """The discount of the return to maximise. Without a `gamma` that is the logged return."""
        return 1.0 if self.gamma is None else self.gamma


def _is_fraction(value: Any) -> bool:
    return is_number(value) and 0 <= value <= 1
