"""Finds what a trace's guards imply but PyTorch does not solve, by trying the values beside the traced ones.

Chain text has neither equations nor quotients. It would take the sizes that guards tie or divide for unrelated, and
each value would compile. Every relation becomes a guard too, so one that holds by chance costs only another trace.
"""

import itertools
from collections.abc import Callable, Collection
from typing import Any

from fusechain._torch.extents import LEAST_VARYING, Extents, Values
from fusechain._torch.symbolic import Size, equate, hint

_LONGEST_STEP = 4096  # which bounds the trials for one symbol


def relate_symbols(extents: Extents) -> None:
    equations = [guard.expr for guard in extents.shape_env.guards if guard.expr.is_Equality]
    for equation in equations:
        for a, b in _tied_pairs(extents, equation):
            equate(a, b + hint(a) - hint(b))

    admits = extents.guard()
    for size, step in [(size, _step_of(extents, size, admits)) for size in extents.unsolved(among=extents.positions)]:
        if step > 1:
            equate(size, step * extents.new_quotient(size, step))


def _tied_pairs(extents: Extents, equation: Any) -> list[tuple[Size, Size]]:
    """The symbols that can grow only together, as the sizes of logits and labels that meet once they are flattened."""
    sizes = extents.unsolved(among=extents.shape_env.replace(equation).free_symbols)
    if len(sizes) < 2:
        return []
    holds = extents.predicate(equation)
    bound = [size for size in sizes if not _survives_shift(extents, holds, [size], 1)]
    return [pair for pair in itertools.combinations(bound, 2) if _survives_shift(extents, holds, pair, 1)]


def _step_of(extents: Extents, size: Size, admits: Callable[[Values], bool]) -> int:
    """Its least divisor by which it can change, which is 8 after `view(-1, 8)`. Where there is none, 1."""
    value = hint(size)
    for step in range(1, min(value // LEAST_VARYING, _LONGEST_STEP) + 1):
        if value % step == 0 and any(_survives_shift(extents, admits, [size], by) for by in (step, -step)):
            return step
    return 1


def _survives_shift(extents: Extents, holds: Callable[[Values], bool], sizes: Collection[Size], distance: int) -> bool:
    try:
        return holds(extents.shifted(sizes, distance))
    except (ArithmeticError, ValueError):  # the shifted values may divide by zero, or take a negative number's root
        return False
