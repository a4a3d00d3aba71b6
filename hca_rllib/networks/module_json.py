"""A module's structure as JSON, so that an encoder passed as an object opens without a pickle.

The record names classes, and lists plain attributes, children and the shapes of tensors. No
constructor runs when it is read. The weights come from the checkpoint.
"""

from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hca_rllib.errors import UserError
from hca_rllib.lookup import import_named, reference_to

_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))


class _NotPlain(Exception):
    pass


def module_to_json(module: nn.Module) -> dict[str, Any] | str:
    """Only a description in angle brackets where the module holds more than plain data."""
    try:
        return _record(module)
    except _NotPlain:
        return f"<instance of {reference_to(type(module))}>"


def module_from_json(record: dict[str, Any]) -> nn.Module:
    kind = import_named(str(record.get("class")), "encoder")
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise UserError(f"The encoder's {record['class']} is not a torch.nn.Module.")
    module = object.__new__(kind)
    nn.Module.__init__(module)
    vars(module).update({name: _value(value) for name, value in record["attributes"]})
    for name, tensor, is_trained in record["parameters"]:
        module.register_parameter(name, tensor and nn.Parameter(_zeros(*tensor), is_trained))
    for name, tensor in record["buffers"]:
        module.register_buffer(name, tensor and _zeros(*tensor))
    for name, child in record["children"]:
        module.add_module(name, child and module_from_json(child))
    return module


def _record(module: nn.Module) -> dict[str, Any]:
    name = reference_to(type(module))
    hooked = module._forward_hooks or module._forward_pre_hooks
    if "<" in name or hooked or module._non_persistent_buffers_set:
        raise _NotPlain
    return {
        "class": name,
        "attributes": [
            [key, _plain(value)]
            for key, value in vars(module).items()
            if key not in _TORCH_ATTRIBUTES
        ],
        "parameters": [
            [key, _layout(tensor), tensor is not None and tensor.requires_grad]
            for key, tensor in module._parameters.items()
        ],
        "buffers": [[key, _layout(tensor)] for key, tensor in module._buffers.items()],
        "children": [
            [key, None if child is None else _record(child)]
            for key, child in module._modules.items()
        ],
    }


def _layout(tensor: Tensor | None) -> list[Any] | None:
    if tensor is not None and nn.parameter.is_lazy(tensor):
        raise _NotPlain
    return None if tensor is None else [list(tensor.shape), str(tensor.dtype).split(".")[1]]


def _zeros(shape: list[int], dtype: str) -> Tensor:
    return torch.zeros(shape, dtype=getattr(torch, dtype))


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return {"tuple" if isinstance(value, tuple) else "list": list(map(_plain, value))}
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return _plain(value.item())
    name = getattr(value, "__name__", "")
    # torch.tanh and the like compute what their namesakes among the activations do.
    if _activation(name) and any(
        value is getattr(home, name, None) for home in (functional, torch)
    ):
        return {"function": name}
    raise _NotPlain


def _value(plain: Any) -> Any:
    match plain:
        case {"tuple": items}:
            return tuple(map(_value, items))
        case {"list": items}:
            return list(map(_value, items))
        case {"function": name}:
            return _activation(name)
    return plain


def _activation(name: str) -> Any:
    found = getattr(functional, name, None)
    return found if isinstance(found, FunctionType | BuiltinFunctionType) else None
