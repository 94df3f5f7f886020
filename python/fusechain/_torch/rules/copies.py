"""Copies, casts and tensors of one number."""

from collections.abc import Callable
from typing import Any

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr
from fusechain._torch.rules.common import Rule, move


def _fill(value: Callable[[Call], Any]) -> Rule:
    return lambda c: Expr("cast", value(c), c.dtype)("expand", c.result.shape)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("clone", "_to_copy"), move(lambda c: c.x)),
    "copy": move(_fill(lambda c: c.src), "self"),
    "fill": _fill(lambda c: c.operand("value")),
    "scalar_tensor": _fill(lambda c: c.operand("s")),
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), _fill(lambda c: 0)),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), _fill(lambda c: 1)),
    **dict.fromkeys(("full", "full_like", "new_full"), _fill(lambda c: c.operand("fill_value"))),
}
