"""PyTorch tensors for a case."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import fusechain
from bench.to_torch import DTYPES
from bench.workloads import Case

DEVICE = "cuda"
_ELEMENTS_AT_ONCE = 1 << 26

Tensors = dict[str, Any]


def empty(spec: fusechain.TensorSpec, device: Any = None) -> Any:
    return torch.empty_strided(spec.shape, spec.strides, dtype=DTYPES[spec.dtype], device=device or DEVICE)


def random_inputs(case: Case, device: Any = None) -> Tensors:
    """Seeded and uniform: a weight (a name that starts with w) as `torch.nn` initialises one, the rest in [0, 1)."""
    torch.manual_seed(0)
    inputs = {}
    for name, spec in case.specs().items():
        bound = 1 / math.sqrt(math.prod(spec.shape[1:]))
        low, high = (-bound, bound) if name.startswith("w") else (0, 1)
        x = empty(spec, device)
        inputs[name] = x.random_(2) if spec.dtype == "bool" else x.uniform_(low, high)
    return inputs


def in_pieces(a: Any, b: Any) -> Iterator[tuple[Any, Any]]:
    """The headline tensors are too large for several temporary copies."""
    return zip(*(x.flatten().split(_ELEMENTS_AT_ONCE) for x in (a, b)), strict=True)


def distance(actual: Any, expected: Any) -> float:
    """Relative, in L2. Several tensors count as one vector, since some gradients are only noise."""
    error = size = 0.0
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if ours.shape != theirs.shape or theirs.dtype not in (ours.dtype, torch.float64):
            return math.inf
        for a, b in in_pieces(ours, theirs):
            error += float((a.double() - b).square().sum())
            size += float(b.double().square().sum())
    return math.sqrt(error / (size or 1))
