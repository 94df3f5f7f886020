"""Finds the calls that eager rejects. Fake tensors let many through, such as `f16 @ f32` or `-mask`.

Rather than repeat each kernel's checks, this makes the call on real CPU tensors of at most two elements a dimension.
"""

import warnings
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from fusechain._torch.expression import Refusal
from fusechain._torch.steps import Op
from fusechain._torch.tensors import Scalar, Tensor, as_traced, map_leaves, tensors_in, zeros_laid_out_like

# An operator with one of these needs its true extents, so its rule checks its dtypes.
_TIED_TO_EXTENTS = {"kernel_size", "output_size", "groups", "num_groups", "normalized_shape", "running_mean"}
_TIED_TO_EXTENTS |= {"repeats", "upscale_factor", "end", "num_classes", "scale_a"}
_INDICES = {"index", "indices", "target"}
_ON_THE_CPU = {"device": "cpu", "pin_memory": None, "half_to_float": False}
_MOST_DIMENSIONS = 8  # as in a chain
_FLOAT8_ALIGNMENT = 16  # cuBLAS takes only multiples of it


def rehearse(op: Op) -> None:
    """Raises Refusal if eager would raise, so that PyTorch runs the call and reports the error itself."""
    if _may_reject_its_out(op):
        raise Refusal("PyTorch's devices disagree on whether its out= may have another dtype")
    if op.is_view or _TIED_TO_EXTENTS.intersection(op.arguments):
        return
    is_random = torch.Tag.nondeterministic_seeded in op.overload.tags
    with _disable_current_modes(), warnings.catch_warnings(), torch.random.fork_rng([], enabled=is_random):
        warnings.simplefilter("ignore")  # they would be about the small tensors
        arguments = {name: _small(name, value) for name, value in as_traced(op.arguments).items()}
        try:
            op.overload(**arguments)
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            raise Refusal(f"PyTorch rejects it on the CPU: {str(error).splitlines()[0]}") from None


def rehearse_scaled_product(op: Op) -> None:
    """On the operands' own device and in their layouts, since what eager takes differs by GPU and by version."""

    def small(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        return zeros_laid_out_like(x, [min(n, _FLOAT8_ALIGNMENT + n % _FLOAT8_ALIGNMENT) for n in x.shape])

    with _disable_current_modes():
        try:
            op.overload(**{name: map_leaves(small, value) for name, value in as_traced(op.arguments).items()})
        except (RuntimeError, ValueError) as error:
            raise Refusal(f"PyTorch rejects it: {str(error).splitlines()[0]}") from None


def _may_reject_its_out(op: Op) -> bool:
    """Only the elementwise kernels for floats all convert their results."""
    if not isinstance(out := op.arguments.get("out"), Tensor) or op.arguments.get("dtype") is not None:
        return False
    dtypes = {tensor.dtype for tensor in tensors_in([each for name, each in op.arguments.items() if name != "out"])}
    converts = torch.Tag.pointwise in op.overload.tags and dtypes != {torch.bool}
    return bool(dtypes) and out.dtype not in dtypes and not converts


def _small(name: str, value: Any) -> Any:
    if isinstance(value, Tensor):
        make = torch.zeros if name in _INDICES else torch.ones
        return make(_small("size", value.shape), dtype=value.dtype, device="cpu")
    if isinstance(value, Scalar):
        return 1.0
    if name == "index" and isinstance(value, int):
        return 0
    if name == "size":
        if len(value) > _MOST_DIMENSIONS:
            raise Refusal(f"a tensor has at most {_MOST_DIMENSIONS} dimensions, but one has {len(value)}")
        return [min(extent, 2) for extent in value]
    if isinstance(value, list | tuple):
        return [int(each > 0) if name == "pad" else _small(name, each) for each in value]
    return _ON_THE_CPU.get(name, value)
