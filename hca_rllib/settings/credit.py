"""The settings of the estimators."""

from dataclasses import dataclass, field
from typing import Any, Literal

from hca_rllib.settings.checks import COUNT, is_count, is_number, require


@dataclass(frozen=True, kw_only=True)
class CreditSettings:
    """What the estimators read."""

    gamma: float = 0.99
    lambda_: float = 0.95
    n_step: int | None = None
    hindsight_lr: float = 3e-3
    hindsight_steps: int = 8
    hindsight_lag: bool = False
    return_form: Literal["all_actions", "equation_6"] = "all_actions"
    credit_config: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(self, "gamma lambda_", lambda x: is_number(x) and 0 <= x <= 1, "from 0 to 1")
        require(self, "n_step", lambda x: x is None or is_count(x), COUNT)
        require(self, "hindsight_steps", is_count, COUNT)
        require(self, "hindsight_lr", lambda x: is_number(x) and x > 0, "above 0")
        forms = ("all_actions", "equation_6")
        require(self, "return_form", forms.__contains__, " or ".join(forms))
