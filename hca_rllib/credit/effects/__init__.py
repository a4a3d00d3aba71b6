"""How much actions change the rewards, and how much later, with all steps pooled."""

from hca_rllib.credit.effects.measure import Effects, Estimate, measure_effects

__all__ = ["Effects", "Estimate", "measure_effects"]
