"""The thresholds of `gated`. `credit_config` overrides them by name. See docs/gated.md."""

from dataclasses import dataclass, fields
from typing import Any, Self

from hca_rllib.credit.unusual import UNUSUAL
from hca_rllib.errors import UserError
from hca_rllib.settings.checks import is_number


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    unusual: float = UNUSUAL  # a step with a feature this many deviations out is always replayed
    lambda_significance: float = 2.0  # the z score by which another λ must lead the usual one
    significance: float = 2.5  # the held-out z score at which an outcome tells the action
    lead_over_gae: float = 2.5  # in a state, hindsight must be this many times as clear as GAE
    local_significance: float = 2.5  # the z score among similar states that opens a gate in full
    rest_significance: float = 3.25  # the z score at which the other rewards count in full
    rest_prior: float = 1.0  # the expected effect of the other rewards, relative to the known one
    exploration: float = 0.025  # the chance kept for other actions while that effect is unknown
    patience: float = 0.04  # the mean push toward the odds that the evidence gives, at rare steps
    gain: float = 30.0  # the size of hindsight's credit at an unusual step; GAE's is about 1
    boldness: float = 1.0  # how far an open gate lifts PPO's brakes on a choice
    caution: float = 1.0  # how much more a distrusted bet explores
    retention: float = 3.0  # how many replays' worth longer a step with an open gate is kept

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        names = [field.name for field in fields(cls)]
        for name, value in config.items():
            if name in names and not (is_number(value) and value >= 0):
                raise UserError(f"credit_config.{name} must be 0 or more, not {value!r}.")
        # Other keys may belong to a subclass, or to another estimator in the same sweep.
        return cls(**{name: config[name] for name in names if name in config})
