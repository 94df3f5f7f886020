"""Spells symbolic sizes as the formulas of chain text: sums of products of names and integers."""

import functools
from typing import Any

from fusechain._torch.symbolic import Size, pin


class Formulas:
    """Names symbols in the order of their first use, so that equal layers have equal text.

    A quotient, a maximum or the like gets a name of its own.
    """

    def __init__(self) -> None:
        self.sizes: dict[str, Size] = {}
        """The value of each name."""
        self._names: dict[Any, str] = {}

    def spell(self, size: Size) -> str:
        if isinstance(size, int):
            return str(size)
        terms = _terms(size.node.expr)
        shape_env = size.node.shape_env
        atoms = {atom: shape_env.create_symintnode(atom, hint=None) for _, factors in terms for atom in factors}
        if any(not factor.is_Integer for factor, _ in terms) or any(value < 0 for value in atoms.values()):
            return str(pin(size))  # a name is the extent of a dimension
        for atom, value in atoms.items():
            self.sizes.setdefault(self._names.setdefault(atom, f"s{len(self._names)}"), value)
        products = [
            "*".join([str(factor)] * (factor != 1 or not factors) + sorted(self._names[atom] for atom in factors))
            for factor, factors in terms
        ]
        if products[0].startswith("-"):
            products.insert(0, "0")
        return " + ".join(products).replace("+ -", "- ")


@functools.lru_cache(1024)
def _terms(expression: Any) -> list[tuple[Any, list[Any]]]:
    """Each as a number and its other factors."""
    terms = []
    for term in _multiplied_out(expression).as_ordered_terms():
        number, rest = term.as_coeff_Mul()
        powers = [each.as_base_exp() for each in rest.as_ordered_factors() if each != 1]
        terms.append((number, [base for base, exponent in powers for _ in range(exponent)]))
    return terms


def _multiplied_out(expression: Any) -> Any:
    """It leaves the inside of a quotient alone, which `expand` would not."""
    if expression.is_Add or expression.is_Mul or expression.is_Pow:
        return expression.func(*map(_multiplied_out, expression.args)).expand(deep=False)
    return expression
