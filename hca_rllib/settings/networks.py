"""The settings of the policy's and the critic's networks."""

from dataclasses import dataclass

from hca_rllib.settings.checks import is_count, require


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    fcnet_hiddens: tuple[int, ...] = (64, 64)
    recurrent: bool = False
    normalize_observations: bool = True
    mixed_precision: bool = True

    def __post_init__(self) -> None:
        require(
            self,
            "fcnet_hiddens",
            lambda x: isinstance(x, list | tuple) and all(map(is_count, x)),
            "a list of layer widths",
        )
