"""The name, default and valid range of every setting, defined once."""

from hca_rllib.settings.checks import Schedule, value_at
from hca_rllib.settings.credit import CreditSettings
from hca_rllib.settings.env import DEFAULT_ENVS, EnvSettings
from hca_rllib.settings.learning import Settings

__all__ = ["DEFAULT_ENVS", "CreditSettings", "EnvSettings", "Schedule", "Settings", "value_at"]
