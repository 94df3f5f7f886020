"""The float64 reference on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from fusechain import _core

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class HostTensor(NamedTuple):
    """A result in float64, or in int64 if it is of integers, beside the spec that a kernel would give it."""

    spec: _core.TensorSpec
    values: NDArray[np.float64] | NDArray[np.int64]


class Evaluation(NamedTuple):
    """The results of a chain, by name."""

    outputs: dict[str, HostTensor]
    updated: dict[str, HostTensor]
    """The new values of the inputs that a launch would change in place."""


def evaluate(text: str, /, *args: _core._Argument, **kwargs: _core._Argument) -> Evaluation:
    """Computes a chain in float64 from CPU arrays and numbers, which it does not change."""
    outputs, updated = _core.evaluate(text, *args, **kwargs)
    return Evaluation(
        {name: HostTensor(*result) for name, result in outputs.items()},
        {name: HostTensor(*result) for name, result in updated.items()},
    )
