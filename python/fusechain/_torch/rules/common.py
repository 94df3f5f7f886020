"""What the rules of several families are written with."""

from collections.abc import Callable
from typing import Any

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr

Rule = Callable[[Call], Any]
RANKS = (1, 2, 3)


def same(operator: str, *options: str) -> Rule:
    """The chain's operator means the same, and has the same names for these options."""
    return lambda c: c.x(operator, **{name: getattr(c, name) for name in options})


def scaled(value: Any, factor: Any) -> Any:
    return value if factor == 1 else Expr("mul", value, factor)
