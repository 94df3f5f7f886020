"""Asks an operator's real kernel how it lays out its results.

Fake tensors imitate that, and often get it wrong once an operand is not row-major. A fused operator never runs in
PyTorch, so this is the only way to know the strides that eager would have given.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from fusechain._torch.steps import functional_name
from fusechain._torch.symbolic import Size
from fusechain._torch.tensors import (
    DTYPES,
    Scalar,
    Tensor,
    as_traced,
    rescaled,
    row_major_strides,
    tensors_in,
    zeros_laid_out_like,
)

Strides = tuple[Size, ...]

# Above this many elements, a scale model is asked instead. That spares time and memory, and cuDNN its tuning.
_MOST_ELEMENTS = 1 << 20
# A scale model keeps extents up to this one, which may be windows and numbers of groups.
_SMALL_EXTENT = 8
_CONVOLUTIONS = {"conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d"}


class Probe:
    def __init__(self, device_type: str | None) -> None:
        self._device_type = device_type

    def corrections(self, function: Any, args: Any, kwargs: Any, predicted: list[Tensor]) -> list[Strides | None]:
        """The strides of each result that has others than predicted. Raises what the operator raises.

        The arguments are descriptions. As with a scale model, the answer for the traced extents stands for all.
        """
        if functional_name(function._schema) == "scaled_dot_product_attention":
            # Fake tensors ask the code that picks the real kernel, whereas a scale model would get another kernel.
            return [None if x.is_compact else _without_gaps(x) for x in predicted]
        if functional_name(function._schema) == "_scaled_mm":
            return [None]  # always row-major, and no scale model has the multiples of 16 that it needs
        traced_args, traced_kwargs, traced = as_traced((args, kwargs, predicted))
        tensors = [*tensors_in((traced_args, traced_kwargs)), *traced]
        if not self._is_in_doubt(tensors, traced) or _is_a_plain_convolution(function, tensors):
            return [None] * len(predicted)
        answers = _ask(function, traced_args, traced_kwargs, tensors, traced)
        return [
            None if strides == at_hints.strides else rescaled(at_hints.shape, strides, result.shape)
            for strides, at_hints, result in zip(answers, traced, predicted, strict=True)
        ]

    def _is_in_doubt(self, tensors: list[Tensor], predicted: list[Tensor]) -> bool:
        return (
            any(x.strides != row_major_strides(x.shape) for x in tensors)
            and any(x.dtype in DTYPES and x.device.type == self._device_type for x in predicted)
            and all(x.elements > 0 for x in tensors)
        )


def _without_gaps(x: Tensor) -> Strides:
    """FlashAttention pads a head to a multiple of 8 and returns a slice, which no chain could write."""
    strides = row_major_strides([x.shape[dim] for dim in x.memory_order])
    return tuple(strides[x.memory_order.index(dim)] for dim in range(len(x.shape)))


def _is_a_plain_convolution(function: Any, tensors: list[Tensor]) -> bool:
    """Fake tensors ask the code that picks the real kernel for its layout, and cuDNN takes seconds to start.

    A result with one channel or one position has strides that its layout does not settle.
    """
    result = tensors[-1]
    if functional_name(function._schema) not in _CONVOLUTIONS or result.device.type != "cuda":
        return False
    is_batched = len(tensors[0].shape) == len(tensors[1].shape)
    return is_batched and all(x.is_compact for x in tensors) and all(extent > 1 for extent in result.shape[1:])


def _ask(function: Any, args: Any, kwargs: Any, tensors: list[Tensor], predicted: list[Tensor]) -> list[Strides]:
    for extents in _scale_models(tensors):
        # Other arguments may tie an extent down, as `normalized_shape` does. A later model leaves more of them alone.
        with contextlib.suppress(RuntimeError, ValueError, IndexError):
            pairs = list(zip(_run(function, args, kwargs, extents), predicted, strict=True))
            if all([n == 1 for n in real.shape] == [n == 1 for n in fake.shape] for real, fake in pairs):
                return [rescaled(real.shape, real.stride(), fake.shape) for real, fake in pairs]
    return [real.stride() for real in _run(function, args, kwargs, {})]


def _scale_models(tensors: list[Tensor]) -> Iterator[dict[int, int]]:
    """Replacements for extents, the smallest model first. Equal extents stay equal, and unequal ones unequal."""
    if max(x.elements for x in tensors) > _MOST_ELEMENTS:
        large = sorted({extent for x in tensors for extent in x.shape if extent > _SMALL_EXTENT})
        small = {extent: min(extent, _SMALL_EXTENT + 2 * i) for i, extent in enumerate(large, 1)}
        yield small
        largest = max(tensors, key=lambda x: x.elements).shape
        for fixed in largest[1:2], largest[-1:], small.keys() - largest[:1]:  # channels, features, all but the batch
            yield {extent: new for extent, new in small.items() if extent not in fixed}


def _run(function: Any, args: Any, kwargs: Any, extents: dict[int, int]) -> list[Any]:
    def real(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return zeros_laid_out_like(leaf, [extents.get(extent, extent) for extent in leaf.shape])
        return 0.5 if isinstance(leaf, Scalar) else None if isinstance(leaf, torch.Generator) else leaf

    gpus = {x.device.index for x in tensors_in((args, kwargs)) if x.device.type == "cuda"}
    is_random = torch.Tag.nondeterministic_seeded in function.tags
    with _disable_current_modes(), torch.random.fork_rng(gpus, enabled=is_random):
        args, kwargs = tree_map(real, (args, kwargs))
        return [leaf for leaf in tree_leaves(function(*args, **kwargs)) if isinstance(leaf, torch.Tensor)]
