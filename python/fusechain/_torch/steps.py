"""What one run of a captured graph does, as plain values. Tensors and storages compare by identity."""

import enum
import functools
import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16", torch.bool: "bool"}


@dataclass(eq=False)
class Storage:
    """The memory behind a tensor and its views."""

    is_shared: bool = False
    """Whether code that the trace cannot see may hold it, perhaps under another name."""
    is_written: bool = False
    """Whether anything changes it after its creation."""
    tensors: list["Tensor"] = field(default_factory=list, repr=False)


@dataclass(frozen=True, eq=False)
class Tensor:
    dtype: Any
    device: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    storage: Storage
    literal: Any = None
    """Its first value, as a CPU tensor, if the source code spells that out."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.literal is not None and not self.storage.is_written

    @property
    def memory_order(self) -> list[int]:
        """The dimensions, slowest first."""
        return sorted(range(len(self.shape)), key=lambda dim: -self.strides[dim])

    @property
    def is_dense(self) -> bool:
        """Whether it covers the start of its storage, without gaps or overlap."""
        covered = 1
        for dim in reversed(self.memory_order):
            if self.shape[dim] > 1 and self.strides[dim] != covered:
                return self.elements == 0
            covered *= self.shape[dim]
        return self.offset == 0

    @property
    def may_overlap_itself(self) -> bool:
        reach = 0
        for dim in reversed(self.memory_order):
            if self.shape[dim] > 1 and self.strides[dim] <= reach:
                return True
            reach += max(self.shape[dim] - 1, 0) * self.strides[dim]
        return False

    def may_alias(self, other: "Tensor") -> bool:
        both_shared = self.storage.is_shared and other.storage.is_shared
        return self.storage is other.storage or (both_shared and self.dtype == other.dtype)


class Scalar:
    """A float that is known only when the graph runs."""


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def functional_name(schema: Any) -> str:
    """`add` for both `aten::add` and `aten::add_`."""
    return str(schema.name).removeprefix("aten::").removesuffix("_")


@dataclass(frozen=True, eq=False)
class Op:
    """One call of an ATen operator."""

    schema: Any
    arguments: dict[str, Any]
    """Every argument of the schema, by name."""
    result: Any
    target: Tensor | None = None
    """Where an in-place or `out=` call puts its result."""
    updates: tuple[Tensor, ...] = ()
    """What else it changes, such as running statistics."""
    is_view: bool = False
    changes_shape: bool = False
    """Whether it is a view made in place, like `squeeze_`."""
    is_literal: bool = False

    @property
    def name(self) -> str:
        return functional_name(self.schema)

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return self.updates if self.target is None else (self.target, *self.updates)


class Kind(enum.Enum):
    TRACED = enum.auto()
    """Its ops are all that it does."""
    CONSTANT = enum.auto()
    """Its result follows from the shapes, as that of `x.size(0)` does."""
    OPAQUE = enum.auto()
    """It may do anything, so nothing moves across it."""


@dataclass(frozen=True, eq=False)
class Step:
    """One node of the graph."""

    node: Any
    index: int
    kind: Kind
    inputs: dict[Any, Any]
    """The value of each node that it takes."""
    result: Any
    ops: tuple[Op, ...] = ()
    obstacle: str | None = None
    """Why it must run in PyTorch, whatever its ops are."""

    @functools.cached_property
    def operands(self) -> list[Tensor]:
        return tensors_in(list(self.inputs.values()))

    @property
    def reads(self) -> list[Tensor]:
        """The tensors whose data it may touch."""
        if self.kind is Kind.OPAQUE:
            return self.operands
        return [tensor for op in self.ops if not op.is_view or op.changes_shape for tensor in tensors_in(op.arguments)]

    @property
    def computes(self) -> bool:
        """Whether it does more than make views and literals, and handle numbers."""
        if self.kind is Kind.OPAQUE:
            return self.node.op != "output" and bool(self.operands or tensors_in(self.result))
        return not all(op.is_view or op.is_literal or isinstance(op.result, Scalar) for op in self.ops)

    @property
    def selects(self) -> bool:
        """Whether it only picks one of another node's results."""
        return (
            self.kind is Kind.TRACED
            and not self.ops
            and any(isinstance(v, tuple | list) and tensors_in(v) for v in self.inputs.values())
        )

    @property
    def is_bookkeeping(self) -> bool:
        """Whether it is a norm's `num_batches_tracked.add_(1)`, or arithmetic on single numbers in CPU tensors."""
        if [op.name for op in self.ops] == ["add"] and "num_batches_tracked" in str(self.node.args[:1]):
            return True
        tensors = [*self.operands, *tensors_in(self.result)]
        return self.obstacle is None and all(x.shape == () and x.device.type == "cpu" for x in tensors)


class Lifetimes:
    """Between which steps each tensor is needed."""

    def __init__(self, steps: list[Step]) -> None:
        self._first = {tensor: step.index for step in reversed(steps) for tensor in tensors_in(step.result)}
        self._last = {tensor: step.index for step in steps if not step.selects for tensor in step.operands}

    def is_needed(self, tensor: Tensor, index: int) -> bool:
        """Whether a step before `index` has made it, and a step from `index` on takes it."""
        return self._first.get(tensor, index) < index <= self._last.get(tensor, -1)
