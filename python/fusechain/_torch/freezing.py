"""`freeze`: which memory is constant, an order in which steps on it join their chains, and who keeps the results."""

import copy
import dataclasses
import weakref
from collections.abc import Collection
from typing import Any

import torch

import fusechain
from fusechain._torch.rules import rule_for
from fusechain._torch.steps import Kind, Step, placeholders
from fusechain._torch.tensors import Scalar, Storage, leaves, tensors_in


class Prepared:
    """A copy of a function for each set of weights, since Dynamo gives one graph to all modules of a kind."""

    def __init__(self, function: fusechain.Function) -> None:
        self._function = function
        # Not by tensor: `swap_tensors` refuses one that has a weak reference.
        self._by_storage: weakref.WeakKeyDictionary[Any, dict[int, _Copy]] = weakref.WeakKeyDictionary()

    def function_for(self, owner: Any, *aliased: Any) -> fusechain.Function:
        """It lives as long as the memory of `owner`.

        A function sees only its arguments, and an alias such as `weight.data` has a version counter of its own. So the
        weights that it takes through an alias are watched here.
        """
        copies, address = self._by_storage.setdefault(owner.untyped_storage(), {}), owner.data_ptr()
        own = copies.get(address) or copies.setdefault(address, _Copy(copy.copy(self._function)))
        if aliased and (versions := list(map(version_of, aliased))) != own.versions:
            own.function.refresh()
            own.versions = versions
        return own.function


@dataclasses.dataclass
class _Copy:
    function: fusechain.Function
    versions: list[int] = dataclasses.field(default_factory=list)


def version_of(weight: Any) -> int:
    """A tensor that was made in inference mode has no counter."""
    return 0 if weight.is_inference() else int(weight._version)


def frozen_arguments(steps: list[Step]) -> dict[Storage, int]:
    """The parameters and buffers that the graph cannot change, each with its position."""
    return {
        x.storage: position
        for position, step in enumerate(placeholders(steps))
        for x in tensors_in(step.result)
        if step.is_static and not x.storage.is_written and not x.storage.overlaps_an_argument
    }


def with_weights_prepared_late(steps: list[Step], frozen: Collection[Storage]) -> list[Step]:
    """Moves each step that takes only frozen memory to just before the first that needs it.

    In an earlier chain its result would be an output, which is written at each call.
    """
    constant, ordered = set(frozen), []
    waiting: dict[Any, Step] = {}
    for step in steps:
        if _follows_from(step, constant):
            waiting[step.node] = step
            constant.update(x.storage for x in tensors_in(step.result))
        else:
            ordered += [*_released(waiting, list(waiting if step.kind is Kind.OPAQUE else step.inputs)), step]
    return [dataclasses.replace(step, index=index) for index, step in enumerate(ordered)]


def _follows_from(step: Step, constant: Collection[Storage]) -> bool:
    is_pure = all(
        rule_for(op.schema)
        and not op.writes
        and not op.changes_shape
        and torch.Tag.nondeterministic_seeded not in op.overload.tags
        for op in step.ops
    )
    return (
        step.kind is Kind.TRACED
        and step.obstacle is None
        and is_pure
        and bool(step.operands)
        and all(x.storage in constant for x in step.operands)
        and not any(isinstance(leaf, Scalar) for leaf in leaves(step.inputs))
        and not any(x.storage.is_written for x in tensors_in(step.result))
    )


def _released(waiting: dict[Any, Step], nodes: list[Any]) -> list[Step]:
    """Takes out the steps of `nodes`, and those that they need."""
    released = []
    while nodes:
        if step := waiting.pop(nodes.pop(), None):
            released.append(step)
            nodes += step.inputs
    return sorted(released, key=lambda step: step.index)
