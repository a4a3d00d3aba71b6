"""Which steps a hindsight classifier should study."""

import math

from torch import Tensor

UNUSUAL = 3.0  # standard deviations
_RAREST_REPLAY = 1 / 64


def replay_odds(deviation: Tensor, unusual: float) -> Tensor:
    """Favours unusual steps. From 1 up, a step is always replayed.

    `deviation` is a step's largest standard score. A few decisions would otherwise be lost among
    the many steps in which nothing happens.
    """
    ratio = deviation / max(unusual, 1e-6)
    # Steep odds above 1 would let the rarest steps crowd the decisions out of the replay.
    odds = (ratio.square() * ratio.clamp_max(1) ** 4).clamp_max(1 / _RAREST_REPLAY)
    # Where one step in five has some rare feature, as in most images, that is nothing unusual.
    common = odds.flatten().kthvalue(math.ceil(0.8 * odds.numel())).values
    return (odds / (8 * common).clamp_min(1)).clamp_min(_RAREST_REPLAY)
