"""Views, and rearrangements of one tensor."""

import itertools
import math

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr, Refusal
from fusechain._torch.expression.values import detached
from fusechain._torch.rules.common import Rule, move, same
from fusechain._torch.symbolic import Size, form


def _reshape(c: Call) -> Expr:
    c.traced("dim")
    if c.result.dtype != c.source.dtype:
        raise Refusal("it reads the bits of one dtype as another")
    return c.x("reshape", c.result.shape)


def position(index: Size, extent: Size) -> Size:
    """An index from the start, within bounds."""
    return max(index + extent, 0) if index < 0 else min(index, extent)


def _slice(c: Call) -> Expr:
    dim, extent = c.dim % len(c.source.shape), c.source.shape[c.dim]
    start, step, length = position(c.start or 0, extent), int(c.step), c.result.shape[dim]
    c.traced("end")
    if step == 1:
        return c.x if form(length) == form(extent) else c.x("narrow", dim, start, length)
    return c.x("narrow", dim, start, (length - 1) * step + 1 if length > 0 else 0)("slice", dim, step=step)


def _split(c: Call) -> tuple[Expr, ...]:
    lengths = [piece.shape[c.dim] for piece in c.op.result]
    starts = itertools.accumulate(lengths, initial=0)
    return tuple(c.x("narrow", c.dim, start, length) for start, length in zip(starts, lengths, strict=False))


def _select(c: Call, index: Size) -> Expr:
    return c.x("narrow", c.dim, position(index, c.source.shape[c.dim]), 1)("reshape", c.result.shape)


def _repeat(c: Call) -> Expr:
    shape = (1,) * (len(c.result.shape) - len(c.source.shape)) + c.source.shape
    x = c.x("reshape", shape)
    for dim, (before, after) in enumerate(zip(shape, c.result.shape, strict=True)):
        if before != after:
            size: list[Size] = [-1] * (len(shape) + 1)
            size[dim] = after // before
            x = x("unsqueeze", dim)("expand", size)("flatten", dim, dim + 1)
    return x


def _pixel_shuffle(c: Call) -> Expr:
    factor, (channels, height, width) = c.upscale_factor, c.result.shape[-3:]
    blocks = c.x(
        "reshape", [math.prod(c.result.shape[:-3]), channels, factor, factor, height // factor, width // factor]
    )
    return blocks("permute", [0, 1, 4, 2, 5, 3])("reshape", c.result.shape)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze"), _reshape),
    "alias": lambda c: c.x,
    "detach": lambda c: detached(c.x),
    **dict.fromkeys(("split", "split_with_sizes"), _split),
    "permute": same("permute", "dims"),
    "transpose": same("transpose", "dim0", "dim1"),
    "t": lambda c: c.x("transpose", 0, -1),
    "expand": lambda c: c.x("expand", c.result.shape),
    "slice": _slice,
    "select": lambda c: _select(c, c.index),
    "unbind": lambda c: tuple(_select(c, index) for index in range(len(c.op.result))),
    "repeat": move(_repeat),
    "pixel_shuffle": move(_pixel_shuffle),
}
