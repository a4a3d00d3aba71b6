"""Moves late rewards back to the steps that earned them. Imports torch only.

See docs/redistribution.md.
"""

from hca_rllib.redistribution.offline import FittedRewards, fit_log
from hca_rllib.redistribution.schedule import Schedule
from hca_rllib.redistribution.stage import Redistributed, Redistributor

__all__ = ["FittedRewards", "Redistributed", "Redistributor", "Schedule", "fit_log"]
