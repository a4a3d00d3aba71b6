"""The settings of the update, joined with those of credit and the networks."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from hca_rllib.settings.checks import COUNT, Schedule, is_count, is_number, is_schedule, require
from hca_rllib.settings.credit import CreditSettings
from hca_rllib.settings.networks import NetworkSettings

# Continuous actions' entropy is a sum over many dimensions, and their critic has more to learn.
_CONTINUOUS: dict[str, Any] = {"entropy_coeff": 0.01, "num_epochs": 8}
_DISCRETE: dict[str, Any] = {"entropy_coeff": 0.03, "num_epochs": 4}


@dataclass(frozen=True, kw_only=True)
class Settings(NetworkSettings, CreditSettings):
    """Everything about learning: credit, the update, the batch and the networks."""

    credit: str = "gated"
    redistribute: bool | Literal["auto"] | None = None
    lr: Schedule = 2.5e-3
    target_kl: float | None = 0.025
    entropy_coeff: Schedule | Literal["auto"] = "auto"
    vf_loss_coeff: float = 0.5
    clip_param: float = 0.2
    grad_clip: float | None = 0.5
    num_epochs: int | Literal["auto"] = "auto"
    minibatch_size: int = 256
    train_batch_size_per_learner: int | None = None
    rollout_fragment_length: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        CreditSettings.__post_init__(self)
        NetworkSettings.__post_init__(self)
        schedule = "0 or more, or a schedule [[0, value], [later step, value], ...]"
        require(self, "lr", is_schedule, schedule)
        require(self, "entropy_coeff", lambda x: x == "auto" or is_schedule(x), f"auto, {schedule}")
        modes = (None, "auto", True, False)
        require(self, "redistribute", modes.__contains__, "auto, true or false")
        require(self, "vf_loss_coeff", lambda x: is_number(x) and x >= 0, "0 or more")
        require(self, "clip_param", lambda x: is_number(x) and x > 0, "above 0")
        require(
            self, "grad_clip target_kl", lambda x: x is None or (is_number(x) and x > 0), "above 0"
        )
        require(self, "minibatch_size", is_count, COUNT)
        require(self, "train_batch_size_per_learner", lambda x: x is None or is_count(x), COUNT)
        require(
            self,
            "num_epochs rollout_fragment_length",
            lambda x: x == "auto" or is_count(x),
            f"auto or {COUNT}",
        )

    def for_actions(self, are_continuous: bool) -> Self:
        """With numbers in place of `auto`."""
        defaults = _CONTINUOUS if are_continuous else _DISCRETE
        return replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) == "auto"})

    @property
    def redistribution(self) -> bool | Literal["auto"]:
        """Unset, it belongs to the default estimator, and the others stay as published."""
        if self.redistribute is None:
            return "auto" if self.credit == "gated" else False
        return self.redistribute
