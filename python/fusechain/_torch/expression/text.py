"""Spells values as chain text."""

from collections.abc import Iterable, Sequence
from typing import Any

from fusechain._torch.expression.rounding import idle_marks
from fusechain._torch.expression.values import Expr, Input, upstream


def to_text(outputs: Sequence[Expr], effects: Iterable[Expr]) -> tuple[str, list[Input]]:
    """The chain that computes `outputs` and `effects`, and its inputs in the order in which they bind."""
    needed = upstream([*outputs, *effects])
    inputs = [value for value in needed if isinstance(value, Input)]
    names: dict[Expr, str] = {value: f"x{i}" for i, value in enumerate(inputs)}
    lines = [f"{'scalar' if value.is_number else 'input'} {names[value]}" for value in inputs]
    idle = idle_marks(needed)

    def spell(value: Any) -> str:
        if isinstance(value, Expr):
            return spell(value.args[0]) if value in idle else names[value]
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(str, value))}]"
        return f'"{value}"' if isinstance(value, str) else str(value).lower()

    for i, value in enumerate(value for value in needed if not isinstance(value, Input) and value not in idle):
        names[value] = f"v{i}"
        first, *rest = *map(spell, value.args), *(f"{name}={spell(each)}" for name, each in value.options.items())
        lines.append(f"v{i} = {first} -> {value.operator}" + (f"({', '.join(rest)})" if rest else ""))
    lines += [f"y{i} = {spell(value)}" for i, value in enumerate(outputs)]
    lines.append("return " + ", ".join(f"y{i}" for i in range(len(outputs))))
    return "\n".join(lines), inputs
