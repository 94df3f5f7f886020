"""Turns one ATen call into values of a chain."""

from collections.abc import Callable, Collection

import torch

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr, Refusal
from fusechain._torch.expression.rounding import exact, is_cast, stored
from fusechain._torch.promotion import HALVES, common_dtype
from fusechain._torch.rehearsal import overload_of, rehearse
from fusechain._torch.rules import rule_for
from fusechain._torch.steps import DTYPES, Op, Scalar, Tensor, tensors_in


def translate(op: Op, read: Callable[[Tensor | Scalar], Expr], tf32: Collection[str]) -> dict[Tensor, Expr]:
    """The value of each result that a chain can give, from those that `read` gives the arguments. Raises Refusal."""
    rule = rule_for(op.schema)
    if rule is None:
        raise Refusal(f"there is no rule for {op.name}")
    call = Call(op, read, tf32)
    rehearse(op)
    values = rule(call)
    call.refuse_ignored_options()
    pairs = zip(tensors_in(op.result), values if isinstance(values, tuple) else [values], strict=True)
    return {tensor: value if op.is_view else _as_result(call, value) for tensor, value in pairs if value is not None}


def number_as(tensor: Tensor, number: Expr | float) -> Expr:
    """The value of a tensor that holds one number."""
    value = Expr("cast", number, DTYPES[tensor.dtype]) if tensor.dtype in DTYPES else Expr("mul", number, 1)
    return value("expand", tensor.shape) if tensor.shape else value


def _as_result(c: Call, value: Expr) -> Expr:
    """Settles a mixture of dtypes as the trace did, which matters in place: `half += single` stays half."""
    if any(tensor.dtype != c.result.dtype for tensor in tensors_in(c.op.arguments)):
        if "out" in c.op.arguments and torch.Tag.pointwise in overload_of(c.op).tags:
            computed = common_dtype(operand for name, operand in c.op.arguments.items() if name != "out")
            value = value("cast", DTYPES[computed]) if computed in HALVES and c.dtype != "bool" else value
        value = value if is_cast(value, c.dtype) else value("cast", c.dtype)
    return exact(value) if c.dtype == "bool" else stored(value, c.dtype)  # whatever makes a mask is a step
