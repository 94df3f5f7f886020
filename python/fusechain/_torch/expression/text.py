"""Spells values as chain text."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fusechain._torch.expression.formulas import Formulas
from fusechain._torch.expression.rounding import idle_marks
from fusechain._torch.expression.values import Expr, Input, OneOfTwo, upstream
from fusechain._torch.symbolic import SYMBOLIC, Size, hint, simplified
from fusechain._torch.tensors import Tensor, leaves, map_leaves


class Spelling(NamedTuple):
    text: str
    inputs: list[Input]
    """In the order in which they bind."""
    carried: list[Size]
    """The extents that no input has. After the inputs, the chain takes an unused vector of each length."""
    sizes: list[Size]
    """All the extents that vary."""


def to_text(outputs: Sequence[Expr], effects: Iterable[Expr], is_exact: bool) -> Spelling:
    """The chain that computes `outputs` and `effects`: if `is_exact`, for the traced extents alone."""
    needed = upstream([*outputs, *effects])
    inputs = [value for value in needed if isinstance(value, Input)]
    names: dict[Expr, str] = {value: f"x{i}" for i, value in enumerate(inputs)}
    idle, formulas, settled = idle_marks(needed), Formulas(), hint if is_exact else simplified

    def marks(value: Input) -> dict[int, str]:
        shape = map(settled, value.source.shape) if isinstance(value.source, Tensor) else ()
        return {dim: formulas.spell(extent) for dim, extent in enumerate(shape) if isinstance(extent, SYMBOLIC)}

    def spell(value: Any) -> str:
        if isinstance(value, Expr):
            return spell(value.args[0]) if value in idle else names[value]
        value = map_leaves(settled, value)
        if any(isinstance(leaf, SYMBOLIC) for leaf in leaves(value)):
            return spell(", ".join(map(formulas.spell, leaves(value))))
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(spell, value))}]"
        return f'"{value}"' if isinstance(value, str) else str(value).lower()

    varying = {names[value]: marks(value) for value in inputs}
    body = []
    for i, value in enumerate(value for value in needed if not isinstance(value, Input) and value not in idle):
        names[value] = f"v{i}"
        first, *rest = *map(spell, value.args), *(f"{name}={spell(each)}" for name, each in value.options.items())
        targets = f"v{i}" if not isinstance(value, OneOfTwo) else f"_, v{i}" if value.is_second else f"v{i}, _"
        body.append(f"{targets} = {first} -> {value.operator}" + (f"({', '.join(rest)})" if rest else ""))
    body += [f"y{i} = {spell(value)}" for i, value in enumerate(outputs)]
    body.append("return" + ",".join(f" y{i}" for i in range(len(outputs))))

    whole = {formula for dims in varying.values() for formula in dims.values()}
    carried = [name for name in formulas.sizes if name not in whole]
    varying |= {f"{name}_carrier": {0: name} for name in carried}
    lines = [f"{'scalar' if value.is_number else 'input'} {names[value]}" for value in inputs]
    lines += [f"input {name}_carrier" for name in carried]
    lines += [_varying(name, dims) for name, dims in varying.items() if dims]
    lines += [f"constant {names[value]}" for value in inputs if value.is_frozen]
    sizes = formulas.sizes
    return Spelling("\n".join(lines + body), inputs, [sizes[name] for name in carried], list(sizes.values()))


def _varying(name: str, dims: dict[int, str]) -> str:
    marks = ", ".join(f'{dim}="{formula}"' for dim, formula in dims.items())
    return f"varying {name}({marks})"
