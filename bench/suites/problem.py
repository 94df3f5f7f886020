"""What a workload of a suite is made of."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

Function = Callable[..., Any]


@dataclass(frozen=True)
class Problem:
    """Its tensors are on the default device, and its wide floats have the default dtype."""

    function: Function
    inputs: Sequence[Any]
    peers: Mapping[str, Callable[[], Function]] = field(default_factory=dict)
    """Makers of tuned ways to do the same on a GPU. One that is named `compile` replaces the default backend's."""
    is_random: bool = False
    is_replayed: bool = False
    """From a CUDA graph, since its launches may be more than the driver's queue holds."""
    in_float64: Callable[[], Any] | None = None
    """The result, where eager's is too far from it to judge by."""
    is_float64_last_resort: bool = False
    """It takes much memory, so it is computed only for a result that is far from eager's."""
    step: Function | None = None
    """For training: takes a contender's function and the inputs, runs both passes, and returns the gradients."""

    def call(self, run: Function) -> Any:
        return self.step(run, *self.inputs) if self.step else run(*self.inputs)


class Workload(NamedTuple):
    computes: str
    """For its row in the docs, in Markdown."""
    make: Callable[[], Problem]


Suite = dict[str, Workload]


@contextlib.contextmanager
def default_dtype(dtype: Any) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def weight(outputs: int, inputs: int) -> Any:
    """One that keeps the variance of its input."""
    return torch.randn(outputs, inputs) / math.sqrt(inputs)
