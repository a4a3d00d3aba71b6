"""The `callbacks` setting, in RLlib's form."""

from collections.abc import Callable
from typing import Any

from ray import tune
from ray.rllib.callbacks.callbacks import RLlibCallback

from hca_rllib.errors import UserError
from hca_rllib.lookup import import_named
from hca_rllib.rllib.refusals import refuse_sampling_hooks


class _AfterEachBatch(RLlibCallback):
    def __init__(self, function: Callable[[Any, dict[str, Any]], Any]) -> None:
        self._function = function

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **_: Any) -> None:
        self._function(algorithm, result)


def as_callback_class(given: Any) -> Callable[[], RLlibCallback]:
    """`given` is an RLlibCallback or its class, a function, or the `module:name` of one of those.

    RLlib copies its config but not the closures in it, so the user's own object is what is called.
    """
    found = import_named(given, "callback") if isinstance(given, str) else given
    kind = found if isinstance(found, type) else type(found)
    if issubclass(kind, RLlibCallback):
        refuse_sampling_hooks(kind)
        return found if found is kind else lambda: found
    if issubclass(kind, tune.Callback):
        raise UserError(
            f"callbacks: {kind.__name__} is for a Tuner of your own. Here, use the settings "
            "`wandb` and `mlflow`, which take the arguments of Tune's integrations."
        )
    if found is kind or not callable(found):
        raise UserError(
            f"callbacks: {given!r} must be a function of (algorithm, result) or an RLlibCallback."
        )
    return lambda: _AfterEachBatch(found)
