"""Which of PyTorch's OpInfos test which rules. A rule is tested by those of its own name, unless it is listed here."""

import functools

from fusechain._torch.rules import RULES

SPELLED_OTHERWISE = {
    "_log_softmax": "log_softmax",
    "_prelu_kernel": "nn.functional.prelu",
    "_softmax": "softmax",
    "_to_copy": "half",
    "linalg_vector_norm": "linalg.vector_norm",
    "log_sigmoid": "nn.functional.logsigmoid",
    "zero": "zero_",
    "round.default": "round",
    "split": "split",
    "cross_entropy_loss": "nn.functional.cross_entropy",
    "nll_loss_nd": "nn.functional.nll_loss",
    "index": "__getitem__",
    "upsample_linear1d": "nn.functional.interpolate.linear",
    "upsample_bilinear2d": "nn.functional.interpolate.bilinear",
    "upsample_trilinear3d": "nn.functional.interpolate.trilinear",
    **{f"upsample_nearest{n}d": "nn.functional.interpolate.nearest" for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": "nn.functional.interpolate.nearest-exact" for n in (1, 2, 3)},
}

WITHOUT_OPINFO = {
    **dict.fromkeys(("_reshape_alias", "_unsafe_view"), "it has no OpInfo, and its rule is that of `view`"),
    **dict.fromkeys(("alias", "detach"), "it has no OpInfo, and changes nothing"),
    **dict.fromkeys(("dropout", "feature_dropout"), "its numbers are not eager's; test_backend_indexing.py has it"),
    **dict.fromkeys(("__lshift_", "__ilshift_", "__rshift_", "__irshift_"), "its rule is that of the named shift"),
    "round.out": "its rule is that of `round.default`",
    "convolution": "it has no OpInfo, and its rule is that of `conv2d` and its kin",
    "_scaled_mm": "its OpInfo takes only 8-bit floats; test_backend_quantised.py has it",
    "copy": "it has no OpInfo; test_rules.py converts between all dtypes with it",
}

# PyTorch composes these of operators that have rules.
COMPOSITES = """
    fliplr flipud __rmod__
    __radd__ __rand__ __rdiv__ __rmatmul__ __rmul__ __ror__ __rpow__ __rsub__ __rxor__ bfloat16 bool cartesian_prod
    column_stack diff dstack einsum float hstack inner isclose isfinite isreal kron linalg.matrix_norm
    linalg.multi_dot linalg.norm linalg.vecdot norm norm.fro norm.inf outer repeat_interleave
    special.ndtr square sum_to_size take_along_dim tensordot tile trapezoid true_divide vstack
    nn.functional.cosine_similarity nn.functional.interpolate.area
    nn.functional.l1_loss nn.functional.local_response_norm nn.functional.margin_ranking_loss
    nn.functional.multilabel_soft_margin_loss nn.functional.normalize nn.functional.poisson_nll_loss
    nn.functional.softmin nn.functional.softsign nn.functional.tanhshrink
"""

# These make views, which a chain computes only between other operators.
VIEWS = """
    broadcast_to chunk expand expand_as flatten mT movedim narrow permute reshape select slice split
    split.list_args split_with_sizes squeeze squeeze.multiple t tensor_split transpose unbind unflatten unsqueeze view
"""

# Variants with an option that stays in PyTorch, or for other kernels than ours.
NEVER_FUSED = """
    bmm.triton_optimized nn.functional.batch_norm.without_cudnn
    nn.functional.silu.complex round.decimals_0 round.decimals_3
    round.decimals_neg_3
"""


@functools.cache
def rules_of(name: str) -> set[str]:
    """The rules that the OpInfo of this full name must reach."""
    operator = name.removeprefix("nn.functional.").partition(".")[0]
    return {
        rule
        for rule in RULES.keys() - WITHOUT_OPINFO.keys()
        if (SPELLED_OTHERWISE[rule] == name if rule in SPELLED_OTHERWISE else rule.partition(".")[0] == operator)
    }
