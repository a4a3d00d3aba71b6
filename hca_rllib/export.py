"""A policy as one ONNX graph, from the env's own observations to the env's own actions."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from hca_rllib.errors import UserError
from hca_rllib.experiments.files import write_atomically
from hca_rllib.extras import require_extra
from hca_rllib.policy import Policy, describe_distribution, in_env_units
from hca_rllib.sampling.action_coding import Choices, Numbers
from hca_rllib.sampling.space_json import spaces_to_json
from hca_rllib.sampling.spaces import MASK_KEY, Leaf

OPSET = 18


def export_onnx(policy: Policy, path: str | Path) -> dict[str, list[str]]:
    """Writes the graph, and describes its `inputs` and `outputs`. The first axis is the batch."""
    require_extra("export", "onnx", "onnxscript")
    graph = _Graph(policy).eval()
    examples = graph.example_inputs()
    with torch.no_grad():
        outputs = graph(*examples.values())
    batch = torch.export.Dim("batch")
    with _quiet():
        program = torch.onnx.export(
            graph,
            tuple(examples.values()),
            input_names=list(examples),
            output_names=list(outputs),
            dynamic_shapes=(tuple({0: batch} for _ in examples),),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    program.model.metadata_props.update(
        env_steps=str(policy.env_steps), spaces=json.dumps(spaces_to_json(policy.spaces))
    )
    write_atomically(Path(path), program.model_proto.SerializeToString())
    return {"inputs": _signature(examples), "outputs": _signature(outputs)}


class _Graph(nn.Module):
    """`Spaces.pack`, `Agent.act` and `Spaces.unpack_actions` in operations that ONNX has."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.agent, self.spaces = policy.agent, policy.spaces

    def example_inputs(self) -> dict[str, Tensor]:
        # Two rows, because the exporter would take an axis of one for a constant.
        inputs = {
            _port("observation", leaf.path): torch.from_numpy(
                np.zeros((2, *leaf.space.shape), leaf.space.dtype)
            )
            for leaf in self.spaces.leaves
        }
        if self.spaces.separate_mask:
            inputs[MASK_KEY] = torch.ones(2, self.spaces.mask_size, dtype=torch.bool)
        return inputs | ({"state": self.agent.initial_state(2)} if self.agent.recurrent else {})

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        spaces = self.spaces
        # Without memory the agent hands back its state unread, so any tensor will do.
        parameters, state = self.agent.act(self._pack(inputs), inputs[-1])
        samples = self.agent.actions.choose(parameters).reshape(parameters.shape[0], -1)
        outputs = {
            _port("action", part.path): _action(part, samples[:, part.columns])
            for part in spaces.actions.parts
        }
        outputs |= describe_distribution(parameters, spaces)
        return outputs | ({"next_state": state} if self.agent.recurrent else {})

    def _pack(self, inputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
        spaces = self.spaces
        parts = dict(zip((leaf.path for leaf in spaces.leaves), inputs, strict=False))
        packed = {leaf.key: leaf.to_image(parts[leaf.path].float()) for leaf in spaces.images}
        if spaces.vectors:
            flat = [_flatten(leaf, parts[leaf.path]) for leaf in spaces.vectors]
            packed["vector"] = torch.cat(flat, 1)
        if spaces.mask:
            packed["mask"] = parts[spaces.mask.path].bool().reshape(-1, spaces.mask_size)
        elif spaces.separate_mask:
            packed["mask"] = inputs[len(spaces.leaves)]
        return packed


def _port(root: str, path: tuple[object, ...]) -> str:
    return ".".join(map(str, (root, *path)))


def _flatten(leaf: Leaf, values: Tensor) -> Tensor:
    values = values.reshape(values.shape[0], -1)
    if not leaf.is_choice:
        return values.float()
    # Each column of the one-hot vector asks whether one input has one value.
    asked = np.repeat(np.arange(len(leaf.sizes)), leaf.sizes)
    wanted = np.arange(leaf.size) - leaf.offsets[asked] + leaf.start[asked]
    return (values.long()[:, torch.tensor(asked)] == torch.tensor(wanted)).float()


def _action(part: Choices | Numbers, samples: Tensor) -> Tensor:
    """Choices are int64, and a Box part has its space's own type."""
    if isinstance(part, Choices):
        action = samples.long() + torch.tensor(part.start)
    else:
        action = in_env_units(part, samples)[0]
        action = action.round() if part.rounds else action
        action = action.clamp(torch.tensor(part.low), torch.tensor(part.high))
        action = action.to(torch.from_numpy(part.space.low.copy()).dtype)
    return action.reshape(-1, *part.space.shape)


def _signature(tensors: dict[str, Tensor]) -> list[str]:
    return [
        f"{name}: {tensor.numpy().dtype}[{', '.join(map(str, ('batch', *tensor.shape[1:])))}]"
        for name, tensor in tensors.items()
    ]


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own internals, and prints whole graphs when it fails."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0].rstrip(".")
        raise UserError(
            f"torch cannot export this policy: {cause}. An encoder must use tensor operations "
            "alone, with no branch on their values or on the size of the batch."
        ) from error
    finally:
        logging.disable(level)
