"""Comparisons, logic and choices between values."""

import math
from typing import Any

import torch

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr, Refusal
from fusechain._torch.promotion import common_dtype, is_integer
from fusechain._torch.rules.common import Rule, binary, move, same, step


def _logical(operator: str) -> Rule:
    return step(lambda c: Expr(operator, *(Expr("cast", each, "bool") for each in c.promoted("self", "other"))))


def _skipping_nan(operator: str) -> Rule:
    def rule(c: Call) -> Any:
        a, b = c.promoted("self", "other")
        extreme = a(operator, b)
        if extreme.needs_gradient:  # a tie gives all of it to the first
            extreme = a("eq", b)("where", a, extreme)
        return a("ne", a)("where", b, b("ne", b)("where", a, extreme))

    return step(rule)


def _sign(c: Call) -> Expr:
    return c.x("gt", 0) if c.dtype == "bool" else c.x("gt", 0)("cast", c.dtype) - c.x("lt", 0)("cast", c.dtype)


def _nan_to_num(c: Call) -> Expr:
    if not c.result.dtype.is_floating_point:
        for ignored in ("nan", "posinf", "neginf"):
            c.traced(ignored)
        return c.x
    most, x = torch.finfo(c.result.dtype).max, c.x
    nan, above, below = (
        default if c.traced(name) is None else c.parameter(name)
        for name, default in [("nan", 0), ("posinf", most), ("neginf", -most)]
    )
    bounded = x("eq", math.inf)("where", above, x("eq", -math.inf)("where", below, x))
    return x("ne", x)("where", nan, bounded)


def _clamp(c: Call) -> Any:
    dtype = common_dtype(map(c.traced, ("self", "min", "max")))
    if "out" in c.op.arguments and is_integer(c.result.dtype) and dtype != c.result.dtype:
        raise Refusal("PyTorch's devices disagree on whether it converts to the dtype of its out= first")
    x, low, high = c.promoted("self", "min", "max")
    return x("clamp", min=low, max=high)


RULES: dict[str, Rule] = {
    **{name: step(binary(name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **dict.fromkeys(("sign", "sgn"), step(_sign)),
    "fmax": _skipping_nan("maximum"),
    "fmin": _skipping_nan("minimum"),
    "nan_to_num": step(move(_nan_to_num)),
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), _clamp),
    "isnan": step(lambda c: c.x("ne", c.x)),
    "isinf": step(lambda c: c.x("abs")("eq", math.inf)),
    "isposinf": step(lambda c: c.x("eq", math.inf)),
    "isneginf": step(lambda c: c.x("eq", -math.inf)),
    "where.self": move(lambda c: c.x("where", *c.promoted("self", "other")), "condition"),
    "masked_fill": move(lambda c: c.x("masked_fill", c.mask, c.parameter("value")), "mask"),
    "logical_not": step(lambda c: c.x("eq", 0)),
    "logical_and": _logical("minimum"),
    "logical_or": _logical("maximum"),
    "logical_xor": _logical("ne"),
    "bitwise_not": step(same("bitwise_not")),
    **{name: step(binary(name)) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    # The name of a rule lacks its operator's last underscore.
    **dict.fromkeys(("bitwise_left_shift", "__lshift_", "__ilshift_"), binary("bitwise_left_shift")),
    **dict.fromkeys(("bitwise_right_shift", "__rshift_", "__irshift_"), binary("bitwise_right_shift")),
}
