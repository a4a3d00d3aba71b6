"""What the rewards are regressed on: the action's score, times functions of the observation.

The score has mean zero under the acting policy, whatever came before. So it correlates with a later
reward only if the action changes that reward. The products find effects whose sign depends on the
context, which would cancel in a plain correlation.
"""

import torch
from torch import Tensor

from hca_rllib.credit.recording import Recording

_ACTION_DIRECTIONS = 32
_LINEAR_TERMS, _NONLINEAR_TERMS = 384, 128  # for all action directions together
_PAIRS = 64
_CLIP = 5.0


class Regressors:
    """Scaled on the rows in `sample`, and computed for a few rows at a time."""

    def __init__(
        self, recording: Recording, sample: Tensor, weights: Tensor, covariates: Tensor
    ) -> None:
        self._recording, self._weights, self._covariates = recording, weights, covariates
        inputs = self._inputs(sample)
        self._mean, self._scale = inputs.mean(0), inputs.std(0).clamp_min(1e-30)
        self._action_axes = whitening(self._scores(sample))[:, -_ACTION_DIRECTIONS:]
        directions = max(self._action_axes.shape[1], 1)
        standard = self._standard(inputs)
        self._linear_axes = whitening(standard)[:, -(_LINEAR_TERMS // directions) :]
        # Products of two inputs, and single ones bent by tanh: in tables, few columns interact.
        pairs = torch.triu_indices(len(self._mean), len(self._mean) + 1)
        self._pairs = pairs[:, torch.randperm(pairs.shape[1])[:_PAIRS]]

        linear = 1 + self._linear_axes.shape[1]
        self._contexts = linear + min(self._pairs.shape[1], _NONLINEAR_TERMS // directions)
        ends = [count * self._action_axes.shape[1] for count in (1, linear, self._contexts)]
        self.whitening, self.blocks = nested_whitening(self(sample)[0], ends)

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The terms that carry the action, before `whitening`, and those that precede it."""
        contexts = self._contexts_of(self._inputs(rows))
        terms = self._terms(contexts, self._scores(rows))
        return terms, torch.cat([contexts, self._covariates[rows]], 1)

    def pattern(
        self, direction: Tensor, features: Tensor, steps: Tensor, actions: Tensor
    ) -> Tensor:
        """[M], the effect along `direction` of any actions, against those of a neutral policy."""
        family = self._recording.family
        scores = family.score(torch.zeros(len(actions), family.size), actions)
        terms = self._terms(self._contexts_of(_with_steps(features, steps)), scores)
        return terms @ (self.whitening @ direction)

    def _contexts_of(self, inputs: Tensor) -> Tensor:
        standard = self._standard(inputs)
        ones = torch.ones(len(inputs), 1)
        bent = torch.cat([(1.5 * standard).tanh(), ones], 1)
        products = bent[:, self._pairs[0]] * bent[:, self._pairs[1]]
        return torch.cat([ones, standard @ self._linear_axes, products], 1)

    def _terms(self, contexts: Tensor, scores: Tensor) -> Tensor:
        directions = scores @ self._action_axes
        return (contexts[:, : self._contexts, None] * directions[:, None]).flatten(1)

    def _scores(self, rows: Tensor) -> Tensor:
        recording = self._recording
        scores = recording.family.score(recording.policy[rows], recording.actions[rows])
        return scores * self._weights[rows, None]

    def _inputs(self, rows: Tensor) -> Tensor:
        return _with_steps(self._recording.features[rows], self._recording.steps[rows])

    def _standard(self, inputs: Tensor) -> Tensor:
        return ((inputs - self._mean) / self._scale).clamp(-_CLIP, _CLIP)


def _with_steps(features: Tensor, steps: Tensor) -> Tensor:
    return torch.cat([features, steps[:, None] == 0, steps[:, None]], 1)


def whitening(columns: Tensor) -> Tensor:
    """The matrix that makes columns uncorrelated with a mean square of 1, the strongest last."""
    return nested_whitening(columns, [columns.shape[1]])[0]


def nested_whitening(columns: Tensor, ends: list[int]) -> tuple[Tensor, list[int]]:
    """A whitening whose first outputs span the first columns, for each count in `ends`.

    Also gives the number of outputs that each of those spans takes.
    """
    gram = columns.double().T @ columns.double() / len(columns)
    basis, blocks = gram[:, :0], []
    for start, end in zip([0, *ends], ends, strict=False):
        new = torch.eye(len(gram)).double()[:, start:end] - basis @ (basis.T @ gram[:, start:end])
        powers, axes = torch.linalg.eigh(new.T @ gram @ new)
        kept = powers > 1e-5 * gram.diagonal()[start:end].mean()
        basis = torch.cat([basis, new @ axes[:, kept] * powers[kept].rsqrt()], 1)
        blocks.append(basis.shape[1])
    return basis.to(columns.dtype), sorted(set(blocks) - {0})
