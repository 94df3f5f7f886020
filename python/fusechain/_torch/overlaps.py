"""Finds the storages that fake tensors keep apart, but that may be one memory.

Arguments can overlap in one call and not in the next. Dynamo guards only against one tensor being passed twice.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch

from fusechain._torch.recorder import is_plain
from fusechain._torch.steps import Kind, Step, example_of, placeholders
from fusechain._torch.tensors import Storage, span, tensors_in

Groups = tuple[tuple[int, ...], ...]
"""The positions of arguments that overlap, directly or through others."""

_MOST_PLACEMENTS = 64  # the caching allocator hands out the same few addresses again and again


class Overlaps:
    """For calls with the dtypes of `arguments`, and their shapes and strides except at the positions `varying`.

    It goes by addresses, since neither one storage nor one dtype is needed to reach the same bytes.
    """

    def __init__(self, arguments: Sequence[Any], varying: Sequence[int] = ()) -> None:
        sizes = {i: _bytes_spanned(x) for i, x in enumerate(arguments) if _has_memory(x)}
        self._has_memory = [i in sizes for i in range(len(arguments))]
        self._varying = [i for i in varying if i in sizes]
        self._groups_at = functools.lru_cache(_MOST_PLACEMENTS)(functools.partial(_groups, sizes))

    def among(self, arguments: Sequence[Any]) -> Groups:
        sizes = tuple([(i, _bytes_spanned(arguments[i])) for i in self._varying])
        return self._groups_at(sizes, *map(torch.Tensor.data_ptr, itertools.compress(arguments, self._has_memory)))


def merge_storages(steps: list[Step], overlaps: Groups) -> None:
    """Joins the arguments that overlap, and all that goes where the trace cannot follow it."""
    arguments = [_storages(step.result) for step in placeholders(steps)]
    for group in overlaps:
        storages = [storage for position in group for storage in arguments[position]]
        storages[0].merge(storages)
        for storage in storages:
            storage.overlaps_an_argument = True

    # An opaque step may return a view of anything that such a step has been given.
    unseen = Storage()
    for step in steps:
        if (step.kind is Kind.OPAQUE and step.node.op != "output") or step.node.op == "get_attr":
            unseen.merge(_storages([step.operands, step.result]))
    leaving = [_storages([op.arguments, op.result]) for step in steps for op in step.ops if op.may_leave_its_operand]
    for storages in leaving:
        if any(storage.is_shared for storage in storages):
            unseen.merge(storages)

    # `as_strided` may lead from one argument to another, and so may a tensor whose address was not compared.
    everything = [storage for storages in arguments for storage in storages]
    may_stray = bool(leaving) and any(storage.memory is unseen for storage in everything)
    if may_stray or any(map(_has_an_unknown_address, steps)):
        unseen.merge(everything)


def _storages(value: Any) -> list[Storage]:
    return [tensor.storage for tensor in tensors_in(value)]


def _has_an_unknown_address(step: Step) -> bool:
    is_tensor = isinstance(example_of(step.node), torch.Tensor) or bool(tensors_in(step.result))
    return is_tensor and (step.node.op == "get_attr" or (step.node.op == "placeholder" and step.kind is Kind.OPAQUE))


def _has_memory(value: Any) -> bool:
    is_real = isinstance(value, torch.Tensor) and is_plain(value, torch.Tensor, torch.nn.Parameter)
    return is_real and not value.is_meta and value.numel() > 0


def _bytes_spanned(tensor: Any) -> int:
    return int(span(tensor.shape, tensor.stride()) * tensor.itemsize)


def _groups(sizes: dict[int, int], changed: tuple[tuple[int, int], ...], *addresses: int) -> Groups:
    sizes = sizes | dict(changed)
    groups: list[list[int]] = []
    end = 0
    for start, position in sorted(zip(addresses, sizes, strict=True)):
        if start >= end:
            groups.append([])
        groups[-1].append(position)
        end = max(end, start + sizes[position])
    return tuple(sorted(tuple(sorted(group)) for group in groups if len(group) > 1))
