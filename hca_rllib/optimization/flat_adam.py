"""Adam over one flat buffer, which makes clipping, averaging and stepping one kernel each."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from hca_rllib.optimization.all_reduce import learner_count, sum_over_learners


class FlatAdam(nn.Module):
    """Its moments are buffers, so they move and save. It `averages` gradients over all learners."""

    mean: Tensor
    square: Tensor
    steps: Tensor

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        lr: float,
        weight_decay: float = 0.0,
        averages: bool = True,
    ) -> None:
        super().__init__()
        self.lr, self._weight_decay, self._averages = lr, weight_decay, averages
        self._trained = [parameter for parameter in parameters if parameter.requires_grad]
        size = sum(parameter.numel() for parameter in self._trained)
        self.register_buffer("mean", self._trained[0].new_zeros(size))
        self.register_buffer("square", self._trained[0].new_zeros(size))
        self.register_buffer("steps", self._trained[0].new_zeros((), dtype=torch.float32))
        self._share_storage()

    def _share_storage(self) -> None:
        """Makes each parameter a view of the buffer. Moving a module undoes that."""
        self._flat = nn.utils.parameters_to_vector(self._trained).detach()
        nn.utils.vector_to_parameters(self._flat, self._trained)

    def minimize(self, loss: Tensor, max_norm: float | None = None) -> None:
        self.step(self.gradient(loss), max_norm)

    def gradient(self, loss: Tensor) -> Tensor:
        parts = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts])

    def mask_of(self, parameters: Iterable[nn.Parameter]) -> Tensor:
        """Which entries of the buffer belong to `parameters`."""
        chosen = set(parameters)
        flags = [torch.full((each.numel(),), each in chosen) for each in self._trained]
        return torch.cat(flags).to(self.mean.device)

    def step(
        self, gradient: Tensor, max_norm: float | None = None, damping: Tensor | None = None
    ) -> None:
        """`damping` is the share of its move that each entry goes without."""
        if self._flat.data_ptr() != self._trained[0].data_ptr():
            self._share_storage()
        if self._averages and learner_count() > 1:
            sum_over_learners(gradient).div_(learner_count())
        if max_norm is not None:
            gradient.mul_((max_norm / gradient.norm()).clamp_(max=1))
        before = None if damping is None else self._flat.clone()
        adam(
            [self._flat],
            [gradient],
            [self.mean],
            [self.square],
            [],
            [self.steps],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr,
            weight_decay=self._weight_decay,
            decoupled_weight_decay=True,
            eps=1e-5,
            maximize=False,
        )
        if before is not None and damping is not None:
            self._flat.lerp_(before, damping)
