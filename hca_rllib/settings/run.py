"""The settings that say how long one run lasts, and what it runs on."""

from pydantic import BaseModel, ConfigDict, Field

from hca_rllib.settings.env import DEFAULT_ENVS


class RunSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    steps: int = Field(200_000, gt=0)
    seed: int = Field(0, ge=0, lt=2**31)
    checkpoint_every_s: float = Field(60.0, ge=0)
    num_envs_per_env_runner: int = Field(DEFAULT_ENVS, gt=0)
    num_env_runners: int = Field(0, ge=0)
    overlap_sampling: bool = False
    num_learners: int = Field(0, ge=0)
    num_gpus_per_learner: float | None = Field(None, ge=0, le=1)


# A run may resume with other values of these. All other settings say which experiment it is.
ADJUSTABLE = frozenset(RunSettings.model_fields) - {"seed"}
