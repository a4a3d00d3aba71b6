"""The user's own encoder, in place of the built-in ones."""

import copy
import inspect
from typing import Any, Self

import torch
from torch import Tensor, nn

from hca_rllib.errors import UserError
from hca_rllib.lookup import import_named, reference_to
from hca_rllib.networks.module_json import module_from_json, module_to_json
from hca_rllib.networks.spec import AgentSpec
from hca_rllib.settings.networks import NetworkSettings


def encoder_record(encoder: Any) -> Any:
    """The `encoder` setting as JSON, from which the same network is built without its weights."""
    if isinstance(encoder, nn.Module):
        return module_to_json(encoder)
    if not callable(encoder):
        return encoder
    name = reference_to(encoder) if hasattr(encoder, "__qualname__") else "<factory>"
    return f"<{name}>" if "<" in name else name


class CustomEncoder(nn.Module):
    """Gives the user's module batches in the env's own structure, as floats.

    The module stays in eval mode: dropout or batch statistics would make the policy that is
    trained differ from the one that acted.
    """

    def __init__(self, spec: AgentSpec, settings: NetworkSettings) -> None:
        super().__init__()
        self._spaces = spec.spaces
        self.module = _build(settings, spec.spaces.observation_space).eval()
        blank = {key: torch.from_numpy(part) for key, part in spec.spaces.empty(2).items()}
        try:
            with torch.no_grad():
                features = self.module(self._inputs(blank))
        except Exception as error:
            raise UserError(
                f"The encoder failed on a batch from {spec.spaces.observation_space}: "
                f"{type(error).__name__}: {error}"
            ) from error
        if not (isinstance(features, Tensor) and features.ndim == 2 and len(features) == 2):
            came = tuple(features.shape) if isinstance(features, Tensor) else type(features)
            raise UserError(
                f"The encoder must give a tensor [batch, features]. For 2 rows it gave {came}."
            )
        self.size = features.shape[1]

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        leading = obs["vector"].shape[:-1] if "vector" in obs else obs["image0"].shape[:-3]
        flat = {key: obs[key].flatten(0, len(leading) - 1) for key in self._spaces.input_keys}
        return self.module(self._inputs(flat)).unflatten(0, leading)

    def _inputs(self, obs: dict[str, Tensor]) -> Any:
        parts = {}
        for leaf in self._spaces.vectors:
            part = obs["vector"][:, leaf.columns]
            parts[leaf.path] = part if leaf.is_choice else part.reshape(-1, *leaf.space.shape)
        for leaf in self._spaces.images:
            part = leaf.from_image(obs[leaf.key]).float()
            parts[leaf.path] = part / 255 if leaf.space.dtype == "uint8" else part
        return self._spaces.nest_observation(parts)


def _build(settings: NetworkSettings, observation_space: Any) -> nn.Module:
    encoder, arguments = settings.encoder, settings.encoder_config
    if isinstance(encoder, dict):
        return module_from_json(encoder)
    if isinstance(encoder, str):
        encoder = import_named(encoder, "encoder")
    if isinstance(encoder, nn.Module):
        return copy.deepcopy(encoder).cpu()  # training must not change the user's own object
    try:
        first = next(iter(inspect.signature(encoder).parameters.values()), None)
        takes_space = (
            first is not None
            and first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
            and first.name not in arguments
            and (first.name.endswith("space") or first.default is first.empty)
        )
        module = encoder(observation_space, **arguments) if takes_space else encoder(**arguments)
    except Exception as error:
        raise UserError(
            f"Cannot make the encoder: {error}. It is called with the observation space, if it "
            "takes one, and with encoder_config as keywords."
        ) from error
    if not isinstance(module, nn.Module):
        raise UserError(f"The encoder must be a torch.nn.Module, not a {type(module).__name__}.")
    return module
