"""What a workload of a suite is made of."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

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


Suite = dict[str, Callable[[], Problem]]


def weight(outputs: int, inputs: int) -> Any:
    """One that keeps the variance of its input."""
    return torch.randn(outputs, inputs) / math.sqrt(inputs)
