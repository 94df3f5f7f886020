"""Losses."""

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr
from fusechain._torch.rules.common import Rule

_REDUCTIONS = ("none", "mean", "sum")


def _loss(operands: tuple[str, ...], *options: str, numbers: tuple[str, ...] = ()) -> Rule:
    """`numbers` are the options that shape the chain, and so cannot wait for the launch."""

    def rule(c: Call) -> Expr:
        named = {name: getattr(c, name) for name in options} | {name: float(getattr(c, name)) for name in numbers}
        return Expr(c.op.name, *c.promoted(*operands), reduction=_REDUCTIONS[int(c.reduction)], **named)

    return rule


_PAIR = ("self", "target")
RULES: dict[str, Rule] = {
    "mse_loss": _loss(_PAIR),
    "smooth_l1_loss": _loss(_PAIR, numbers=("beta",)),
    "kl_div": _loss(_PAIR, "log_target"),
    "binary_cross_entropy_with_logits": _loss(_PAIR, "weight", "pos_weight"),
    "triplet_margin_loss": _loss(("anchor", "positive", "negative"), "margin", "eps", "swap", numbers=("p",)),
}
