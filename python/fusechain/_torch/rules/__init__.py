"""The table of ATen operators that a chain can express.

A rule serves the in-place and `out=` forms of its operator too, and every overload unless it names one. A composite
operator without a rule is traced through its parts, which is how `multiply`, `chunk`, `einsum` and most other spellings
arrive here. A rule for several results returns a tuple, with None for one that it cannot give.
"""

from typing import Any

from fusechain._torch.rules import (
    activations,
    arithmetic,
    attention,
    copies,
    dropout,
    indexing,
    joins,
    logic,
    losses,
    norms,
    pools,
    products,
    reductions,
    views,
    writes,
)
from fusechain._torch.rules.common import Rule
from fusechain._torch.steps import functional_name

_FAMILIES = (
    activations,
    arithmetic,
    attention,
    copies,
    dropout,
    indexing,
    joins,
    logic,
    losses,
    norms,
    pools,
    products,
    reductions,
    views,
    writes,
)
RULES: dict[str, Rule] = {name: rule for family in _FAMILIES for name, rule in family.RULES.items()}
PRODUCTS = {*products.RULES, *attention.RULES}
TAKE_FLOAT8 = {"_scaled_mm", *(name for family in (copies, indexing, joins, views, writes) for name in family.RULES)}
"""Eager has next to no arithmetic on 8-bit floats, and what it has differs between devices."""
TAKE_FLOAT8 -= {"arange", "pixel_shuffle"}  # eager refuses them, and no rehearsal would tell


def rule_for(schema: Any) -> Rule | None:
    name = functional_name(schema)
    return RULES.get(name) or RULES.get(f"{name}.{schema.overload_name or 'default'}")
