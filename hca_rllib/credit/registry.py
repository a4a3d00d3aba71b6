"""Estimators by name."""

from dataclasses import replace
from typing import Any

from hca_rllib.credit.estimator import Estimator
from hca_rllib.errors import UserError
from hca_rllib.lookup import import_named
from hca_rllib.networks.actions import ActionFamily
from hca_rllib.settings import CreditSettings

BUILT_IN = {
    "gated": "hca_rllib.credit.gated:GatedCredit",
    "gae": "hca_rllib.credit.gae:GAECredit",
    "state": "hca_rllib.credit.state:StateCredit",
    "reward": "hca_rllib.credit.reward:RewardCredit",
    "return": "hca_rllib.credit.returns:ReturnCredit",
}


def estimator_class(name: str) -> type[Estimator]:
    """`name` is a built-in name, or `module:Class` for an estimator of your own."""
    if name not in BUILT_IN and ":" not in str(name):
        raise UserError(f"credit must be {', '.join(BUILT_IN)} or module:Class, not {name!r}.")
    found = import_named(BUILT_IN.get(name, name), "estimator")
    if not (isinstance(found, type) and issubclass(found, Estimator)):
        raise UserError(f"{name} must be a subclass of hca_rllib.credit.Estimator.")
    return found


def make_estimator(
    name: str, actions: ActionFamily, feature_size: int, **settings: Any
) -> Estimator:
    """`settings` are fields of `CreditSettings`, such as `gamma` and `lambda_`."""
    return build_estimator(name, actions, feature_size, CreditSettings(**settings))


def build_estimator(
    name: str,
    actions: ActionFamily,
    feature_size: int,
    settings: CreditSettings,
    observation_size: int | None = None,
) -> Estimator:
    """An estimator gets numbers for `gamma` and `lambda_`, unless it handles unset ones."""
    kind = estimator_class(name)
    if not kind.handles_unset:
        settings = replace(settings, gamma=settings.discount, lambda_=settings.trace_decay)
    if kind.reads_observations and observation_size:
        feature_size = observation_size
    return kind(actions, feature_size, settings)
