"""The two running tests on new experience: whether to act, and whether the rest is only noise."""

import math

import torch
from torch import Tensor, nn

from hca_rllib.networks.scan import sum_backward, sum_forward
from hca_rllib.redistribution.steps import Steps, closes_stretch

LOG_ODDS = 4.0  # to put a schedule on trial, and to act on it
_LEAST_EPISODES = 8
_EPISODES_TO_TRUST = 32  # fewer returns often mislead, because their errors have long tails
_CLEAR_Z = 2.5
_TOLERATED_ERROR = 0.25  # added to returns, as a share of the variance of what is moved
_EPISODE_MEMORY = 0.998
_EFFECT_MEMORY_STEPS = 200_000
_EFFECT_HORIZONS = (0.0, 0.9, 0.99)
_EFFECT_MARGIN = 9.0  # on top of the z² that the best of the tests reaches by luck


class ReturnTest(nn.Module):
    """Does the late model predict the returns of new episodes better than the on-time one?

    Single rewards would not do. A model that has found a sharp cost, and missed the diffuse gain
    that it buys, predicts rewards better and returns worse.
    """

    squared_errors: Tensor  # [2], in returns, of the on-time model and of the late one
    step_errors: Tensor  # [2], the same in single rewards
    step_gains: Tensor  # [2], Σ d and Σ d² for the gain d in each reward's squared error
    moved: Tensor  # [2], the sum and the sum of squares of each episode's late payments
    episodes: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("squared_errors", "step_errors", "step_gains", "moved"):
            self.register_buffer(name, torch.zeros(2, dtype=torch.float64))
        self.register_buffer("episodes", torch.zeros((), dtype=torch.float64))
        self._open: Tensor | None = None

    def update(self, errors: Tensor, paid: Tensor, is_known: Tensor, steps: Steps) -> None:
        """`errors` is [N, T, 2], and `paid` the late part of each predicted reward.

        An endless episode is judged in stretches.
        """
        closes = closes_stretch(steps)
        terms = (
            torch.stack([*errors.unbind(-1), steps.rewards.abs(), paid], -1) * is_known[..., None]
        )
        if self._open is not None and len(self._open) == len(terms):
            terms[:, 0] += self._open * (steps.ages[:, :1] > 0)
        goes_on = ~closes.roll(1, 1)
        totals = sum_forward(terms, goes_on[..., None].to(terms.dtype))
        self._open = totals[:, -1] * ~closes[:, -1:]
        judged = totals[(steps.ended | (closes & (totals[..., 2] > 0))) & is_known].double()
        self.forget(_EPISODE_MEMORY ** len(judged))
        self.squared_errors += judged[:, :2].square().sum(0)
        self.moved += torch.stack([judged[:, 3].sum(), judged[:, 3].square().sum()])
        squares = errors[is_known].double().square()
        gains = squares[:, 0] - squares[:, 1]
        self.step_errors += squares.sum(0)
        self.step_gains += torch.stack([gains.sum(), gains @ gains])
        self.episodes += len(judged)

    def forget(self, kept: float) -> None:
        self.squared_errors *= kept
        self.step_errors *= kept
        self.step_gains *= self.step_gains.new_tensor([kept, kept**2])
        self.moved *= kept
        self.episodes *= kept

    @property
    def log_odds(self) -> float:
        """The log of the likelihood ratio, for Gaussian errors."""
        on_time, late = self.squared_errors.tolist()
        return float(self.episodes) / 2 * math.log(on_time / late) if on_time and late else 0.0

    @property
    def is_proven(self) -> bool:
        return self.log_odds > LOG_ODDS and bool(self.episodes >= _EPISODES_TO_TRUST)

    @property
    def _spoils_returns(self) -> bool:
        """Both models add up the same steps, so either may be a little better at their sum."""
        (on_time, late), (total, squares) = self.squared_errors, self.moved
        return bool(late - on_time > _TOLERATED_ERROR * (squares - total**2 / self.episodes))

    @property
    def explains_rewards(self) -> bool:
        """Clearly better on single rewards, which shows long before it does on returns."""
        gain, variance = self.step_gains
        is_clear = self.episodes >= _LEAST_EPISODES and gain > _CLEAR_Z * variance.sqrt()
        return bool(is_clear) and not self._spoils_returns

    @property
    def supports_acting(self) -> bool:
        return self.explains_rewards or self.log_odds > LOG_ODDS

    @property
    def is_misleading(self) -> bool:
        """Better on single rewards and worse on returns. Worse on both only means out of date."""
        is_worse = self._spoils_returns and self.log_odds < -LOG_ODDS / 2
        return is_worse and bool(self.step_errors[1] < self.step_errors[0])


class ResidualTest(nn.Module):
    """Does the reward that the model leaves unexplained still depend on the actions?

    It is the score test of the policy gradient of that reward, for each context and horizon.
    """

    effect: Tensor
    variance: Tensor

    def __init__(self, contexts: int, directions: int) -> None:
        super().__init__()
        for name in ("effect", "variance"):
            self.register_buffer(
                name, torch.zeros(1 + contexts, directions * len(_EFFECT_HORIZONS))
            )

    def update(self, contexts: Tensor, scores: Tensor, residuals: Tensor, steps: Steps) -> None:
        """`contexts` is [N, T, C], and `scores` [N, T, D]."""
        carry = ~steps.ended[..., None] * residuals.new_tensor(_EFFECT_HORIZONS)
        ahead = sum_backward(residuals[..., None].expand_as(carry), carry)
        terms = (scores[..., None] * ahead[..., None, :]).flatten(2).flatten(0, 1)
        contexts = nn.functional.pad(contexts, (1, 0), value=1.0).flatten(0, 1).T
        kept = 1 / (1 + len(terms) / _EFFECT_MEMORY_STEPS)
        self.effect.addmm_(contexts, terms, beta=kept)
        self.variance.addmm_(contexts.square(), terms.square(), beta=kept**2)

    @property
    def finds_an_effect(self) -> bool:
        threshold = 2 * math.log(self.effect.numel()) + _EFFECT_MARGIN
        return bool((self.effect.square() > threshold * self.variance).any())
