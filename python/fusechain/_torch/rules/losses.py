"""Losses."""

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr, Refusal
from fusechain._torch.promotion import is_integer
from fusechain._torch.rules.common import Rule

_REDUCTIONS = ("none", "mean", "sum")


def _loss(operands: tuple[str, ...], *options: str, numbers: tuple[str, ...] = ()) -> Rule:
    """`numbers` are the options that shape the chain, and so cannot wait for the launch."""

    def rule(c: Call) -> Expr:
        if any(is_integer(c.traced(name).dtype) for name in operands):
            raise Refusal("it would subtract integers, which wrap")
        named = {name: getattr(c, name) for name in options} | {name: float(getattr(c, name)) for name in numbers}
        return Expr(c.op.name, *c.promoted(*operands), reduction=_REDUCTIONS[int(c.reduction)], **named)

    return rule


def _classified(operator: str) -> Rule:
    def rule(c: Call) -> Expr:
        target = c.traced("target")
        options = {"weight": c.weight, "ignore_index": c.ignore_index, "reduction": _REDUCTIONS[int(c.reduction)]}
        if operator == "cross_entropy":
            options["label_smoothing"] = float(c.label_smoothing)
        return c.x(operator, c.target if target.dtype.is_floating_point else c.indices(target), **options)

    return rule


_PAIR = ("self", "target")
RULES: dict[str, Rule] = {
    "cross_entropy_loss": _classified("cross_entropy"),
    "nll_loss_nd": _classified("nll_loss"),
    "mse_loss": _loss(_PAIR),
    "smooth_l1_loss": _loss(_PAIR, numbers=("beta",)),
    "kl_div": _loss(_PAIR, "log_target"),
    "binary_cross_entropy_with_logits": _loss(_PAIR, "weight", "pos_weight"),
    "triplet_margin_loss": _loss(("anchor", "positive", "negative"), "margin", "eps", "swap", numbers=("p",)),
}
