"""Gathers consecutive steps into one chain, which has values where PyTorch has memory.

A storage is *local* if the chain makes it. The chain knows the value of the dense tensor at its *base*, and derives
views from that. Any other tensor is read from memory as it was before the launch, so once the chain has changed one,
whatever may overlap it has to wait for the next chain.
"""

from __future__ import annotations

import copy
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from fusechain._torch.call import Refusal
from fusechain._torch.expression import Expr, Input, to_text
from fusechain._torch.rules import rule_for
from fusechain._torch.steps import DTYPES, Lifetimes, Op, Scalar, Step, Storage, Tensor, tensors_in
from fusechain._torch.translate import number_as, translate

_DROPOUT_MASKS = {"bernoulli", "native_dropout"}


@dataclass(frozen=True)
class Target:
    """Where chains run, and how they multiply."""

    device_type: str
    tf32: Collection[str]
    """Which of `matmul` and `conv` may use tf32."""


@dataclass(frozen=True, eq=False)
class Chain:
    steps: list[Step]
    text: str
    inputs: list[Input]
    updated: list[Tensor]
    """The inputs that a launch changes."""
    outputs: list[Tensor]
    """What each output stands for: a new tensor or, if it is in `overwritten`, the next value of an old one."""
    overwritten: list[Tensor]
    views: dict[Tensor, Tensor]
    """The views that later steps need, each with the output behind it."""


class ChainBuilder:
    def __init__(self, target: Target, lifetimes: Lifetimes, scalars: Collection[Scalar]) -> None:
        self.steps: list[Step] = []
        self._target = target
        self._lifetimes = lifetimes
        self._scalars = scalars
        self._device: Any = None
        self._inputs: dict[Tensor | Scalar, Input] = {}
        self._values: dict[Tensor, Expr] = {}
        self._views: dict[Tensor, Op] = {}
        self._bases: dict[Storage, Tensor] = {}
        self._overwritten: dict[Tensor, None] = {}
        """The tensors in memory that are written in place. Their values are copied back after the launch."""
        self._updates: dict[Tensor, Op] = {}
        """Running statistics, which the launch itself changes."""
        self._effects: list[Expr] = []
        self._missing: dict[Tensor, str] = {}
        """The results that the chain cannot give, each with the refusal for a step that needs it."""

    def extended(self, step: Step) -> ChainBuilder:
        """A builder with one more step. Raises Refusal."""
        if step.obstacle is not None and step.computes:
            raise Refusal(step.obstacle)
        if unknown := [op.name for op in step.ops if not op.is_literal and rule_for(op.schema) is None]:
            if _DROPOUT_MASKS.intersection(unknown):
                raise Refusal("it draws random numbers, as dropout does until model.eval() is called")
            raise Refusal(f"there is no rule for {', '.join(dict.fromkeys(unknown))}")
        builder = copy.copy(self)
        vars(builder).update({name: x.copy() for name, x in vars(self).items() if isinstance(x, dict | list)})
        builder.steps.append(step)
        for op in step.ops:
            builder._add(op)
        for tensor in tensors_in(step.result):
            if self._lifetimes.is_needed(tensor, step.index + 1):
                builder._read(tensor)
                if not builder.makes(tensor) and tensor not in builder._overwritten:
                    raise Refusal("one of its results is a view of an argument")
        return builder

    def makes(self, tensor: Tensor) -> bool:
        return tensor.storage in self._bases

    def may_follow(self, step: Step) -> bool:
        """Whether a step that stays in PyTorch can run before this chain, although it was written after."""
        reads = step.reads
        writes = [tensor for op in step.ops for tensor in (reads if op.changes_shape else op.writes)]
        changed = [*self._overwritten, *self._updates]
        return not (
            any(map(self.makes, [*reads, *tensors_in(step.result)]))
            or any(a.may_alias(b) for a in reads for b in changed)
            or any(a.may_alias(b) for a in writes for b in tensors_in(list(self._inputs)))
        )

    def finish(self, end: int) -> Chain | None:
        """The chain that runs just before the step `end`, unless nothing depends on it."""
        needed = {
            tensor: base
            for storage, base in self._bases.items()
            for tensor in storage.tensors
            if self._lifetimes.is_needed(tensor, end)
        }
        effects = [op.result for op in self._updates.values()]
        outputs = list(dict.fromkeys([*needed.values(), *self._overwritten])) or effects[:1]
        if not outputs:
            return None
        text, inputs = to_text([self._values[tensor] for tensor in outputs], self._effects)
        views = {tensor: base for tensor, base in needed.items() if tensor is not base}
        return Chain(self.steps, text, inputs, list(self._updates), outputs, list(self._overwritten), views)

    def _add(self, op: Op) -> None:
        if op.is_literal and not op.is_view:
            self._missing[op.result] = "it makes a literal of several numbers, or changes one"
            return
        if op.is_view:
            self._views |= dict.fromkeys(tensors_in(op.result), op)
            return
        for tensor in op.updates:
            self._claim_for_update(tensor)
        values = self._lower(op)
        self._updates |= dict.fromkeys(op.updates, op)
        for tensor, value in values.items():
            if op.updates:
                self._effects.append(value)
            if tensor is op.target:
                self._write(tensor, value)
            elif tensor.is_dense:
                self._bases[tensor.storage], self._values[tensor] = tensor, value
            else:
                raise Refusal("its result has gaps")
        self._missing |= {x: f"the indices of {op.name} are used" for x in tensors_in(op.result) if x not in values}

    def _lower(self, op: Op) -> dict[Tensor, Expr]:
        self._check(tensors_in(op.result)[0])
        return translate(op, self._read, self._target.tf32)

    def _check(self, tensor: Tensor) -> None:
        if tensor.dtype not in DTYPES:
            raise Refusal(f"there are no kernels for {tensor.dtype}")
        if tensor.device.type != self._target.device_type:
            raise Refusal(f"it has a tensor on the device '{tensor.device}'")
        self._device = self._device or tensor.device
        if tensor.device != self._device:
            raise Refusal("its tensors are on two devices")

    def _read(self, tensor: Tensor | Scalar) -> Expr:
        if isinstance(tensor, Scalar):
            if tensor not in self._scalars:
                raise Refusal("it computes with a number that is known only when the graph runs")
            return self._inputs.setdefault(tensor, Input(tensor, is_number=True))
        if tensor in self._values:
            return self._values[tensor]
        if tensor.is_constant and tensor.elements == 1 and not tensor.dtype.is_complex:
            return number_as(tensor, float(tensor.literal.item()))
        if tensor in self._missing:
            raise Refusal(self._missing[tensor])
        if tensor in self._views:
            value = self._lower(self._views[tensor])[tensor]
            return self._values.setdefault(tensor, value) if self.makes(tensor) else value
        return self._load(tensor)

    def _load(self, tensor: Tensor) -> Expr:
        is_updated = any(each.storage is tensor.storage for each in self._updates)
        if is_updated or any(map(tensor.may_alias, self._overwritten)):
            raise Refusal("it reads memory that it has changed under another name")
        is_usable = tensor.dtype in DTYPES and tensor.device.type == self._target.device_type
        if tensor.shape == () and tensor.device.type == "cpu" and not is_usable and not tensor.dtype.is_complex:
            return number_as(tensor, self._inputs.setdefault(tensor, Input(tensor, is_number=True)))
        self._check(tensor)
        return self._inputs.setdefault(tensor, Input(tensor, is_number=False))

    def _claim_for_update(self, tensor: Tensor) -> None:
        """A launch updates an input in place, so nothing else in the chain may touch that memory."""
        is_taken = any(each.storage is tensor.storage for each in tensors_in(list(self._inputs)))
        if is_taken or tensor in self._values or tensor in self._views:
            raise Refusal("it updates a tensor that is in use")

    def _write(self, tensor: Tensor, value: Expr) -> None:
        if not self.makes(tensor):
            if tensor in self._views or tensor.may_overlap_itself:
                raise Refusal("it writes to a part of a tensor")
            if any(tensor.may_alias(other) and other is not tensor for other in self._overwritten):
                raise Refusal("it writes memory that it has changed under another name")
            if not self._is_last_of_its_storage(tensor):
                self._overwritten[tensor], self._values[tensor] = None, value
                return
            self._overwritten.pop(tensor, None)
            self._bases[tensor.storage] = tensor

        base = self._bases[tensor.storage]
        if not tensor.is_dense or tensor.elements != base.elements:
            raise Refusal("it writes to a part of a tensor")
        for alias in tensor.storage.tensors:
            self._values.pop(alias, None)
        self._values[base] = value if tensor is base else _rearranged(value, tensor, base)
        self._values[tensor] = value

    def _is_last_of_its_storage(self, tensor: Tensor) -> bool:
        """If so, a new tensor can take its place and nobody can tell."""
        index = self.steps[-1].index
        aliases = [alias for alias in tensor.storage.tensors if alias is not tensor]
        is_watched = any(self._lifetimes.is_needed(alias, index) for alias in aliases)
        return tensor.is_dense and not tensor.storage.is_shared and not is_watched


def _rearranged(value: Expr, source: Tensor, target: Tensor) -> Expr:
    """The value of `target`, given that of another dense tensor over the same memory."""
    order = target.memory_order
    stored = value("permute", source.memory_order)("reshape", [target.shape[dim] for dim in order])
    return stored("permute", [order.index(dim) for dim in range(len(order))])
