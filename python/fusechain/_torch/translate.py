"""Turns one ATen call into values of a chain."""

from collections.abc import Callable, Collection
from typing import Any

import torch

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr, Refusal
from fusechain._torch.expression.rounding import exact, is_cast, stored
from fusechain._torch.promotion import FLOAT8, HALVES, common_dtype, is_integer
from fusechain._torch.rehearsal import rehearse
from fusechain._torch.rules import TAKE_FLOAT8, rule_for
from fusechain._torch.rules.common import Rule
from fusechain._torch.rules.writes import WRITES
from fusechain._torch.steps import Op
from fusechain._torch.tensors import DTYPES, Scalar, Tensor, tensors_in


def translate(op: Op, read: Callable[[Tensor | Scalar], Expr], tf32: Collection[str]) -> dict[Tensor, Expr]:
    """The value of each result that a chain can give, from those that `read` gives the arguments. Raises Refusal."""
    rule = rule_for(op.schema)
    if rule is None:
        raise Refusal(f"there is no rule for {op.name}")
    call = Call(op, read, tf32)
    values = _apply(rule, call)
    pairs = zip(tensors_in(op.result), values if isinstance(values, tuple) else [values], strict=True)
    results = {x: value if op.is_view else _as_result(call, x, value) for x, value in pairs if value is not None}
    if any(value.needs_gradient for value in results.values()):
        _require_a_gradient(op)
    return results


def translate_write(op: Op, read: Callable[[Tensor | Scalar], Expr]) -> Expr:
    """What stores the result of one of `WRITES` in the memory of its target."""
    effect: Expr = _apply(WRITES[op.name], Call(op, read, ()))
    return effect


def _require_a_gradient(op: Op) -> None:
    if not op.had_gradients_on and not op.is_view:
        raise Refusal(f"PyTorch hides its {op.name} from autograd")
    if any(x.dtype in FLOAT8 for x in tensors_in((op.arguments, op.result))):
        raise Refusal("there are no gradients through 8-bit floats")


def _apply(rule: Rule, call: Call) -> Any:
    op = call.op
    if op.name not in TAKE_FLOAT8 and any(x.dtype in FLOAT8 for x in tensors_in((op.arguments, op.result))):
        raise Refusal(f"there is no rule for {op.name} on 8-bit floats")
    rehearse(op)
    values = rule(call)
    call.refuse_ignored_options()
    return values


def number_as(tensor: Tensor, number: Expr | float) -> Expr:
    """The value of a tensor that holds one number."""
    value = Expr("cast", number, DTYPES[tensor.dtype]) if tensor.dtype in DTYPES else Expr("mul", number, 1)
    return value("expand", tensor.shape) if tensor.shape else value


def _as_result(c: Call, result: Tensor, value: Expr) -> Expr:
    """Settles a mixture of dtypes as the trace did, which matters in place: `half += single` stays half."""
    dtype = DTYPES[result.dtype]
    is_always_rounded = is_integer(result.dtype) or result.dtype in FLOAT8
    if is_always_rounded or any(tensor.dtype != result.dtype for tensor in tensors_in(c.op.arguments)):
        if "out" in c.op.arguments and torch.Tag.pointwise in c.op.overload.tags:
            computed = common_dtype(operand for name, operand in c.op.arguments.items() if name != "out")
            value = value("cast", DTYPES[computed]) if computed in HALVES and dtype != "bool" else value
        value = value if is_cast(value, dtype) else value("cast", dtype)
    if result.dtype.is_floating_point:
        return stored(value, dtype)
    value = exact(value)  # whatever makes a mask or an integer is a step
    value.needs_gradient = False
    return value
