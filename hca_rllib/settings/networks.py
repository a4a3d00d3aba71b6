"""The settings of the policy's and the critic's networks."""

from dataclasses import dataclass, field
from typing import Any

from hca_rllib.settings.checks import is_count, require


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    fcnet_hiddens: tuple[int, ...] = (64, 64)
    recurrent: bool = False
    normalize_observations: bool = True
    mixed_precision: bool = True
    encoder: Any = None  # `module:Class`, a class, a module, or what `encoder_record` gave
    encoder_config: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(
            self,
            "fcnet_hiddens",
            lambda x: isinstance(x, list | tuple) and all(map(is_count, x)),
            "a list of layer widths",
        )
        require(
            self,
            "encoder",
            lambda x: x is None or isinstance(x, str | dict) or callable(x),
            "module:Class or a torch.nn.Module",
        )
        if self.encoder is None:
            require(self, "encoder_config", lambda x: not x, "empty without an encoder")
