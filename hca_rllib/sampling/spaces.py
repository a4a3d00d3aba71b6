"""Translates between an env's spaces and the arrays that the networks use."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hca_rllib.errors import UserError
from hca_rllib.networks.spec import AgentSpec, has_channels_first
from hca_rllib.sampling.action_coding import ActionCoding
from hca_rllib.sampling.nesting import NUMERIC_SPACES, Path, choice_sizes, nest, path_name, walk

MASK_KEY = "action_mask"
LARGEST_VECTOR = 100_000
LARGEST_IMAGE = 30_000_000

# Keys: "vector" (float32), "image0", "image1", ... (bytes or float32) and "mask" (bool).
Packed = dict[str, np.ndarray]


class BadOutput(UserError):
    """Something that an env gave and should not have, and a sentence on what was due."""

    def __init__(self, what: str, due: str = "", row: int = 0) -> None:
        self.what, self.due, self.row = what, due and f" {due}", row
        super().__init__(f"The env gave {what}.{self.due}")


class Leaf:
    """One numeric part of an observation. It goes to `columns` of the vector, or is an image."""

    def __init__(self, path: Path, space: Any, adapt: bool) -> None:
        self.path, self.space, self.name = path, space, path_name("observation", path)
        self.is_choice = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        self.key, self.columns = "vector", slice(0)
        shape = space.shape
        if self.is_choice:
            self.sizes, self.start = choice_sizes(space), np.ravel(space.start).astype(np.int64)
            self.offsets = self.sizes.cumsum() - self.sizes
        self.size = int(self.sizes.sum()) if self.is_choice else math.prod(shape)
        is_stack = adapt and len(shape) == 4 and sorted(shape[1:])[1] >= 3
        self.is_image = not self.is_choice and (
            is_stack
            or (len(shape) == 3 and sorted(shape)[1] >= 3)
            or (len(shape) == 2 and space.dtype == np.uint8 and min(shape) >= 8)
        )
        self.image_shape, self.axes = (*shape, 1)[:3], tuple(range(len(shape)))
        is_one_choice = isinstance(space, spaces.Discrete)
        self._options = range(space.start, space.start + space.n) if is_one_choice else range(0)
        if is_stack:
            self._merge_stack_into_channels()

    def _merge_stack_into_channels(self) -> None:
        shape = self.space.shape
        channel, *sides = (1, 2, 3) if has_channels_first(shape[1:]) else (3, 1, 2)
        depth, size = shape[0] * shape[channel], [shape[side] for side in sides]
        self.image_shape, self.axes = (depth, *size), (0, channel, *sides)
        if not has_channels_first(self.image_shape):
            self.image_shape, self.axes = (*size, depth), (*sides, 0, channel)

    def to_image(self, values: Any) -> Any:
        """[N, *image_shape] from a batch in the env's layout, as an array or a tensor."""
        return _permuted(values, self.axes).reshape(-1, *self.image_shape)

    def from_image(self, images: Any) -> Any:
        values = images.reshape(-1, *(self.space.shape[axis] for axis in self.axes))
        return _permuted(values, [self.axes.index(axis) for axis in range(len(self.axes))])

    def read(self, obs: Any) -> np.ndarray:
        """This part of an observation, or of a batch of them."""
        try:
            values = obs
            for key in self.path:
                values = values[key]
        except (KeyError, IndexError, TypeError) as error:
            raise BadOutput(reprlib.repr(obs), f"It has no {self.name}.") from error
        array = as_array(values)
        if array.dtype.kind not in "biuf":
            raise BadOutput(
                f"{reprlib.repr(values)} as its {self.name}",
                f"Numbers of shape {self.space.shape} were due.",
            )
        return array

    def write(self, target: np.ndarray, obs: Any, is_batch: bool) -> None:
        """Fills `target` [N, ...], which has one row unless `obs` is a batch."""
        values, count = self.read(obs), len(target)
        if (
            self._options
            and not (is_batch or values.shape)
            and (choice := values.item()) in self._options
        ):
            target[0, self.columns] = 0  # the usual case, several times quicker than below
            target[0, self.columns.start + int(choice) - self._options.start] = 1
            return
        due = (count, *self.space.shape) if is_batch else self.space.shape
        if values.shape != due and values.squeeze().shape != tuple(n for n in due if n != 1):
            raise BadOutput(
                f"an {self.name} of shape {values.shape}",
                f"That does not fit the observation space, whose shape is {due}.",
            )
        if self.is_image:
            if target.itemsize == 1 and values.dtype != target.dtype:
                self._require_whole(values, target.dtype)
            target[:] = self.to_image(values.reshape(count, *self.space.shape))
        elif self.is_choice:
            if values.dtype.kind == "f":
                self._require_whole(values, np.dtype(np.int64))
            choices = values.reshape(count, -1).astype(np.int64) - self.start
            if ((choices < 0) | (choices >= self.sizes)).any():
                raise BadOutput(f"an {self.name} outside its space {self.space}")
            one_hot = target[:, self.columns]
            one_hot.fill(0)
            one_hot[np.arange(count)[:, None], choices + self.offsets] = 1
        else:
            target[:, self.columns] = values.reshape(count, -1)

    def _require_whole(self, values: np.ndarray, dtype: np.dtype[Any]) -> None:
        with np.errstate(invalid="ignore"):
            changed = values.astype(dtype) != values
        if changed.any():
            raise BadOutput(
                f"{values[changed].flat[0]:.4g} in its {self.name}",
                f"The space says {dtype}: declare the dtype that the env really gives.",
            )

    def unpack(self, packed: Packed) -> np.ndarray:
        if self.is_image:
            return self.from_image(packed[self.key]).astype(self.space.dtype)
        values = packed[self.key][:, self.columns]
        if self.is_choice:
            parts = np.split(values, self.offsets[1:], 1)
            values = np.stack([part.argmax(1) for part in parts], 1) + self.start
        return values.astype(self.space.dtype).reshape(-1, *self.space.shape)


class Spaces:
    """`separate_mask` says that an action mask comes beside the observation, not inside it."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        separate_mask: bool = False,
        adapt: bool = True,
    ) -> None:
        self.observation_space, self.adapt = observation_space, adapt
        self.action_space: Any = action_space
        self.actions = ActionCoding(action_space, adapt)
        self.leaves, self.left_out = _numeric_leaves(observation_space, adapt)
        self.mask = next((leaf for leaf in self.leaves if leaf.path == (MASK_KEY,)), None)
        self.mask_size = sum(self.actions.choice_sizes)
        self.separate_mask = separate_mask and not self.mask and self.mask_size > 0
        inputs = [leaf for leaf in self.leaves if leaf is not self.mask] or self.leaves
        self.images = [leaf for leaf in inputs if leaf.is_image]
        self.vectors = [leaf for leaf in inputs if not leaf.is_image]
        vector_size = 0
        for leaf in self.vectors:
            leaf.columns = slice(vector_size, vector_size := vector_size + leaf.size)
        for index, leaf in enumerate(self.images):
            leaf.key = f"image{index}"
        self._inputs = inputs
        self.input_keys = list(dict.fromkeys(leaf.key for leaf in inputs))
        self.spec = AgentSpec(
            vector_size,
            self.actions.kind,
            self.actions.sizes,
            tuple(leaf.image_shape for leaf in self.images),
            tuple(i for i, leaf in enumerate(self.images) if leaf.space.dtype.itemsize > 1),
            self,
        )
        self._check_sizes()

    def _check_sizes(self) -> None:
        pixels = sum(leaf.size for leaf in self.images)
        if self.spec.vector_size > LARGEST_VECTOR or pixels > LARGEST_IMAGE:
            raise UserError(
                f"The env's observation has {self.spec.vector_size:,} numbers and {pixels:,} pixel "
                f"values. The limits are {LARGEST_VECTOR:,} and {LARGEST_IMAGE:,}."
            )
        if self.mask and math.prod(self.mask.space.shape) != self.mask_size:
            raise UserError(
                f"{MASK_KEY} needs discrete actions and one entry for each choice "
                f"({self.mask_size}), but its space is {self.mask.space}."
            )

    @property
    def is_adapted(self) -> bool:
        """Whether `adapt` changed how anything is coded."""
        stacks = any(len(leaf.axes) == 4 for leaf in self.images)
        return self.adapt and (stacks or any(part.has_wide for part in self.actions.numbers))

    @property
    def notes(self) -> list[str]:
        """What a user should be told about how the env is read."""
        notes = [f"The {name} is text, and is left out." for name in self.left_out]
        if self.separate_mask:
            notes.append(
                "The env gives an action mask beside its observation. Training honours it, and "
                "the loaded policy's `act` needs it too, as info= or action_mask=."
            )
        return notes

    def empty(self, count: int) -> Packed:
        """Zeros for `count` observations, with every action allowed."""
        packed = {}
        if self.vectors:
            packed["vector"] = np.zeros((count, self.spec.vector_size), np.float32)
        for leaf in self.images:
            dtype = leaf.space.dtype if leaf.space.dtype.itemsize == 1 else np.float32
            packed[leaf.key] = np.zeros((count, *leaf.image_shape), dtype)
        if self.mask or self.separate_mask:
            packed["mask"] = np.ones((count, self.mask_size), bool)
        return packed

    def write(self, packed: Packed, obs: Any, row: int | None = None) -> None:
        """Writes one observation at `row`, or else a vector env's batch into all rows."""
        rows = slice(None) if row is None else slice(row, row + 1)
        for leaf in self._inputs:
            leaf.write(packed[leaf.key][rows], obs, row is None)
        if self.mask:
            self.write_mask(packed["mask"][rows], self.mask.read(obs))

    def write_mask(self, target: np.ndarray, mask: Any) -> None:
        """`mask` has an entry for each option, flat or nested as the actions are."""
        if isinstance(mask, Mapping) and isinstance(self.action_space, spaces.Dict):
            mask = [mask.get(key) for key in self.action_space]
        flat = _flat_mask(mask)
        if flat.size != target.size or flat.dtype.kind not in "biuf":
            raise BadOutput(
                f"the action mask {reprlib.repr(mask)}",
                f"A flag for each of {self.mask_size} options was due.",
            )
        target[:] = flat.reshape(target.shape) != 0

    def pack(self, obs: Any) -> Packed:
        """A vector env's batched observation as the networks' inputs."""
        packed = self.empty(len(self.leaves[0].read(obs)))
        self.write(packed, obs)
        return packed

    def pack_each(self, observations: Sequence[Any]) -> Packed:
        """The same for a list of single observations."""
        packed = self.empty(len(observations))
        for row, obs in enumerate(observations):
            self.write(packed, obs, row)
        return packed

    def unpack(self, packed: Packed) -> Any:
        """The inverse of `pack`, to float32's precision and without any text."""
        leaves = {leaf.path: leaf.unpack(packed) for leaf in self._inputs}
        if mask := self.mask:
            leaves[mask.path] = (
                packed["mask"].astype(mask.space.dtype).reshape(-1, *mask.space.shape)
            )
        return self.nest_observation(leaves)

    def nest_observation(self, leaves: Mapping[Path, Any]) -> Any:
        return nest(self.observation_space, leaves)

    def check(self, packed: Packed, needs_action: np.ndarray | bool = True) -> None:
        """Refuses NaN and infinity, and a mask that leaves some choice without an option."""
        for key, part in packed.items():
            if part.dtype.kind == "f" and not np.isfinite(part).all():
                row, column = np.argwhere(~np.isfinite(part.reshape(len(part), -1)))[0]
                leaves = (leaf for leaf in self._inputs if leaf.key == key)
                leaf = next(leaf for leaf in leaves if leaf.is_image or column < leaf.columns.stop)
                raise BadOutput(f"a NaN or infinite {leaf.name}", row=int(row))
        if "mask" in packed:
            starts = np.cumsum((0, *self.actions.choice_sizes[:-1]))
            blocked = ~np.logical_or.reduceat(packed["mask"], starts, axis=1).all(1) & needs_action
            if blocked.any():
                raise BadOutput("an action_mask that allows no action", row=int(blocked.argmax()))

    def unpack_actions(self, actions: np.ndarray) -> Any:
        """The policy's batched samples as a vector env's actions."""
        return self.actions.batch(actions)


def as_array(values: Any) -> np.ndarray:
    """Also takes tensors. What is ragged or not numeric gets a dtype that is not a number's."""
    try:
        return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except ValueError:
        return np.array(None)


def _flat_mask(mask: Any) -> np.ndarray:
    array = as_array(mask)
    if array.dtype != object or not np.iterable(mask):
        return array.ravel()
    return np.concatenate([_flat_mask(part) for part in mask if part is not None] or [np.empty(0)])


def _permuted(batch: Any, axes: Sequence[int]) -> Any:
    order = (0, *(axis + 1 for axis in axes))
    return batch.transpose(order) if isinstance(batch, np.ndarray) else batch.permute(order)


def _numeric_leaves(space: Space[Any], adapt: bool) -> tuple[list[Leaf], list[str]]:
    """Also names the text parts, which are left out as long as something else remains."""
    parts = list(walk(space))
    leaves = [Leaf(path, part, adapt) for path, part in parts if isinstance(part, NUMERIC_SPACES)]
    others = [(path, part) for path, part in parts if not isinstance(part, NUMERIC_SPACES)]
    for path, part in others:
        if not (leaves and np.dtype(getattr(part, "dtype", None)).kind == "U"):
            raise UserError(
                f"The {path_name('observation', path)} is a {type(part).__name__}, which is not "
                "supported. Use Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict, or "
                "remove it with a wrapper through the `wrappers` setting."
            )
    if not (leaves := [leaf for leaf in leaves if leaf.size]):
        raise UserError(f"The observation space {space} holds no numbers.")
    return leaves, [path_name("observation", path) for path, _ in others]
