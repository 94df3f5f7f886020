"""Arithmetic and the elementary functions."""

import math

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr
from fusechain._torch.rules.common import Rule, same, scaled


def _binary(operator: str, other: str = "other") -> Rule:
    return lambda c: c.x(operator, c.operand(other))


def _expm1(x: Expr) -> Expr:
    """ELU is the one operator that has it, and only below zero."""
    return x("gt", 0)("where", -(-x)("elu") * x("exp"), x("elu"))


def _logaddexp(c: Call) -> Expr:
    gap = c.x("eq", c.other)("where", 0, (c.x - c.other)("abs"))  # equal infinities have no difference
    return c.x("maximum", c.other) + (-gap)("exp")("log1p")


_UNARY = "neg abs sqrt rsqrt reciprocal exp log log1p erf sin cos tanh sigmoid"


RULES: dict[str, Rule] = {
    **{name: same(name) for name in _UNARY.split()},
    **{name: _binary(name) for name in ("mul", "div", "minimum", "maximum")},
    "add": lambda c: c.x + scaled(c.operand("other"), c.operand("alpha")),
    "sub": lambda c: c.x - scaled(c.operand("other"), c.operand("alpha")),
    "rsub": lambda c: Expr("sub", c.operand("other"), scaled(c.x, c.operand("alpha"))),
    "addcmul": lambda c: c.x + scaled(c.tensor1 * c.tensor2, c.value),
    "addcdiv": lambda c: c.x + scaled(c.tensor1 / c.tensor2, c.value),
    "lerp": lambda c: c.x + (c.end - c.x) * c.weight,
    "pow": _binary("pow", "exponent"),
    "exp2": lambda c: Expr("pow", 2, c.x),
    "expm1": lambda c: _expm1(c.x),
    "log2": lambda c: c.x("log") / math.log(2),
    "log10": lambda c: c.x("log") / math.log(10),
    "logit": lambda c: (c.x / (1 - c.x))("log"),
    "tan": lambda c: c.x("sin") / c.x("cos"),
    "sinh": lambda c: (_expm1(c.x) - _expm1(-c.x)) * 0.5,
    "cosh": lambda c: (c.x("exp") + (-c.x)("exp")) * 0.5,
    "logaddexp": _logaddexp,
}
