"""What one run of a captured graph does, as plain values."""

import bisect
import collections
import enum
import functools
from dataclasses import dataclass
from typing import Any

import torch

from fusechain._torch.tensors import Scalar, Storage, Tensor, tensors_in


def operator_name(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target))


def example_of(node: Any) -> Any:
    """What the node gave when Dynamo ran it, with Dynamo's symbols."""
    return node.meta.get("example_value")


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
    is_autocast: bool = False
    """Whether it is a composite whose parts autocast will bring to one dtype, not having done so to the whole."""
    had_gradients_on: bool = False
    """A composite may switch them off for one of its parts."""

    @property
    def name(self) -> str:
        return functional_name(self.schema)

    @property
    def overload(self) -> Any:
        packet = getattr(torch.ops.aten, self.schema.name.removeprefix("aten::"))
        return getattr(packet, self.schema.overload_name or "default")

    @property
    def may_leave_its_operand(self) -> bool:
        """Whether its result may lie outside the elements of its first argument, in the same storage or another."""
        return self.name in ("as_strided", "set", "resize", "resize_as")

    @property
    def hides_its_base(self) -> bool:
        """Whether it makes a view that autograd does not take for one."""
        return self.name == "detach" or self.schema.returns[0].alias_info is None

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
    """The value of each node that it takes. Of a tuple from which it picks one item, it is `{index: item}`."""
    result: Any
    ops: tuple[Op, ...] = ()
    obstacle: str | None = None
    """Why it must run in PyTorch, whatever its ops are."""
    tracked: tuple[Tensor, ...] = ()
    """The operands that autograd follows through it. One that a later write gives a gradient may be among them."""
    needs_gradient: bool = False
    """Whether a result does, or will after a later write."""
    untracked: tuple[Tensor, ...] = ()
    """The operands that autograd would follow, if gradients were on."""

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
    def writes(self) -> list[Tensor]:
        """The tensors that it is known to change, if only in shape."""
        return [tensor for op in self.ops for tensor in (self.reads if op.changes_shape else op.writes)]

    @functools.cached_property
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
            and any(isinstance(v, dict | tuple | list) and tensors_in(v) for v in self.inputs.values())
        )

    @property
    def predicts_a_layout(self) -> bool:
        """Whether its result is a tensor that a kernel lays out, as opposed to an argument or a view."""
        return isinstance(self.result, Tensor) and self.node.op != "placeholder" and (self.computes or self.selects)

    @property
    def is_static(self) -> bool:
        """Whether it is an argument that a module holds, or that has been through `mark_static_address`."""
        return self.node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type") is not None

    @property
    def is_collective(self) -> bool:
        """Whether it starts or awaits an exchange between the processes of `torch.distributed`."""
        name = getattr(self.node.target, "_qualified_op_name", None) or getattr(self.node.target, "_name", "")
        return str(name).startswith(("c10d::", "_c10d_functional", "_dtensor::"))

    @property
    def is_bookkeeping(self) -> bool:
        """Whether it is a norm's `num_batches_tracked.add_(1)`, or arithmetic on single numbers in CPU tensors."""
        if [op.name for op in self.ops] == ["add"] and "num_batches_tracked" in str(self.node.args[:1]):
            return True
        tensors = [*self.operands, *tensors_in(self.result)]
        return self.obstacle is None and all(x.shape == () and x.device.type == "cpu" for x in tensors)


def placeholders(steps: list[Step]) -> list[Step]:
    """One for each argument of the graph."""
    return [step for step in steps if step.node.op == "placeholder"]


def written_arguments(steps: list[Step]) -> list[int]:
    """The positions of the arguments that a traced step may change."""
    written = {tensor.storage.memory for step in steps for op in step.ops for tensor in op.writes}
    arguments = [step.result for step in placeholders(steps)]
    return [i for i, x in enumerate(arguments) if isinstance(x, Tensor) and x.storage.memory in written]


class Lifetimes:
    """Between which steps each tensor is needed."""

    def __init__(self, steps: list[Step]) -> None:
        self._first = {tensor: step.index for step in reversed(steps) for tensor in tensors_in(step.result)}
        self._last = {tensor: step.index for step in steps if not step.selects for tensor in step.operands}
        self._starts: dict[Storage, list[int]] = collections.defaultdict(list)
        self._ends: dict[Storage, list[int]] = collections.defaultdict(list)
        for tensor, last in self._last.items():
            if self.is_needed(tensor, last):
                bisect.insort(self._starts[tensor.storage], self._first[tensor])
                bisect.insort(self._ends[tensor.storage], last)

    def is_needed(self, tensor: Tensor, index: int) -> bool:
        """Whether a step before `index` has made it, and a step from `index` on takes it."""
        return self._first.get(tensor, index) < index <= self._last.get(tensor, -1)

    def has_needed_alias(self, tensor: Tensor, index: int) -> bool:
        """Whether another tensor in the same storage is needed."""
        started, ended = (bisect.bisect_left(each[tensor.storage], index) for each in (self._starts, self._ends))
        return started - ended > self.is_needed(tensor, index)
