"""Coordinates as values, and reading by index."""

from typing import Any

import torch

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr, Refusal
from fusechain._torch.expression.values import arange, detached
from fusechain._torch.promotion import is_integer
from fusechain._torch.rules.common import Rule, move, same


def listed_indices(c: Call) -> list[Expr | None]:
    """Those of `x[i, :, j]`."""
    if any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in c.traced("indices")):
        raise Refusal("it indexes with a mask, which picks an unknown number of elements")
    return [x and c.indices(x) for x in c.traced("indices")]


def _arange(c: Call) -> Expr:
    limits: list[Any] = [c.start or 0, c.end, 1 if c.traced("step") is None else c.step]
    if any(isinstance(x, Expr | torch.SymFloat) for x in limits):
        raise Refusal("it depends on a number that is known only when the graph runs")
    if is_integer(c.result.dtype) and any(isinstance(x, float) for x in limits):
        raise Refusal("it counts integers between floats")
    start, end, step = (int(x) if isinstance(x, bool) else x for x in limits)
    return arange(start, end, step)("cast", c.dtype)


def _embedding(c: Call) -> Expr:
    indices, padding = c.indices(c.traced("indices")), c.padding_idx
    rows = indices("embedding", c.weight)
    _refuse_for_gradients(c, rows, "scale_grad_by_freq", "sparse")
    if not rows.needs_gradient or padding < 0:
        return rows
    return indices("eq", padding)("unsqueeze", -1)("where", detached(rows), rows)


def _along(operator: str) -> Rule:
    def rule(c: Call) -> Expr:
        _refuse_for_gradients(c, c.x, "sparse_grad")
        return c.x(operator, c.dim, c.indices(c.traced("index")))

    return move(rule, "index")


def _refuse_for_gradients(c: Call, value: Expr, *options: str) -> None:
    for option in options:
        if c.traced(option) and value.needs_gradient:
            raise Refusal(f"there is no rule for the gradient of {c.op.name} with {option}=True")


def _one_hot(c: Call) -> Expr:
    if c.source.dtype != torch.int64:
        raise Refusal("its indices are not int64")
    return c.x("one_hot", c.num_classes)


RULES: dict[str, Rule] = {
    "arange": _arange,
    **{name: move(lambda c: c.x(c.op.name, c.diagonal)) for name in ("tril", "triu")},
    "flip": move(same("flip", "dims")),
    "roll": move(same("roll", "shifts", "dims")),
    "one_hot": _one_hot,
    "embedding": move(_embedding, "indices"),
    **{name: _along(name) for name in ("gather", "index_select")},
    "index": move(lambda c: c.x("index", listed_indices(c)), "indices"),
}
