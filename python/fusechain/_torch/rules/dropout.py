"""Dropout. Each launch draws one seed from PyTorch's generator, from which all its random numbers follow."""

from collections.abc import Sequence
from typing import Any

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr, Refusal
from fusechain._torch.recomputation import needs_eagers_draws
from fusechain._torch.rules.common import Rule
from fusechain._torch.steps import functional_name


def is_idle_dropout(schema: Any, arguments: Sequence[Any]) -> bool:
    """Whether it is a dropout that may return its input itself, and so is better traced through its parts."""
    if functional_name(schema) not in RULES:
        return False
    x, p, is_training = arguments
    return not is_training or not isinstance(p, float) or p == 0 or x.numel() == 0


def seed_of(c: Call) -> Expr:
    if needs_eagers_draws():
        raise Refusal("it is inside an autograd function, such as a reentrant checkpoint, which may run it again")
    return c.seed


def _dropout(operator: str) -> Rule:
    return lambda c: c.x(operator, c.p, c.train, seed=seed_of(c))


RULES: dict[str, Rule] = {"dropout": _dropout("dropout"), "feature_dropout": _dropout("dropout2d")}
