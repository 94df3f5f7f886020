"""Convolutions and matrix products."""

from typing import Any

from fusechain._torch.call import Call, Refusal
from fusechain._torch.expression import Expr
from fusechain._torch.rules.common import RANKS, Rule, scaled


def _convolution(c: Call, operator: str, *options: str) -> Expr:
    named = {name: getattr(c, name) for name in ("bias", "stride", "padding", "dilation", "groups", *options)}
    return c.converted()(operator, c.converted("weight"), **named, mode=c.mode("conv"))


def _any_convolution(c: Call) -> Expr:
    rank = len(c.source.shape) - 2
    return (
        _convolution(c, f"conv_transpose{rank}d", "output_padding") if c.transposed else _convolution(c, f"conv{rank}d")
    )


def _product(c: Call, left: str, right: str) -> Expr:
    if "out_dtype" in c.op.arguments:
        raise Refusal("there is no rule for a product with an out_dtype")
    return c.converted(left)("matmul", c.converted(right), mode=c.mode("matmul"))


def _added_product(left: str, right: str) -> Rule:
    def rule(c: Call) -> Any:
        product = scaled(_product(c, left, right), c.alpha)
        return product if c.beta == 0 else product + scaled(c.x, c.beta)  # with beta=0, not even a NaN is read

    return rule


RULES: dict[str, Rule] = {
    **{f"conv{n}d": lambda c: _convolution(c, c.op.name) for n in RANKS},
    **{f"conv_transpose{n}d": lambda c: _convolution(c, c.op.name, "output_padding") for n in RANKS},
    "convolution": _any_convolution,
    "linear": lambda c: c.converted()("linear", c.converted("weight"), bias=c.bias, mode=c.mode("matmul")),
    "matmul": lambda c: _product(c, "self", "other"),
    "mm": lambda c: _product(c, "self", "mat2"),
    "bmm": lambda c: _product(c, "self", "mat2"),
    "mv": lambda c: _product(c, "self", "vec"),
    "dot": lambda c: _product(c, "self", "tensor"),
    "addmm": _added_product("mat1", "mat2"),
    "addmv": _added_product("mat", "vec"),
    "baddbmm": _added_product("batch1", "batch2"),
}
