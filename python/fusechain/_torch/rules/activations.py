"""Activation functions."""

from typing import Any

from fusechain._torch.call import Call, Refusal
from fusechain._torch.expression import Expr
from fusechain._torch.rules.arithmetic import _expm1
from fusechain._torch.rules.common import Rule, same, scaled


def _rrelu(c: Call) -> Expr:
    if c.training:
        raise Refusal("it draws random numbers")
    return c.x("leaky_relu", (c.lower + c.upper) / 2)


def _elu(c: Call) -> Any:
    if c.input_scale != 1:
        raise Refusal("there is no rule for elu with an input_scale")
    return scaled(c.x("elu", c.alpha), c.scale)


def _glu(c: Call) -> Expr:
    half = c.result.shape[c.dim]
    return c.x("narrow", c.dim, 0, half) * c.x("narrow", c.dim, half, half)("sigmoid")


RULES: dict[str, Rule] = {
    **{name: same(name) for name in ("relu", "relu6", "selu", "silu", "mish", "hardsigmoid", "hardswish")},
    "leaky_relu": same("leaky_relu", "negative_slope"),
    "gelu": same("gelu", "approximate"),
    "softplus": same("softplus", "beta", "threshold"),
    "hardtanh": same("hardtanh", "min_val", "max_val"),
    "elu": _elu,
    "celu": lambda c: c.x("gt", 0)("where", c.x, _expm1(c.x / c.alpha) * c.alpha),
    "rrelu": _rrelu,
    "_prelu_kernel": lambda c: c.x("gt", 0)("where", c.x, c.x * c.weight),
    "threshold": lambda c: c.x("le", c.threshold)("where", c.value, c.x),
    "hardshrink": lambda c: c.x("abs")("le", c.lambd)("where", 0, c.x),
    "softshrink": lambda c: c.x - c.x("clamp", Expr("neg", c.lambd), c.lambd),
    "log_sigmoid": lambda c: c.x("minimum", 0) - (-c.x("abs"))("exp")("log1p"),
    "glu": _glu,
}
