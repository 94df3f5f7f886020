"""Concatenation and padding."""

import functools
import itertools
import math

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr, Refusal
from fusechain._torch.rules.common import Rule, move
from fusechain._torch.steps import Scalar

_MOST_PIECES = 8  # of a concatenation, each element of which does the work of every piece


def _joined(c: Call, pieces: list[tuple[Expr, int]], dim: int) -> Expr:
    """Concatenates values, given with their lengths. Each is padded to the whole with what loses every comparison."""
    total = sum(length for _, length in pieces)
    starts = itertools.accumulate((length for _, length in pieces), initial=0)
    later = [0, 0] * (len(c.result.shape) - 1 - dim % len(c.result.shape))
    lowest = 0 if c.dtype == "bool" else -math.inf
    padded = [
        x("pad", [*later, start, total - start - length], value=lowest)
        for (x, length), start in zip(pieces, starts, strict=False)
    ]
    return functools.reduce(lambda a, b: a("maximum", b), padded)


def _concatenate(c: Call) -> Expr:
    """`cat` and `stack`"""
    tensors, dim = [tensor for tensor in c.traced("tensors") if tensor.elements > 0], c.dim
    if not tensors:
        return Expr("cast", 0, c.dtype)("expand", c.result.shape)
    if len(tensors) > _MOST_PIECES:
        raise Refusal(f"it joins {len(tensors)} tensors, and a chain joins at most {_MOST_PIECES}")
    if c.op.name == "stack":
        return _joined(c, [(c.converted(x)("unsqueeze", dim), 1) for x in tensors], dim)
    return _joined(c, [(c.converted(x), x.shape[dim]) for x in tensors], dim)


def _border(c: Call, x: Expr, dim: int, amount: int, is_before: bool) -> list[tuple[Expr, int]]:
    """The pieces with which a mode of `pad` continues one end of a dimension."""
    mode, extent, rank = c.traced("mode"), c.source.shape[dim], len(c.source.shape)
    if mode == "reflect":
        first = amount if is_before else extent - 2
        return [(x("narrow", dim, first - i, 1), 1) for i in range(amount)]
    if mode == "circular":
        piece = x("narrow", dim, extent - amount if is_before else 0, amount)
    else:
        piece = x("narrow", dim, 0 if is_before else extent - 1, 1)(
            "expand", [amount if each == dim else -1 for each in range(-rank, 0)]
        )
    return [(piece, amount)] if amount > 0 else []


def _pad(c: Call) -> Expr:
    x, mode, value, terms = c.x, c.traced("mode"), c.traced("value"), 1
    if isinstance(value, Scalar):
        raise Refusal("it pads with a number that is known only when the graph runs")
    if mode in (None, "constant"):
        return x("pad", c.pad, value=float(0 if value is None else value))
    for i, (before, after) in enumerate(zip(c.pad[::2], c.pad[1::2], strict=True)):
        dim = -1 - i
        pieces = [*_border(c, x, dim, before, True), (x, c.source.shape[dim]), *_border(c, x, dim, after, False)]
        terms *= len(pieces)
        if min(before, after) < 0 or terms > _MOST_PIECES**2:
            raise Refusal(f"there is no rule for {mode} padding by {c.pad}")
        x = _joined(c, pieces, dim)
    return x


RULES: dict[str, Rule] = {
    **dict.fromkeys(("cat", "stack"), move(_concatenate)),
    **dict.fromkeys(("pad", "constant_pad_nd"), move(_pad)),
}
