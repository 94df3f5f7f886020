"""Comparisons, logic and choices between values."""

import math

import torch

from fusechain._torch.call import Call, Refusal
from fusechain._torch.expression import Expr
from fusechain._torch.rules.common import Rule, same
from fusechain._torch.steps import DTYPES, Tensor


def _comparison(operator: str) -> Rule:
    def rule(c: Call) -> Expr:
        # A chain rounds only where it stores, but whether two values are equal depends on both being rounded.
        other = c.traced("other")
        is_number = not isinstance(other, Tensor) or (other.shape == () != c.source.shape)
        if c.source.dtype in (torch.float16, torch.bfloat16) and (is_number or other.dtype == c.source.dtype):
            dtype = DTYPES[c.source.dtype]
            return c.x("cast", dtype)(operator, Expr("cast", c.operand("other"), dtype))
        return c.x(operator, c.operand("other"))

    return rule


def _logical(operator: str) -> Rule:
    return lambda c: c.x("cast", "bool")(operator, Expr("cast", c.operand("other"), "bool"))


def _skipping_nan(a: Expr, operator: str, b: Expr) -> Expr:
    return a("ne", a)("where", b, b("ne", b)("where", a, a(operator, b)))


def _nan_to_num(c: Call) -> Expr:
    most, x = torch.finfo(c.result.dtype).max if c.dtype != "bool" else 1, c.x("cast", c.dtype)
    above, below = most if c.posinf is None else c.posinf, -most if c.neginf is None else c.neginf
    bounded = x("eq", math.inf)("where", above, x("eq", -math.inf)("where", below, x))
    return x("ne", x)("where", c.nan or 0, bounded)


def _assign_under_mask(c: Call) -> Expr:
    """`x[mask] = number`"""
    mask, *others = c.traced("indices")
    if others or mask is None or mask.dtype != torch.bool or mask.shape != c.source.shape or c.traced("values").shape:
        raise Refusal("there is no rule for indexing with tensors")
    return c.x("masked_fill", c.read(mask), c.values)


RULES: dict[str, Rule] = {
    **{name: _comparison(name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **dict.fromkeys(("sign", "sgn"), lambda c: c.x("gt", 0)("cast", c.dtype) - c.x("lt", 0)("cast", c.dtype)),
    "fmax": lambda c: _skipping_nan(c.x, "maximum", c.other),
    "fmin": lambda c: _skipping_nan(c.x, "minimum", c.other),
    "nan_to_num": _nan_to_num,
    "clamp": same("clamp", "min", "max"),
    "clamp_min": same("clamp", "min"),
    "clamp_max": same("clamp", "max"),
    "isnan": lambda c: c.x("ne", c.x),
    "isinf": lambda c: c.x("abs")("eq", math.inf),
    "where.self": lambda c: c.x("where", c.self, c.other),
    "masked_fill": lambda c: c.x("masked_fill", c.mask, c.operand("value")),
    "index_put": _assign_under_mask,
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda c: c.x("eq", 0)),
    **dict.fromkeys(("logical_and", "bitwise_and"), _logical("minimum")),
    **dict.fromkeys(("logical_or", "bitwise_or"), _logical("maximum")),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), _logical("ne")),
}
