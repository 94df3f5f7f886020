"""The tensors of a captured graph, with their memory and layout. Tensors and storages compare by identity."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from fusechain._core import dtype_names
from fusechain._torch.symbolic import SYMBOLIC, Size, form, hint

DTYPES = {getattr(torch, theirs): ours for ours, theirs in dtype_names.items()}


@dataclass(eq=False)
class Storage:
    """The memory behind a tensor and its views."""

    is_shared: bool = False
    """Whether code that the trace cannot see may hold it, perhaps under another name."""
    is_written: bool = False
    """Whether anything changes it after its creation."""
    dtypes: set[Any] = field(default_factory=set)
    """Those of its tensors."""
    overlaps_an_argument: bool = False
    """Whether it is an argument's, and in this call another argument reaches the same bytes."""
    _merged_into: "Storage | None" = field(default=None, repr=False)

    @property
    def memory(self) -> "Storage":
        """The one that stands for all the storages which may hold the same bytes as this."""
        root = self
        while root._merged_into is not None:
            root = root._merged_into
        return root

    def merge(self, others: Sequence["Storage"]) -> None:
        """Notes that from now on there is no telling these apart."""
        root = self.memory
        for other in (self, *others):
            other.is_shared = True
            if other.memory is not root:
                other.memory._merged_into = root


@dataclass(frozen=True, eq=False)
class Tensor:
    dtype: Any
    device: Any
    shape: tuple[Size, ...]
    """An extent that is symbolic is at least 2."""
    strides: tuple[Size, ...]
    offset: Size
    storage: Storage
    identity: int
    """The same for each description of one tensor, whose shape may be changed in place."""
    literal: Any = None
    """Its first value, as a CPU tensor, if the source code spells that out."""

    @property
    def elements(self) -> Size:
        return math.prod(self.shape)

    @property
    def varies(self) -> bool:
        """Whether its place in memory depends on the extents."""
        return any(isinstance(size, SYMBOLIC) for size in (*self.shape, *self.strides, self.offset))

    @property
    def is_constant(self) -> bool:
        return self.literal is not None and not self.storage.is_written

    @functools.cached_property
    def memory_order(self) -> list[int]:
        """The dimensions, slowest first."""
        return sorted(range(len(self.shape)), key=lambda dim: -self.strides[dim])

    @functools.cached_property
    def is_dense(self) -> bool:
        """Whether it covers the start of its storage, without gaps or overlap."""
        return self.is_compact and bool(self.offset == 0 or self.elements == 0)

    @property
    def dense_strides(self) -> tuple[Size, ...]:
        """Those of a new tensor that holds its values."""
        return self.strides if self.is_dense else row_major_strides(self.shape)

    @functools.cached_property
    def is_compact(self) -> bool:
        """Whether it has neither gaps nor overlap."""
        covered = 1
        for dim in reversed(self.memory_order):
            if self.shape[dim] > 1 and self.strides[dim] != covered:
                return bool(self.elements == 0)
            covered *= self.shape[dim]
        return True

    @property
    def may_overlap_itself(self) -> bool:
        reach = 0
        for dim in reversed(self.memory_order):
            if self.shape[dim] > 1 and self.strides[dim] <= reach:
                return True
            reach += max(self.shape[dim] - 1, 0) * self.strides[dim]
        return False

    def may_overlap(self, other: "Tensor") -> bool:
        if self.storage is not other.storage or self.dtype != other.dtype:
            return self.storage.memory is other.storage.memory
        first, second = sorted((self, other), key=lambda tensor: tensor.offset)
        return bool(second.offset < first.offset + span(first.shape, first.strides))


@dataclass(frozen=True)
class Layout:
    """How a real tensor turned out."""

    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Any) -> "Layout":
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride())

    def like(self, shape: Sequence[Size]) -> "Layout":
        """How it would turn out with other extents."""
        is_comparable = len(shape) == len(self.shape)
        return Layout(self.dtype, tuple(shape), rescaled(self.shape, self.strides, shape)) if is_comparable else self

    def agrees_with(self, other: "Layout | Tensor") -> bool:
        """The stride of a single element matters only to whether later operators see a channels-last tensor."""
        if (self.dtype, self.shape) != (other.dtype, other.shape):
            return False
        return self.strides == other.strides or 0 in self.shape or _are_alike(self.shape, self.strides, other.strides)


@functools.lru_cache(1024)
def _are_alike(shape: tuple[int, ...], first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    if any(a != b and extent > 1 for a, b, extent in zip(first, second, shape, strict=True)):
        return False
    both = [torch.empty_strided(shape, strides, device="meta") for strides in (first, second)]
    return len(set(map(torch._prims_common.suggest_memory_format, both))) == 1


@dataclass(frozen=True, eq=False)
class Scalar:
    """A number that is known only when the graph runs."""

    formula: Any = None
    """The symbolic number, if it follows from the extents. Otherwise a step computes it."""


SEED = Scalar()
"""What a rule reads for the seed of its chain's random numbers."""


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from a tensor's first to its last."""
    return 0 if 0 in shape else 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(max(extent, 1) for extent in shape[dim + 1 :]) for dim in range(len(shape)))


def rescaled(shape: Sequence[int], strides: Sequence[int], new_shape: Sequence[Size]) -> tuple[Size, ...]:
    """Strides for `new_shape` with the same order, the same broadcasts, and gaps in the same places."""
    if tuple(shape) == tuple(map(form, new_shape)):
        return tuple(strides)
    new_strides = [0] * len(shape)
    covered, new_covered, last, new_last = 1, 1, 0, 0
    for dim in sorted(range(len(shape)), key=lambda dim: (strides[dim], shape[dim])):
        if strides[dim] == covered:
            new_last = new_covered
        elif strides[dim] > last:
            new_last = max(new_last + 1, 2 * new_covered if strides[dim] > covered else 0)
        last, new_strides[dim] = strides[dim], new_last
        if strides[dim] > 0 and shape[dim] > 1:
            covered, new_covered = last * shape[dim], new_last * new_shape[dim]
    return tuple(new_strides)


def leaves(value: Any) -> list[Any]:
    """What nested tuples, lists and dictionaries hold. A graph has no other containers, and pytrees are slow."""
    if isinstance(value, tuple | list | dict):
        return [leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in leaves(each)]
    return [value]


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(function, each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        mapped = [map_leaves(function, each) for each in value]
        return mapped if isinstance(value, list) else tuple(mapped)
    return function(value)


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def as_traced(value: Any) -> Any:
    """With the hint in place of each symbolic number."""

    def concrete(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return hint(leaf)
        shape, strides = tuple(map(hint, leaf.shape)), tuple(map(hint, leaf.strides))
        return replace(leaf, shape=shape, strides=strides, offset=hint(leaf.offset))

    return map_leaves(concrete, value)


def signature(value: Any) -> Any:
    """A key that is equal for values which differ only in the identity of their tensors and scalars."""
    if isinstance(value, tuple | list | dict):
        return tuple(map(signature, value.items() if isinstance(value, dict) else value))
    if isinstance(value, Tensor):
        return value.dtype, value.device, *map(form, value.shape), *map(form, value.strides)
    return Scalar if isinstance(value, Scalar) else (type(value), form(value))


def zeros_laid_out_like(x: Tensor, shape: Sequence[Size]) -> Any:
    """A real tensor that stands in for `x`, with other extents."""
    tensor = torch.empty_strided(shape, rescaled(x.shape, x.strides, shape), dtype=x.dtype, device=x.device)
    tensor.untyped_storage().fill_(0)
    return tensor
