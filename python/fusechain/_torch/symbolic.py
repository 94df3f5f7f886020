"""Numbers that follow from the extents that vary, which are PyTorch's SymInt and its kin.

Each has a *hint*, its value in the call that is traced. Asking Python about one, as `if n > 8` or `range(n)` does,
gives the hint's answer and leaves a guard, so that no trace serves a call for which the answer is another.
"""

from typing import Any

import torch

Size = Any
"""An int or a SymInt."""

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def hint(value: Any) -> Any:
    """Its value in the traced call, without a guard. None if it depends on the values in a tensor."""
    return value.node.hint if isinstance(value, SYMBOLIC) else value


def simplified(value: Any) -> Any:
    """A plain number, if the guards so far leave it only one value."""
    return hint(value) if isinstance(value, SYMBOLIC) and value.node.expr.is_number else value


def pin(value: Any) -> Any:
    """Adds guards that hold each of its symbols to this call's value, and returns its hint."""
    if isinstance(value, SYMBOLIC):
        for symbol in value.node.expr.free_symbols:
            value.node.shape_env.evaluate_expr(symbol)
    return hint(value)


def equate(a: Size, b: Size) -> None:
    """If they are equal in this call, adds a guard after which one stands for both."""
    if hint(a) == hint(b):
        bool(a == b)


def form(value: Any) -> Any:
    """Stands for it in a key: hashable, compared without a guard, and not changed by later guards."""
    return value.node._expr if isinstance(value, SYMBOLIC) else value
