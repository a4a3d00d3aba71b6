"""What an env's spaces decide about the networks. Imports no torch, so env workers start fast."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from hca_rllib.networks.actions import ActionFamily
    from hca_rllib.settings.networks import NetworkSettings

# Probability zero in float32, yet finite, so that entropies and ratios stay numbers.
MASKED_LOGIT = -1e4
# A Gaussian's standard deviation stays from 0.02 to 1, in half ranges, and starts at 0.6 or less.
LOWEST_LOG_STD = -4.0
SPREAD_OFFSET = -2.0
CLIP = 5.0  # on standard scores
_SMALLEST_FRAME_SIDE = 36

ActionKind = Literal["discrete", "multi_discrete", "box", "mixed"]


def has_channels_first(shape: Sequence[int]) -> bool:
    return shape[0] != shape[1] and shape[0] < shape[2]


def is_large_image(shape: Sequence[int]) -> bool:
    return min(shape[1:] if has_channels_first(shape) else shape[:2]) >= _SMALLEST_FRAME_SIDE


@dataclass(frozen=True)
class AgentSpec:
    """`action_sizes` lists each choice's options, then the count of continuous actions if any."""

    vector_size: int
    action_kind: ActionKind
    action_sizes: tuple[int, ...]
    image_shapes: tuple[tuple[int, ...], ...] = ()
    float_images: tuple[int, ...] = ()  # the images whose pixels are not bytes
    # The `Spaces` behind these sizes, from which a user's encoder gets the env's own structure.
    spaces: Any = field(default=None, compare=False, repr=False)

    @property
    def continuous_size(self) -> int:
        return self.action_sizes[-1] if self.action_kind in ("box", "mixed") else 0

    @property
    def choice_sizes(self) -> tuple[int, ...]:
        return self.action_sizes[:-1] if self.continuous_size else self.action_sizes

    @property
    def has_large_images(self) -> bool:
        return any(map(is_large_image, self.image_shapes))

    def plain_weights(self, settings: NetworkSettings) -> int | None:
        """About how many weights the policy has, or None if it is more than dense layers."""
        if self.image_shapes or settings.recurrent or settings.encoder is not None:
            return None
        widths = [self.vector_size, *settings.fcnet_hiddens, sum(self.action_sizes)]
        return sum(a * b for a, b in pairwise(widths))

    def action_family(self) -> ActionFamily:
        from hca_rllib.networks.actions import Categorical, Gaussian, Mixed, MultiCategorical

        if self.action_kind == "mixed":
            return Mixed(self.choice_sizes, self.continuous_size)
        if self.action_kind == "multi_discrete":
            return MultiCategorical(self.action_sizes)
        return (Gaussian if self.action_kind == "box" else Categorical)(self.action_sizes[0])
