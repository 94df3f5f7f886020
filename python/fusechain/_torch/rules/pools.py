"""Pools and interpolation."""

import math

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr, Refusal
from fusechain._torch.rules.common import RANKS, Rule, move
from fusechain._torch.symbolic import hint


def _input(c: Call) -> Expr:
    if c.result.dtype != c.source.dtype:
        raise Refusal("its result has another dtype than its input")
    return c.x


def _pool(*options: str) -> Rule:
    names = ("stride", "padding", "ceil_mode", *options)
    return lambda c: _input(c)(c.op.name, c.kernel_size, **{name: getattr(c, name) for name in names})


def _adaptive_pool(c: Call) -> Expr:
    return _input(c)(c.op.name, list(c.result.shape[-len(c.output_size) :]))


def _interpolate(mode: str) -> Rule:
    def rule(c: Call) -> Expr:
        c.traced("output_size")
        before, after = c.source.shape[2:], c.result.shape[2:]
        names = [name for name in c.op.arguments if name.startswith("scales")]
        scales = c.traced("scale_factors") or [c.traced(name) for name in names]
        if all(scale is None for scale in scales):
            return _input(c)("interpolate", size=list(after), mode=mode, align_corners=c.align_corners)
        pairs = zip(before, after, scales, strict=True)
        if not all(
            isinstance(scale, float) and math.floor(hint(old) * scale) == hint(new) for old, new, scale in pairs
        ):
            raise Refusal("its scales do not give its size")
        whole = (1, 2) if mode.startswith("nearest") else (1,)
        for old, new, scale in zip(before, after, scales, strict=True):
            if scale % 1 and math.floor(scale) in whole and new == old * math.floor(scale):
                raise Refusal("only some of PyTorch's kernels take its scale for a whole number, as its size suggests")
        return _input(c)("interpolate", scale_factor=scales, mode=mode, align_corners=c.align_corners)

    return rule


RULES: dict[str, Rule] = {
    **{f"max_pool{n}d": _pool("dilation") for n in RANKS},
    **{f"avg_pool{n}d": _pool("count_include_pad", "divisor_override") for n in RANKS},
    **{f"adaptive_avg_pool{n}d": _adaptive_pool for n in RANKS},
    **{f"adaptive_max_pool{n}d": lambda c: (_adaptive_pool(c), None) for n in RANKS},
    **{f"upsample_nearest{n}d": move(_interpolate("nearest")) for n in RANKS},
    **{f"_upsample_nearest_exact{n}d": move(_interpolate("nearest-exact")) for n in RANKS},
    **{f"upsample_{mode}{n}d": _interpolate(mode) for n, mode in enumerate(("linear", "bilinear", "trilinear"), 1)},
}
