"""Pools."""

import math

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr, Refusal
from fusechain._torch.rules.common import RANKS, Rule
from fusechain._torch.symbolic import hint


def _input(c: Call) -> Expr:
    if c.result.dtype != c.source.dtype:
        raise Refusal("its result has another dtype than its input")
    return c.x


def _pool(*options: str) -> Rule:
    names = ("stride", "padding", "ceil_mode", *options)
    return lambda c: _input(c)(c.op.name, c.kernel_size, **{name: getattr(c, name) for name in names})


def _adaptive_pool(c: Call, pool: str, reduction: str) -> Expr:
    rank = len(c.output_size)
    before, after = c.source.shape[-rank:], c.result.shape[-rank:]
    if math.prod(after) == 1:
        return _input(c)(reduction, list(range(-rank, 0)), keepdim=True)
    if 0 in after or any(extent % windows for extent, windows in zip(before, after, strict=True)):
        windows, extents = list(map(hint, after)), list(map(hint, before))
        raise Refusal(f"its windows differ in size, since {windows} does not divide {extents}")
    return _input(c)(f"{pool}{rank}d", [extent // windows for extent, windows in zip(before, after, strict=True)])


RULES: dict[str, Rule] = {
    **{f"max_pool{n}d": _pool("dilation") for n in RANKS},
    **{f"avg_pool{n}d": _pool("count_include_pad", "divisor_override") for n in RANKS},
    **{f"adaptive_avg_pool{n}d": lambda c: _adaptive_pool(c, "avg_pool", "mean") for n in RANKS},
    **{f"adaptive_max_pool{n}d": lambda c: (_adaptive_pool(c, "max_pool", "amax"), None) for n in RANKS},
}
