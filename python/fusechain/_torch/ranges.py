"""Gets the kernels of all of a graph's chains ready when an extent reaches a new range."""

import functools
from collections.abc import Sequence
from typing import Any

from fusechain._torch import plans
from fusechain._torch.chain import Chain
from fusechain._torch.extents import Extents, Values
from fusechain._torch.options import Options
from fusechain._torch.partition import Part


class Ranges:
    """Left to their launches, chains would compile one after another, and a refusal would come halfway through a call.

    It goes by doublings, as the library does. Where that divides one further, the launch compiles.
    """

    def __init__(self, parts: list[Part], extents: Extents, options: Options) -> None:
        self._chains = [part for part in parts if isinstance(part, Chain) and part.spelling.sizes]
        self._extents = extents
        self._options = options
        self._have_kernels = {_doublings(extents.traced): True}

    def have_kernels(self, values: Values, arguments: Sequence[Any]) -> bool:
        """For a call that passes the trace's guards."""
        doublings = _doublings(values)
        if doublings not in self._have_kernels:
            evaluate = functools.partial(self._extents.evaluate, arguments=arguments)
            self._have_kernels[doublings] = not plans.problems_with(self._chains, self._options, evaluate)
        return self._have_kernels[doublings]


def _doublings(values: Values) -> tuple[int, ...]:
    return tuple([(value - 1).bit_length() for value in values])
