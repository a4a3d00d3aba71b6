"""Families of action distributions. Each reads a policy as a vector of `size` parameters."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

Clip = float | Tensor  # how far a probability ratio may leave 1, for all steps or for each


class ActionFamily(ABC):
    """`policy` is [..., size] in every method, and `e` is the score of the action taken."""

    size: int

    @abstractmethod
    def log_prob(self, policy: Tensor, actions: Tensor) -> Tensor: ...

    @abstractmethod
    def entropy(self, policy: Tensor) -> Tensor: ...

    @abstractmethod
    def score(self, policy: Tensor, actions: Tensor) -> Tensor:
        """e, the gradient of log π(a) with respect to the parameters."""

    @abstractmethod
    def score_variance(self, policy: Tensor) -> Tensor:
        """E[e²] under the policy, for each parameter."""

    @abstractmethod
    def expected_score(self, policy: Tensor, hindsight: Tensor) -> Tensor:
        """E[e] when actions follow `hindsight`. For discrete actions this is h - π."""

    @abstractmethod
    def clipped_gain(self, old: Tensor, new: Tensor, credit: Tensor, clip: Clip) -> Tensor:
        """PPO's pessimistic objective for a credit vector, which is its gradient at new = old."""

    @abstractmethod
    def noise(self, *shape: int, generator: torch.Generator | None = None) -> Tensor:
        """Randomness for `choose`, so that a whole fragment's can be drawn at once."""

    @abstractmethod
    def choose(self, policy: Tensor, noise: Tensor | None = None) -> Tensor:
        """A sample given `noise`, and the most likely action without."""

    def shifted(self, policy: Tensor, shift: Tensor) -> Tensor:
        """A hindsight distribution that equals the policy where `shift` is zero."""
        return policy + shift


class Categorical(ActionFamily):
    """One choice among `size`. The parameters are logits, and actions have no axis of their own."""

    def __init__(self, size: int) -> None:
        self.size = size

    def log_prob(self, policy: Tensor, actions: Tensor) -> Tensor:
        return policy.log_softmax(-1).gather(-1, actions[..., None])[..., 0]

    def entropy(self, policy: Tensor) -> Tensor:
        log_probs = policy.log_softmax(-1)
        return -(log_probs.exp() * log_probs).sum(-1)

    def score(self, policy: Tensor, actions: Tensor) -> Tensor:
        return torch.zeros_like(policy).scatter_(-1, actions[..., None], 1) - policy.softmax(-1)

    def score_variance(self, policy: Tensor) -> Tensor:
        probs = policy.softmax(-1)
        return probs * (1 - probs)

    def expected_score(self, policy: Tensor, hindsight: Tensor) -> Tensor:
        return hindsight.softmax(-1) - policy.softmax(-1)

    def clipped_gain(self, old: Tensor, new: Tensor, credit: Tensor, clip: Clip) -> Tensor:
        # The bound keeps the ratio finite for actions that the old policy all but ruled out.
        ratios = (new.log_softmax(-1) - old.log_softmax(-1)).clamp(max=20).exp()
        return pessimistic(ratios, credit, clip).sum(-1)

    def noise(self, *shape: int, generator: torch.Generator | None = None) -> Tensor:
        waits = torch.empty(*shape, self.size).exponential_(generator=generator)
        return -waits.clamp_min(1e-30).log()

    def choose(self, policy: Tensor, noise: Tensor | None = None) -> Tensor:
        return (policy if noise is None else policy + noise).argmax(-1)


class MultiCategorical(Categorical):
    """Independent choices. The parameters are their logits side by side; actions are [..., k]."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__(sum(sizes))
        self.sizes = list(sizes)

    def _parts(self, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
        return zip(*(tensor.split(self.sizes, -1) for tensor in tensors), strict=True)

    def _chosen(self, policy: Tensor, actions: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(policy.split(self.sizes, -1), actions.unbind(-1), strict=True)

    def log_prob(self, policy: Tensor, actions: Tensor) -> Tensor:
        each = super().log_prob
        return torch.stack([each(*part) for part in self._chosen(policy, actions)]).sum(0)

    def entropy(self, policy: Tensor) -> Tensor:
        each = super().entropy
        return torch.stack([each(*part) for part in self._parts(policy)]).sum(0)

    def score(self, policy: Tensor, actions: Tensor) -> Tensor:
        each = super().score
        return torch.cat([each(*part) for part in self._chosen(policy, actions)], -1)

    def score_variance(self, policy: Tensor) -> Tensor:
        each = super().score_variance
        return torch.cat([each(*part) for part in self._parts(policy)], -1)

    def expected_score(self, policy: Tensor, hindsight: Tensor) -> Tensor:
        each = super().expected_score
        return torch.cat([each(*part) for part in self._parts(policy, hindsight)], -1)

    def clipped_gain(self, old: Tensor, new: Tensor, credit: Tensor, clip: Clip) -> Tensor:
        each = super().clipped_gain
        return torch.stack([each(a, b, c, clip) for a, b, c in self._parts(old, new, credit)]).sum(
            0
        )

    def choose(self, policy: Tensor, noise: Tensor | None = None) -> Tensor:
        logits = policy if noise is None else policy + noise
        return torch.stack([part.argmax(-1) for part in logits.split(self.sizes, -1)], -1)


class Gaussian(ActionFamily):
    """Independent normals. The parameters are the means, then the log standard deviations."""

    def __init__(self, dimensions: int) -> None:
        self.dimensions = dimensions
        self.size = 2 * dimensions

    def _standard(self, policy: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = policy.chunk(2, -1)
        return (actions - mean) * (-log_std).exp(), log_std

    def log_prob(self, policy: Tensor, actions: Tensor) -> Tensor:
        standard, log_std = self._standard(policy, actions)
        return -(standard.square() / 2 + log_std + math.log(math.tau) / 2).sum(-1)

    def entropy(self, policy: Tensor) -> Tensor:
        return (policy.chunk(2, -1)[1] + math.log(math.tau * math.e) / 2).sum(-1)

    def score(self, policy: Tensor, actions: Tensor) -> Tensor:
        standard, log_std = self._standard(policy, actions)
        return torch.cat([standard * (-log_std).exp(), standard.square() - 1], -1)

    def score_variance(self, policy: Tensor) -> Tensor:
        log_std = policy.chunk(2, -1)[1]
        return torch.cat([(-2 * log_std).exp(), torch.full_like(log_std, 2)], -1)

    def expected_score(self, policy: Tensor, hindsight: Tensor) -> Tensor:
        mean, log_std = hindsight.chunk(2, -1)
        spread = (2 * (log_std - policy.chunk(2, -1)[1])).exp()
        return self.score(policy, mean) + torch.cat([torch.zeros_like(spread), spread], -1)

    def clipped_gain(self, old: Tensor, new: Tensor, credit: Tensor, clip: Clip) -> Tensor:
        # To first order, a parameter's move changes probabilities by move * sqrt(E[e²]).
        unit = self.score_variance(old).sqrt()
        return pessimistic(1 + (new - old) * unit, credit / unit, clip).sum(-1)

    def noise(self, *shape: int, generator: torch.Generator | None = None) -> Tensor:
        return torch.randn(*shape, self.dimensions, generator=generator)

    def choose(self, policy: Tensor, noise: Tensor | None = None) -> Tensor:
        mean, log_std = policy.chunk(2, -1)
        return mean if noise is None else mean + log_std.exp() * noise

    def shifted(self, policy: Tensor, shift: Tensor) -> Tensor:
        mean, log_std = policy.chunk(2, -1)
        move, stretch = shift.chunk(2, -1)
        return torch.cat([mean + log_std.exp() * move, log_std + 2 * (stretch / 2).tanh()], -1)


class Mixed(ActionFamily):
    """Choices and normals, all independent. Parameters and actions list the choices first.

    Actions are floats [..., k + d], in which each choice is a whole number.
    """

    def __init__(self, sizes: Sequence[int], dimensions: int) -> None:
        self.choices, self.normals = MultiCategorical(sizes), Gaussian(dimensions)
        self.size = self.choices.size + self.normals.size

    def _parts(self, *tensors: Tensor) -> Iterator[tuple[Any, ...]]:
        """Each family, with its columns of every tensor."""
        halves = (tensor.tensor_split([self.choices.size], -1) for tensor in tensors)
        return zip((self.choices, self.normals), *halves, strict=True)

    def _chosen(self, policy: Tensor, actions: Tensor) -> Iterator[tuple[Any, ...]]:
        choices, numbers = actions.tensor_split([len(self.choices.sizes)], -1)
        for part, taken in zip(self._parts(policy), (choices.long(), numbers), strict=True):
            yield *part, taken

    def log_prob(self, policy: Tensor, actions: Tensor) -> Tensor:
        return torch.add(*(each.log_prob(*part) for each, *part in self._chosen(policy, actions)))

    def entropy(self, policy: Tensor) -> Tensor:
        return torch.add(*(each.entropy(part) for each, part in self._parts(policy)))

    def score(self, policy: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([each.score(*part) for each, *part in self._chosen(policy, actions)], -1)

    def score_variance(self, policy: Tensor) -> Tensor:
        return torch.cat([each.score_variance(part) for each, part in self._parts(policy)], -1)

    def expected_score(self, policy: Tensor, hindsight: Tensor) -> Tensor:
        parts = self._parts(policy, hindsight)
        return torch.cat([each.expected_score(*part) for each, *part in parts], -1)

    def clipped_gain(self, old: Tensor, new: Tensor, credit: Tensor, clip: Clip) -> Tensor:
        parts = self._parts(old, new, credit)
        return torch.add(*(each.clipped_gain(*part, clip) for each, *part in parts))

    def noise(self, *shape: int, generator: torch.Generator | None = None) -> Tensor:
        families = self.choices, self.normals
        return torch.cat([each.noise(*shape, generator=generator) for each in families], -1)

    def choose(self, policy: Tensor, noise: Tensor | None = None) -> Tensor:
        parts = self._parts(policy) if noise is None else self._parts(policy, noise)
        return torch.cat([each.choose(*part).to(policy.dtype) for each, *part in parts], -1)

    def shifted(self, policy: Tensor, shift: Tensor) -> Tensor:
        return torch.cat([each.shifted(*part) for each, *part in self._parts(policy, shift)], -1)


def pessimistic(ratios: Tensor, credit: Tensor, clip: Clip) -> Tensor:
    """min(ρ g, clip(ρ) g): no gain from moving a probability further than `clip`."""
    clipped = ratios.clamp(1 - clip, 1 + clip)  # type: ignore[arg-type]
    return torch.minimum(ratios * credit, clipped * credit)
