"""Values of a chain under construction."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch

from fusechain._torch.expression.formulas import Formulas
from fusechain._torch.symbolic import Size, pin
from fusechain._torch.tensors import Scalar, Tensor, leaves, map_leaves

_serials = itertools.count()
_LARGEST_VARYING = 1 << 30  # as in the library
# The arguments for which chain text takes formulas, by position or name. Any other must have one value.
_SIZES: set[tuple[str, int | str]] = {
    ("reshape", 1),
    ("expand", 1),
    ("unflatten", 2),
    ("narrow", 2),
    ("narrow", 3),
    ("pad", 1),
}
_SIZES |= {("arange", 0), ("arange", 1), ("tril", 1), ("triu", 1), ("one_hot", 1), ("interpolate", "size")}
_SIZES |= {("slice_scatter", 3), ("slice_scatter", 4)}
_SIZES |= {(f"adaptive_{kind}_pool{n}d", 1) for kind in ("avg", "max") for n in (1, 2, 3)}
_SIZES |= {("layer_norm", "normalized_shape"), ("rms_norm", "normalized_shape")}


class Refusal(Exception):
    """A step cannot join a chain. The message says why."""


class Expr:
    """An operator of the chain text with its arguments, or an input. `x("relu")` is `x -> relu`.

    Any float argument of a call may arrive as an Expr, once Dynamo has made it symbolic. So a rule that asks Python
    about the value of an Expr is refused, rather than given an answer that holds for no launch.
    """

    def __init__(self, operator: str, *args: Any, **options: Any) -> None:
        self.serial = next(_serials)
        self.operator = operator
        self.args = tuple(self._argument(position, value) for position, value in enumerate(args))
        self.options = {name: self._argument(name, value) for name, value in options.items() if value is not None}
        self.needs_gradient: bool = operator != "detach" and any(each.needs_gradient for each in self.operands)

    def _argument(self, place: int | str, value: Any) -> Any:
        return value if (self.operator, place) in _SIZES else map_leaves(pin, value)

    @property
    def operands(self) -> list[Expr]:
        return [each for each in leaves((self.args, self.options)) if isinstance(each, Expr)]

    def __call__(self, operator: str, *args: Any, **options: Any) -> Expr:
        return Expr(operator, self, *args, **options)

    def __add__(self, other: Expr | float) -> Expr:
        return self("add", other)

    def __sub__(self, other: Expr | float) -> Expr:
        return self("sub", other)

    def __rsub__(self, other: float) -> Expr:
        return Expr("sub", other, self)

    def __mul__(self, other: Expr | float) -> Expr:
        return self("mul", other)

    def __truediv__(self, other: Expr | float) -> Expr:
        return self("div", other)

    def __neg__(self) -> Expr:
        return self("neg")

    def _refuse_to_tell(self, other: object = None) -> NoReturn:
        raise Refusal("it depends on a number that is known only when the graph runs")

    __bool__ = __float__ = __index__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_to_tell
    __hash__ = object.__hash__


class Input(Expr):
    """A tensor in memory or, if `is_number`, a number passed at launch."""

    def __init__(
        self, source: Tensor | Scalar, is_number: bool, is_frozen: bool = False, needs_gradient: bool = False
    ) -> None:
        super().__init__("input")
        self.source = source
        self.is_number = is_number
        self.is_frozen = is_frozen
        self.needs_gradient = needs_gradient


class Seed(Input):
    """An integer that is drawn from PyTorch's generator before each launch."""

    def __init__(self, source: Tensor) -> None:
        super().__init__(source, is_number=False)


class OneOfTwo(Expr):
    """The values, or with `is_second` the indices, of an operator that gives both."""

    def __init__(self, is_second: bool, operator: str, *args: Any, **options: Any) -> None:
        super().__init__(operator, *args, **options)
        self.is_second = is_second


def arange(*limits: Any) -> Expr:
    formulas = Formulas()
    for limit in limits:
        if isinstance(limit, torch.SymInt):
            formulas.spell(limit)
    if any(size > _LARGEST_VARYING for size in formulas.sizes.values()):
        raise Refusal("it takes an integer that varies above 2^30, so each value would cost a compile")
    return Expr("arange", *limits)


def whole_number(value: Size) -> Expr:
    """As an int64 without dimensions. A launch scalar would be a float."""
    return arange(value, value + 1)("squeeze", 0)


def detached(value: Expr) -> Expr:
    return value("detach") if value.needs_gradient else value


def gradient_sources(value: Expr) -> set[Input]:
    """The inputs that a gradient reaches from it."""
    return {each for each in upstream([value], lambda each: each.needs_gradient) if isinstance(each, Input)}


def upstream(roots: Iterable[Expr], counts: Callable[[Expr], bool] = lambda _: True) -> list[Expr]:
    """`roots` and what they depend on through values that count, in the order of their making."""
    found = set(filter(counts, roots))
    pending = list(found)
    while pending:
        operands = set(filter(counts, pending.pop().operands)) - found
        pending += operands
        found |= operands
    return sorted(found, key=lambda value: value.serial)
