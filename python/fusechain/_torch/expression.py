"""Values of a chain under construction, and their text."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from fusechain._torch.steps import Scalar, Tensor

_serials = itertools.count()


class Expr:
    """An operator of the chain text with its arguments, or an input. `x("relu")` is `x -> relu`."""

    def __init__(self, operator: str, *args: Any, **options: Any) -> None:
        self.serial = next(_serials)
        self.operator = operator
        self.args = args
        self.options = {name: value for name, value in options.items() if value is not None}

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


class Input(Expr):
    """A tensor in memory or, if `is_number`, a number passed at launch."""

    def __init__(self, source: Tensor | Scalar, is_number: bool) -> None:
        super().__init__("input")
        self.source = source
        self.is_number = is_number


def to_text(outputs: Sequence[Expr], effects: Iterable[Expr]) -> tuple[str, list[Input]]:
    """The chain that computes `outputs` and `effects`, and its inputs in the order in which they bind."""
    needed = _needed([*outputs, *effects])
    inputs = [value for value in needed if isinstance(value, Input)]
    names: dict[Expr, str] = {value: f"x{i}" for i, value in enumerate(inputs)}
    lines = [f"{'scalar' if value.is_number else 'input'} {names[value]}" for value in inputs]

    def spell(value: Any) -> str:
        if isinstance(value, Expr):
            return names[value]
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(str, value))}]"
        return f'"{value}"' if isinstance(value, str) else str(value).lower()

    for i, value in enumerate(value for value in needed if not isinstance(value, Input)):
        names[value] = f"v{i}"
        first, *rest = *map(spell, value.args), *(f"{name}={spell(each)}" for name, each in value.options.items())
        lines.append(f"v{i} = {first} -> {value.operator}" + (f"({', '.join(rest)})" if rest else ""))
    lines += [f"y{i} = {names[value]}" for i, value in enumerate(outputs)]
    lines.append("return " + ", ".join(f"y{i}" for i in range(len(outputs))))
    return "\n".join(lines), inputs


def _needed(roots: list[Expr]) -> list[Expr]:
    """`roots` and what they depend on, in the order of their making."""
    found = set(roots)
    while roots:
        value = roots.pop()
        operands = {each for each in (*value.args, *value.options.values()) if isinstance(each, Expr)}
        roots += operands - found
        found |= operands
    return sorted(found, key=lambda value: value.serial)
