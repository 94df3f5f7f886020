"""Finds what a trace's guards imply but PyTorch does not solve, by trying the values beside the traced ones.

Chain text has neither equations nor quotients. To it such sizes would be unrelated, and each value would compile. Every
relation becomes a guard too, so one that holds by chance costs only another trace.
"""

import itertools
from collections.abc import Callable

from fusechain._torch.extents import LEAST_VARYING, Extents, Values
from fusechain._torch.symbolic import Size, equate, hint

_LONGEST_STEP = 4096


def relate_symbols(extents: Extents) -> None:
    _tie_pairs(extents)
    _count_in_steps(extents)


def _tie_pairs(extents: Extents) -> None:
    """Those that can change only together, as the sizes of logits and labels that meet once they are flattened."""
    admits = extents.guard()
    held = [size for size in extents.unsolved() if _step(extents, admits, size) is None]
    for a, b in [pair for pair in itertools.combinations(held, 2) if _step(extents, admits, *pair)]:
        equate(a, b + hint(a) - hint(b))


def _count_in_steps(extents: Extents) -> None:
    """After `view(-1, 8)` or `chunk(2)`, a symbol is a multiple of a new one."""
    admits = extents.guard()
    for size, step in [(size, _step(extents, admits, size)) for size in extents.unsolved()]:
        if step is not None and step > 1:
            equate(size, step * extents.new_quotient(size, step))


def _step(extents: Extents, admits: Callable[[Values], bool], *sizes: Size) -> int | None:
    """The least divisor of the first by which all of them can change at once."""
    value = hint(sizes[0])
    for step in range(1, min(value // LEAST_VARYING, _LONGEST_STEP) + 1):
        if value % step == 0 and any(admits(extents.shifted(sizes, distance)) for distance in (step, -step)):
            return step
    return None
