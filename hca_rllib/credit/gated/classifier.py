"""The hindsight classifier h(a | x, Y) = softmax(log π + f(x) Y), for all outcomes Y at once.

f is a kernel network: a layer of similarities to landmark states, then a linear layer. One Newton
step from f = 0 is a ridge regression of score * Y on that layer, so a fit is a few matrix products,
and what it would predict for a decision that it had not seen has a closed form too.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hca_rllib.credit.gated.replay import Decisions, highest

LANDMARKS = 96
RIDGE = 1.0  # the prior expects an effect as large as the outcome's standard deviation
TINY = 1e-12


class Encoded(NamedTuple):
    """Some states [...] as the classifier's hidden layer sees them."""

    features: Tensor  # [..., H]
    neighbours: Tensor  # [..., H], weights for an average over the nearest landmarks
    information: Tensor  # [H]


class Basis(nn.Module):
    """Nyström features of a Gaussian kernel with two widths (Williams and Seeger 2001)."""

    landmarks: Tensor  # [H, F]
    width: Tensor
    projection: Tensor  # [H, H]
    information: Tensor  # [H], the replay's Fisher information about each feature's coefficient

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.register_buffer("landmarks", torch.zeros(LANDMARKS, input_size))
        self.register_buffer("width", torch.ones(()))
        self.register_buffer("projection", torch.zeros(LANDMARKS, LANDMARKS))
        self.register_buffer("information", torch.zeros(LANDMARKS))

    def forward(self, inputs: Tensor) -> Encoded:
        distances = self._distances(inputs)
        neighbours = (distances * (-4 / self.width)).softmax(-1)
        return Encoded(self._similarity(distances) @ self.projection, neighbours, self.information)

    def fit(self, decisions: Decisions) -> Tensor:
        """Adapts to `decisions`, and gives their features [M, H], whose information is diagonal."""
        order = highest(decisions.priority, len(decisions))
        # Most landmarks are the most unusual steps, and the others cover the remaining ones.
        spread = torch.linspace(0, len(order) - 1, LANDMARKS // 3).long()
        first = torch.arange(LANDMARKS - len(spread)) % len(order)
        self.landmarks.copy_(decisions.inputs[order[torch.cat([first, spread])]])
        distances = self._distances(self.landmarks)
        self.width.copy_(distances.mean().clamp_min(1))

        sizes, axes = torch.linalg.eigh(self._similarity(distances).double())
        whitening = (axes * sizes.clamp_min(1e-3).rsqrt() * (sizes > 1e-3)).to(distances)
        features = self._similarity(self._distances(decisions.inputs)) @ whitening
        weighted = features * (decisions.weight * decisions.variance)[:, None]
        information, axes = torch.linalg.eigh((weighted.T @ features).double())
        self.information.copy_(information.clamp_min(0))
        self.projection.copy_(whitening @ axes.to(features))
        return features @ axes.to(features)

    def _distances(self, inputs: Tensor) -> Tensor:
        squares = inputs.square().sum(-1, keepdim=True) + self.landmarks.square().sum(-1)
        return squares.sub_(inputs @ self.landmarks.T, alpha=2).clamp_min_(0)

    def _similarity(self, distances: Tensor) -> Tensor:
        wide = (distances / -self.width).clamp_min_(-15).exp_()
        return (wide + wide.square().square()) / 2


class Fit:
    """Every outcome's regression on one replay. All of it is linear in the outcomes."""

    def __init__(self, basis: Basis, decisions: Decisions) -> None:
        self.features = features = basis.fit(decisions)
        self.information = basis.information
        self._landmarks = basis(basis.landmarks).features
        weight = decisions.weight[:, None]
        self._score = decisions.score * weight

        self._shares = decisions.weight / decisions.weight.sum()
        weighted = features * weight
        gram = weighted.T @ features
        gram.diagonal().add_(RIDGE / 10)
        self._smoother = torch.linalg.solve(gram, weighted.T)
        self.baseline = self.mean(decisions.outcomes)
        self.surprises = decisions.outcomes - evaluate(features, self.baseline)  # [M, K]
        self.noises = (self._shares @ self.surprises.square()).sqrt().clamp_min(TINY)  # [K]

        self._design = (features[:, :, None] * self._score[:, None]).flatten(1)
        self.moments = (self._design.T @ self.surprises).unflatten(0, (LANDMARKS, -1))  # [H, P, K]

    def mean(self, values: Tensor) -> Tensor:
        """[1 + H, ...], the mean of `values` [M, ...] given the state, for `evaluate`."""
        overall = self._shares @ values
        return torch.cat([overall[None], self._smoother @ (values - overall)])

    def coefficients(self, mix: Tensor) -> Tensor:
        """[H, P] for the outcome that `mix` [K] sums."""
        return self.moments @ mix / (self.information + RIDGE)[:, None]

    def noise(self, mix: Tensor) -> Tensor:
        """The standard deviation of that outcome, given the state."""
        return (self._shares @ (self.surprises @ mix).square()).sqrt().clamp_min(TINY)

    def outcome_covariance(self, mixes: Tensor) -> Tensor:
        """[K, J], of each outcome with the sums that `mixes` [K, J] make, given the state."""
        return self.surprises.T @ (self.surprises @ mixes * self._shares[:, None])

    def covariance(self, mix: Tensor) -> Tensor:
        """[H, H] of that outcome's moments, from the noise that each state really has."""
        sizes = self._score.square().mean(1).sqrt() * (self.surprises @ mix)
        terms = self.features * sizes[:, None]
        return terms.T @ terms

    def local_z(self, mix: Tensor) -> Tensor:
        """[H, P], the z score of that outcome's effect at each landmark."""
        variance = self.information / (self.information + RIDGE).square()
        error = (self._landmarks.square() @ variance).sqrt() * self.noise(mix)
        return self._landmarks @ self.coefficients(mix) / error.clamp_min(TINY)[:, None]

    def held_out(self) -> Tensor:
        """[M, K], f(x) · score for each decision, from a fit that leaves that decision out."""
        inverse = 1 / (self.information + RIDGE)
        fitted = self._design @ (self.moments * inverse[:, None, None]).flatten(0, 1)
        leverage = self.features.square() @ inverse * self._score.square().sum(1)
        return fitted.addcmul_(leverage[:, None], self.surprises, value=-1)


def evaluate(features: Tensor, mean: Tensor) -> Tensor:
    return mean[0] + features @ mean[1:]


def z_scores(predictions: Tensor, surprises: Tensor) -> Tensor:
    """The score test of held-out predictions, along axis 0. It needs no model of the noise."""
    hits = predictions * surprises
    return hits.sum(0) / hits.square().sum(0).sqrt().clamp_min(TINY)
