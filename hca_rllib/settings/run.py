"""The settings of a run as a whole: its length, its machine, its evaluation and who hears of it."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from hca_rllib.settings.env import DEFAULT_ENVS

_SECRETS = {"api_key": "WANDB_API_KEY", "tracking_token": "MLFLOW_TRACKING_TOKEN"}


class RunSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    steps: int = Field(200_000, gt=0)
    seed: int = Field(0, ge=0, lt=2**31)
    checkpoint_every_s: float = Field(60.0, ge=0)
    stop_at: float | dict[str, float] | None = None
    init_from: str | None = None
    allow_env_change: bool = False

    eval_every: int | None = Field(None, gt=0)
    eval_episodes: int = Field(20, gt=0, le=1_000_000)
    eval_greedy: bool = False
    eval_max_steps: int = Field(30_000, gt=0)
    eval_env: dict[str, Any] = {}

    callbacks: list[Any] = []
    wandb: dict[str, Any] | None = None
    mlflow: dict[str, Any] | None = None

    num_envs_per_env_runner: int = Field(DEFAULT_ENVS, gt=0)
    num_env_runners: int = Field(0, ge=0)
    overlap_sampling: bool = False
    num_learners: int = Field(0, ge=0)
    num_gpus_per_learner: float | None = Field(None, ge=0, le=1)

    @model_validator(mode="after")
    def _no_secrets(self) -> Self:
        for key in _SECRETS.keys() & {*(self.wandb or ()), *(self.mlflow or ())}:
            raise ValueError(
                f"{key} would be saved in the run folder. Set {_SECRETS[key]} instead."
            )
        return self


# A run may resume with other values of these. All other settings say which experiment it is.
ADJUSTABLE = frozenset(RunSettings.model_fields) - {"seed", "init_from"} | {"env_workers"}
# These watch a run, and do not change what it learns.
OBSERVING = frozenset(
    {"checkpoint_every_s", "allow_env_change", "callbacks", "wandb", "mlflow", "env_workers"}
    | {key for key in RunSettings.model_fields if key.startswith("eval_")}
)
