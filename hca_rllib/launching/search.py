"""Tune's search spaces and searchers. A searcher is told each draw's mean score over seeds."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ray import tune
from ray.tune.search import Searcher, sample

from hca_rllib.errors import UserError
from hca_rllib.extras import require_extra
from hca_rllib.lookup import import_named

if TYPE_CHECKING:
    from hca_rllib.experiment_files.sweeps import Draw, Sweep

_METRIC = "score"


def tune_domain(name: str, arguments: Sequence[Any]) -> Any:
    return getattr(tune, name)(*arguments)


def as_distribution(key: str, domain: Any) -> dict[str, Any]:
    """One of Tune's spaces, as an experiment file would write it."""
    if isinstance(domain, sample.Categorical):
        return {"choice": list(domain.categories)}
    sampler, step = domain.get_sampler(), []
    if isinstance(sampler, sample.Quantized):
        sampler, step = sampler.sampler, [sampler.q]
    is_log = isinstance(sampler, sample.LogUniform)
    is_range = isinstance(domain, sample.Float | sample.Integer)
    if (
        not is_range
        or not isinstance(sampler, sample.Uniform | sample.LogUniform)
        or (step and is_log)
    ):
        raise UserError(
            f"{key}: use tune.uniform, loguniform, quniform, randint, lograndint, qrandint, choice "
            "or grid_search."
        )
    kind = "randint" if isinstance(domain, sample.Integer) else "uniform"
    return {("q" if step else "log" if is_log else "") + kind: [domain.lower, domain.upper, *step]}


def is_domain(value: Any) -> bool:
    return isinstance(value, sample.Domain)


def make_searcher(given: Any, seed: int = 0) -> Searcher:
    if given == "optuna":
        require_extra("optuna", "optuna")
        import optuna
        from ray.tune.search.optuna import OptunaSearch

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        return OptunaSearch(seed=seed)
    found = import_named(given, "searcher") if isinstance(given, str) and ":" in given else given
    found = found() if callable(found) else found
    if not isinstance(found, Searcher):
        raise UserError(
            f"searcher must be random, optuna or a Tune Searcher's module:name, not {given!r}."
        )
    return found


class Search:
    """Draws are known by their place in the sweep's list of them."""

    def __init__(self, sweep: Sweep, drawn_before: int) -> None:
        self._spaces, self._drawn_before = sweep.search, drawn_before
        # A resumed search must not repeat the first suggestions.
        self._searcher = make_searcher(sweep.searcher, seed=drawn_before)
        domains = {key: space.domain() for key, space in sweep.search.items()}
        if not self._searcher.set_search_properties(_METRIC, "max", domains):
            raise UserError(
                "Give the searcher no space or metric: it takes `search` and `rank_by`."
            )

    def suggest(self, index: int) -> Draw | None:
        """None where the searcher wants more results first, or has no more to suggest."""
        drawn = self._searcher.suggest(str(index))
        if drawn in (None, Searcher.FINISHED):
            return None
        return {key: space.value(drawn[key]) for key, space in self._spaces.items()}

    def report(self, index: int, draw: Draw, score: float | None) -> None:
        if index >= self._drawn_before:
            result = None if score is None else {_METRIC: score}
            self._searcher.on_trial_complete(str(index), result, error=score is None)
        elif score is not None:
            drawn = {key: space.drawn(draw[key]) for key, space in self._spaces.items()}
            # Some searchers take no earlier results, and rounding can put one out of bounds.
            with suppress(NotImplementedError, ValueError):
                self._searcher.add_evaluated_point(drawn, score)
