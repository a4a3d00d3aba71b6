"""Credit estimators: tensors in, tensors out. Imports torch only."""

from hca_rllib.credit.estimator import Credit, Estimator
from hca_rllib.credit.loss import policy_loss
from hca_rllib.credit.registry import build_estimator, estimator_class, make_estimator
from hca_rllib.credit.trajectories import Trajectories
from hca_rllib.networks.actions import ActionFamily, Categorical, Gaussian, MultiCategorical

__all__ = [
    "ActionFamily",
    "Categorical",
    "Credit",
    "Estimator",
    "Gaussian",
    "MultiCategorical",
    "Trajectories",
    "build_estimator",
    "estimator_class",
    "make_estimator",
    "policy_loss",
]
