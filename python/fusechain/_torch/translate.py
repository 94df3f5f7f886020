"""Turns one ATen call into values of a chain."""

from collections.abc import Callable, Collection
from typing import Any

from fusechain._torch.call import Call, Refusal
from fusechain._torch.expression import Expr
from fusechain._torch.rules import rule_for
from fusechain._torch.steps import DTYPES, Op, Scalar, Tensor, tensors_in


def translate(op: Op, read: Callable[[Tensor | Scalar], Expr], tf32: Collection[str]) -> dict[Tensor, Expr]:
    """The value of each result that a chain can give, from those that `read` gives the arguments. Raises Refusal."""
    rule = rule_for(op.schema)
    if rule is None:
        raise Refusal(f"there is no rule for {op.name}")
    call = Call(op, read, tf32)
    values = rule(call)
    call.refuse_ignored_options()
    if not op.is_view and any(tensor.dtype != call.result.dtype for tensor in tensors_in(op.arguments)):
        values = _cast(values, call.dtype)
    pairs = zip(tensors_in(op.result), values if isinstance(values, tuple) else [values], strict=True)
    return {tensor: value for tensor, value in pairs if value is not None}


def number_as(tensor: Tensor, number: Expr | float) -> Expr:
    """The value of a tensor that holds one number."""
    value = Expr("cast", number, DTYPES[tensor.dtype]) if tensor.dtype in DTYPES else Expr("mul", number, 1)
    return value("expand", tensor.shape) if tensor.shape else value


def _cast(values: Any, dtype: str) -> Any:
    """Settles a mixture of dtypes as the trace did, which matters in place: `half += single` stays half."""
    if isinstance(values, tuple):
        return tuple(value and _cast(value, dtype) for value in values)
    return values if values.operator == "cast" and values.args[1] == dtype else values("cast", dtype)
