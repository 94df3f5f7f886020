"""Compares results with float64."""

import math
from collections.abc import Collection

import torch

import fusechain
from bench.peers import without_cudnn_tuning
from bench.tensors import Tensors, distance
from bench.to_torch import to_torch
from bench.workloads import Case

# Relative L2 errors that rounding can explain, even where eager PyTorch happens to be more exact.
_ROUNDING = {"f32": 1e-5, "tf32": 2e-3, "bf16": 1e-2}


def is_acceptable(mode: str, error: float, eager_error: float) -> bool:
    return error <= max(_ROUNDING[mode], 2 * eager_error if math.isfinite(eager_error) else 0)


class Reference:
    """A case's outputs and updated inputs: whole from PyTorch, or where they do not fit the GPU, sampled on the CPU."""

    def __init__(self, case: Case, inputs: Tensors, updated: Collection[str]) -> None:
        self._indices: Tensors = {}
        try:
            self._values = _whole(case, inputs, updated)
        except RuntimeError:  # out of memory, or too large for a float64 kernel
            self._values = {}
        if not self._values:
            self._sample(case, inputs)

    @property
    def is_sampled(self) -> bool:
        return bool(self._indices)

    def error(self, results: Tensors) -> float:
        """The largest relative L2 error of any result. NaN counts as infinite."""
        errors = []
        for name, expected in self._values.items():
            actual = results[name].take(self._indices[name]) if self.is_sampled else results[name]
            error = distance(actual, expected)
            errors.append(math.inf if math.isnan(error) else error)
        return max(errors)

    def _sample(self, case: Case, inputs: Tensors) -> None:
        device = next(iter(inputs.values())).device
        evaluator = fusechain.Evaluator(case.workload.chain, **{name: value.cpu() for name, value in inputs.items()})
        for name in evaluator.results:
            self._indices[name], self._values[name] = (torch.tensor(a, device=device) for a in evaluator.sample(name))


def _whole(case: Case, inputs: Tensors, updated: Collection[str]) -> Tensors:
    wide = {name: value.double() if value.is_floating_point() else value for name, value in inputs.items()}
    chain = to_torch(case.workload.chain, list(wide), exact=True)
    with without_cudnn_tuning():
        return chain(*wide.values()) | {name: wide[name] for name in updated}
