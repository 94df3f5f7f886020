"""The table of ATen operators that a chain can express.

A rule serves the in-place and `out=` forms of its operator too, and every overload unless it names one. A composite
operator without a rule is traced through its parts, which is how `multiply`, `chunk`, `einsum` and most other spellings
arrive here. A rule for several results returns a tuple, with None for one that it cannot give.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch

from fusechain._torch.call import Call, Refusal
from fusechain._torch.expression import Expr
from fusechain._torch.steps import DTYPES, Scalar, Tensor, functional_name

Rule = Callable[[Call], Any]
_RANKS = (1, 2, 3)
_MOST_PIECES = 8  # of a concatenation, each element of which does the work of every piece


def _same(operator: str, *options: str) -> Rule:
    """The chain's operator means the same, and has the same names for these options."""
    return lambda c: c.x(operator, **{name: getattr(c, name) for name in options})


def _binary(operator: str, other: str = "other") -> Rule:
    return lambda c: c.x(operator, c.operand(other))


def _scaled(value: Any, factor: Any) -> Any:
    return value if factor == 1 else Expr("mul", value, factor)


# Arithmetic


def _comparison(operator: str) -> Rule:
    def rule(c: Call) -> Expr:
        # A chain rounds only where it stores, but whether two values are equal depends on both being rounded.
        other = c.traced("other")
        is_number = not isinstance(other, Tensor) or (other.shape == () != c.source.shape)
        if c.source.dtype in (torch.float16, torch.bfloat16) and (is_number or other.dtype == c.source.dtype):
            dtype = DTYPES[c.source.dtype]
            return c.x("cast", dtype)(operator, Expr("cast", c.operand("other"), dtype))
        return c.x(operator, c.operand("other"))

    return rule


def _logical(operator: str) -> Rule:
    return lambda c: c.x("cast", "bool")(operator, Expr("cast", c.operand("other"), "bool"))


def _fill(value: Callable[[Call], Any]) -> Rule:
    return lambda c: Expr("cast", value(c), c.dtype)("expand", c.result.shape)


def _expm1(x: Expr) -> Expr:
    """ELU is the one operator that has it, and only below zero."""
    return x("gt", 0)("where", -(-x)("elu") * x("exp"), x("elu"))


def _skipping_nan(a: Expr, operator: str, b: Expr) -> Expr:
    return a("ne", a)("where", b, b("ne", b)("where", a, a(operator, b)))


def _logaddexp(c: Call) -> Expr:
    gap = c.x("eq", c.other)("where", 0, (c.x - c.other)("abs"))  # equal infinities have no difference
    return c.x("maximum", c.other) + (-gap)("exp")("log1p")


def _nan_to_num(c: Call) -> Expr:
    most, x = torch.finfo(c.result.dtype).max if c.dtype != "bool" else 1, c.x("cast", c.dtype)
    above, below = most if c.posinf is None else c.posinf, -most if c.neginf is None else c.neginf
    bounded = x("eq", math.inf)("where", above, x("eq", -math.inf)("where", below, x))
    return x("ne", x)("where", c.nan or 0, bounded)


def _assign_under_mask(c: Call) -> Expr:
    """`x[mask] = number`"""
    mask, *others = c.traced("indices")
    if others or mask is None or mask.dtype != torch.bool or mask.shape != c.source.shape or c.traced("values").shape:
        raise Refusal("there is no rule for indexing with tensors")
    return c.x("masked_fill", c.read(mask), c.values)


_UNARY = "neg abs sqrt rsqrt reciprocal exp log log1p erf sin cos tanh sigmoid"
_ARITHMETIC: dict[str, Rule] = {
    **{name: _same(name) for name in _UNARY.split()},
    **{name: _binary(name) for name in ("mul", "div", "minimum", "maximum")},
    **{name: _comparison(name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "add": lambda c: c.x + _scaled(c.operand("other"), c.operand("alpha")),
    "sub": lambda c: c.x - _scaled(c.operand("other"), c.operand("alpha")),
    "rsub": lambda c: Expr("sub", c.operand("other"), _scaled(c.x, c.operand("alpha"))),
    "addcmul": lambda c: c.x + _scaled(c.tensor1 * c.tensor2, c.value),
    "addcdiv": lambda c: c.x + _scaled(c.tensor1 / c.tensor2, c.value),
    "lerp": lambda c: c.x + (c.end - c.x) * c.weight,
    "pow": _binary("pow", "exponent"),
    "exp2": lambda c: Expr("pow", 2, c.x),
    "expm1": lambda c: _expm1(c.x),
    "log2": lambda c: c.x("log") / math.log(2),
    "log10": lambda c: c.x("log") / math.log(10),
    "logit": lambda c: (c.x / (1 - c.x))("log"),
    "tan": lambda c: c.x("sin") / c.x("cos"),
    "sinh": lambda c: (_expm1(c.x) - _expm1(-c.x)) * 0.5,
    "cosh": lambda c: (c.x("exp") + (-c.x)("exp")) * 0.5,
    **dict.fromkeys(("sign", "sgn"), lambda c: c.x("gt", 0)("cast", c.dtype) - c.x("lt", 0)("cast", c.dtype)),
    "fmax": lambda c: _skipping_nan(c.x, "maximum", c.other),
    "fmin": lambda c: _skipping_nan(c.x, "minimum", c.other),
    "logaddexp": _logaddexp,
    "nan_to_num": _nan_to_num,
    "clamp": _same("clamp", "min", "max"),
    "clamp_min": _same("clamp", "min"),
    "clamp_max": _same("clamp", "max"),
    "isnan": lambda c: c.x("ne", c.x),
    "isinf": lambda c: c.x("abs")("eq", math.inf),
    "where.self": lambda c: c.x("where", c.self, c.other),
    "masked_fill": lambda c: c.x("masked_fill", c.mask, c.operand("value")),
    "index_put": _assign_under_mask,
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda c: c.x("eq", 0)),
    **dict.fromkeys(("logical_and", "bitwise_and"), _logical("minimum")),
    **dict.fromkeys(("logical_or", "bitwise_or"), _logical("maximum")),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), _logical("ne")),
    **dict.fromkeys(("clone", "_to_copy"), lambda c: c.x),
    "copy": _fill(lambda c: c.src),
    "fill": _fill(lambda c: c.operand("value")),
    "scalar_tensor": _fill(lambda c: c.operand("s")),
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), _fill(lambda c: 0)),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), _fill(lambda c: 1)),
    **dict.fromkeys(("full", "full_like", "new_full"), _fill(lambda c: c.operand("fill_value"))),
}


# Activations


def _rrelu(c: Call) -> Expr:
    if c.training:
        raise Refusal("it draws random numbers")
    return c.x("leaky_relu", (c.lower + c.upper) / 2)


def _elu(c: Call) -> Any:
    if c.input_scale != 1:
        raise Refusal("there is no rule for elu with an input_scale")
    return _scaled(c.x("elu", c.alpha), c.scale)


def _glu(c: Call) -> Expr:
    half = c.result.shape[c.dim]
    return c.x("narrow", c.dim, 0, half) * c.x("narrow", c.dim, half, half)("sigmoid")


_ACTIVATIONS: dict[str, Rule] = {
    **{name: _same(name) for name in ("relu", "relu6", "selu", "silu", "mish", "hardsigmoid", "hardswish")},
    "leaky_relu": _same("leaky_relu", "negative_slope"),
    "gelu": _same("gelu", "approximate"),
    "softplus": _same("softplus", "beta", "threshold"),
    "hardtanh": _same("hardtanh", "min_val", "max_val"),
    "elu": _elu,
    "celu": lambda c: c.x("gt", 0)("where", c.x, _expm1(c.x / c.alpha) * c.alpha),
    "rrelu": _rrelu,
    "_prelu_kernel": lambda c: c.x("gt", 0)("where", c.x, c.x * c.weight),
    "threshold": lambda c: c.x("le", c.threshold)("where", c.value, c.x),
    "hardshrink": lambda c: c.x("abs")("le", c.lambd)("where", 0, c.x),
    "softshrink": lambda c: c.x - c.x("clamp", Expr("neg", c.lambd), c.lambd),
    "log_sigmoid": lambda c: c.x("minimum", 0) - (-c.x("abs"))("exp")("log1p"),
    "glu": _glu,
}


# Norms and reductions


def _reduce(c: Call, operator: str, x: Expr | None = None, **options: Any) -> Expr:
    return (x or c.converted())(operator, dim=c.dim, keepdim=c.keepdim, **options)


def _extreme(pairwise: str, reduction: str) -> Rule:
    """`max` and `min` are of two tensors, of all of one, or along a dimension and with indices."""

    def rule(c: Call) -> Any:
        if c.traced("other") is not None:
            return c.x(pairwise, c.other)
        return _reduce(c, reduction) if c.dim is None else (_reduce(c, reduction), None)

    return rule


def _truth(c: Call, operator: str) -> Expr:
    return c.converted() if c.dim == [] else _reduce(c, operator)  # here, no dimensions are not all of them


def _spread(c: Call, operator: str) -> Expr:
    return _reduce(c, operator, correction=c.correction if c.unbiased is None else int(c.unbiased))


def _vector_norm(c: Call, order: float) -> Expr:
    x = c.converted()
    if math.isinf(order):
        return _reduce(c, "amax" if order > 0 else "amin", x("abs"))
    if order == 0:
        return _reduce(c, "sum", x("ne", 0)("cast", c.dtype))
    return _reduce(c, "sum", (x if order == 2 else x("abs"))("pow", order))("pow", 1 / order)


def _loss(errors: Expr, c: Call) -> Expr:
    return (errors, errors("mean"), errors("sum"))[int(c.reduction)]


_STATISTICS = ("running_mean", "running_var", "weight", "bias", "momentum", "eps")
_NORMS: dict[str, Rule] = {
    "batch_norm": _same("batch_norm", *_STATISTICS, "training"),
    "instance_norm": _same("instance_norm", *_STATISTICS, "use_input_stats"),
    "layer_norm": _same("layer_norm", "normalized_shape", "weight", "bias", "eps"),
    "group_norm": _same("group_norm", "num_groups", "weight", "bias", "eps"),
    "rms_norm": _same("rms_norm", "normalized_shape", "weight", "eps"),
    "_softmax": lambda c: c.converted()("softmax", c.dim),
    "_log_softmax": lambda c: c.converted()("log_softmax", c.dim),
    **{name: lambda c: _reduce(c, c.op.name) for name in ("sum", "mean", "amax", "amin", "logsumexp")},
    **{name: lambda c: _spread(c, c.op.name) for name in ("var", "std")},
    "var_mean": lambda c: (_spread(c, "var"), _reduce(c, "mean")),
    "std_mean": lambda c: (_spread(c, "std"), _reduce(c, "mean")),
    "max": _extreme("maximum", "amax"),
    "min": _extreme("minimum", "amin"),
    "any": lambda c: _truth(c, "amax"),
    "all": lambda c: _truth(c, "amin"),
    "aminmax": lambda c: (_reduce(c, "amin"), _reduce(c, "amax")),
    "linalg_vector_norm": lambda c: _vector_norm(c, c.ord),
    "mse_loss": lambda c: _loss((c.x - c.target)("square"), c),
}


# Pools and products


def _pool(*options: str) -> Rule:
    return lambda c: c.x(
        c.op.name, c.kernel_size, **{name: getattr(c, name) for name in ("stride", "padding", "ceil_mode", *options)}
    )


def _adaptive_pool(c: Call, pool: str, reduction: str) -> Expr:
    rank = len(c.output_size)
    before, after = c.source.shape[-rank:], c.result.shape[-rank:]
    if math.prod(after) == 1:
        return c.x(reduction, list(range(-rank, 0)), keepdim=True)
    if 0 in after or any(extent % windows for extent, windows in zip(before, after, strict=True)):
        raise Refusal(f"its windows differ in size, since {list(after)} does not divide {list(before)}")
    return c.x(f"{pool}{rank}d", [extent // windows for extent, windows in zip(before, after, strict=True)])


def _convolution(c: Call, operator: str, *options: str) -> Expr:
    named = {name: getattr(c, name) for name in ("bias", "stride", "padding", "dilation", "groups", *options)}
    return c.converted()(operator, c.converted("weight"), **named, mode=c.mode("conv"))


def _any_convolution(c: Call) -> Expr:
    rank = len(c.source.shape) - 2
    return (
        _convolution(c, f"conv_transpose{rank}d", "output_padding") if c.transposed else _convolution(c, f"conv{rank}d")
    )


def _product(c: Call, left: str, right: str) -> Expr:
    if "out_dtype" in c.op.arguments:
        raise Refusal("there is no rule for a product with an out_dtype")
    return c.converted(left)("matmul", c.converted(right), mode=c.mode("matmul"))


def _added_product(left: str, right: str) -> Rule:
    def rule(c: Call) -> Any:
        product = _scaled(_product(c, left, right), c.alpha)
        return product if c.beta == 0 else product + _scaled(c.x, c.beta)  # with beta=0, not even a NaN is read

    return rule


_WINDOWS: dict[str, Rule] = {
    **{f"max_pool{n}d": _pool("dilation") for n in _RANKS},
    **{f"avg_pool{n}d": _pool("count_include_pad", "divisor_override") for n in _RANKS},
    **{f"adaptive_avg_pool{n}d": lambda c: _adaptive_pool(c, "avg_pool", "mean") for n in _RANKS},
    **{f"adaptive_max_pool{n}d": lambda c: (_adaptive_pool(c, "max_pool", "amax"), None) for n in _RANKS},
    **{f"conv{n}d": lambda c: _convolution(c, c.op.name) for n in _RANKS},
    **{f"conv_transpose{n}d": lambda c: _convolution(c, c.op.name, "output_padding") for n in _RANKS},
    "convolution": _any_convolution,
    "linear": lambda c: c.converted()("linear", c.converted("weight"), bias=c.bias, mode=c.mode("matmul")),
    "matmul": lambda c: _product(c, "self", "other"),
    "mm": lambda c: _product(c, "self", "mat2"),
    "bmm": lambda c: _product(c, "self", "mat2"),
    "mv": lambda c: _product(c, "self", "vec"),
    "dot": lambda c: _product(c, "self", "tensor"),
    "addmm": _added_product("mat1", "mat2"),
    "addmv": _added_product("mat", "vec"),
    "baddbmm": _added_product("batch1", "batch2"),
}


# Views and rearrangements


def _reshape(c: Call) -> Expr:
    c.traced("dim")
    if c.result.dtype != c.source.dtype:
        raise Refusal("it reads the bits of one dtype as another")
    return c.x("reshape", c.result.shape)


def _slice(c: Call) -> Expr:
    dim, extent = c.dim % len(c.source.shape), c.source.shape[c.dim]
    start, _, step = slice(c.start, c.end, c.step).indices(extent)
    length = c.result.shape[dim]
    first = min(start, extent - length * step)  # so that the last of the groups of `step` fits
    if first < 0 or start - first >= step:
        raise Refusal("its step does not divide the extent")
    groups = c.x("narrow", dim, first, length * step)
    return (
        groups
        if step == 1
        else groups("unflatten", dim, [length, step])("narrow", dim + 1, start - first, 1)("squeeze", dim + 1)
    )


def _split(c: Call) -> tuple[Expr, ...]:
    lengths = [piece.shape[c.dim] for piece in c.op.result]
    starts = itertools.accumulate(lengths, initial=0)
    return tuple(c.x("narrow", c.dim, start, length) for start, length in zip(starts, lengths, strict=False))


def _select(c: Call, index: int) -> Expr:
    return c.x("narrow", c.dim, index, 1)("reshape", c.result.shape)


def _repeat(c: Call, dim_offset: int) -> Expr:
    """Repeats each dimension as a whole, with an offset of 0, or each of its elements, with an offset of 1."""
    shape = (1,) * (len(c.result.shape) - len(c.source.shape)) + c.source.shape
    x = c.x("reshape", shape)
    for dim, (before, after) in enumerate(zip(shape, c.result.shape, strict=True)):
        if before != after:
            size = [-1] * (len(shape) + 1)
            size[dim + dim_offset] = after // before
            x = x("unsqueeze", dim + dim_offset)("expand", size)("flatten", dim, dim + 1)
    return x


def _upsample_nearest(c: Call) -> Expr:
    factors = [after / before for before, after in zip(c.source.shape[2:], c.result.shape[2:], strict=True)]
    scales = [c.traced(name) for name in c.op.arguments if name.startswith("scales")]
    if not all(f.is_integer() and scale in (None, f) for f, scale in zip(factors, scales, strict=True)):
        raise Refusal("its scale is not a whole number")
    return _repeat(c, 1)


def _pixel_shuffle(c: Call) -> Expr:
    factor, (channels, height, width) = c.upscale_factor, c.result.shape[-3:]
    blocks = c.x("reshape", [-1, channels, factor, factor, height // factor, width // factor])
    return blocks("permute", [0, 1, 4, 2, 5, 3])("reshape", c.result.shape)


def _joined(c: Call, pieces: list[tuple[Expr, int]], dim: int) -> Expr:
    """Concatenates values, given with their lengths. Each is padded to the whole with what loses every comparison."""
    total = sum(length for _, length in pieces)
    starts = itertools.accumulate((length for _, length in pieces), initial=0)
    later = [0, 0] * (len(c.result.shape) - 1 - dim % len(c.result.shape))
    lowest = 0 if c.dtype == "bool" else -math.inf
    padded = [
        x("pad", [*later, start, total - start - length], value=lowest)
        for (x, length), start in zip(pieces, starts, strict=False)
    ]
    return functools.reduce(lambda a, b: a("maximum", b), padded)


def _concatenate(c: Call) -> Expr:
    """`cat` and `stack`"""
    tensors, dim = [tensor for tensor in c.traced("tensors") if tensor.elements > 0], c.dim
    if not tensors:
        return Expr("cast", 0, c.dtype)("expand", c.result.shape)
    if len(tensors) > _MOST_PIECES:
        raise Refusal(f"it joins {len(tensors)} tensors, and a chain joins at most {_MOST_PIECES}")
    if c.op.name == "stack":
        return _joined(c, [(c.read(x)("unsqueeze", dim), 1) for x in tensors], dim)
    return _joined(c, [(c.read(x), x.shape[dim]) for x in tensors], dim)


def _border(c: Call, x: Expr, dim: int, amount: int, is_before: bool) -> list[tuple[Expr, int]]:
    """The pieces with which a mode of `pad` continues one end of a dimension."""
    mode, extent, rank = c.traced("mode"), c.source.shape[dim], len(c.source.shape)
    if mode == "reflect":
        first = amount if is_before else extent - 2
        return [(x("narrow", dim, first - i, 1), 1) for i in range(amount)]
    if mode == "circular":
        piece = x("narrow", dim, extent - amount if is_before else 0, amount)
    else:
        piece = x("narrow", dim, 0 if is_before else extent - 1, 1)(
            "expand", [amount if each == dim else -1 for each in range(-rank, 0)]
        )
    return [(piece, amount)] * (amount > 0)


def _pad(c: Call) -> Expr:
    x, mode, value, terms = c.x, c.traced("mode"), c.traced("value"), 1
    if isinstance(value, Scalar):
        raise Refusal("it pads with a number that is known only when the graph runs")
    if mode in (None, "constant"):
        return x("pad", c.pad, value=float(value or 0))
    for i, (before, after) in enumerate(zip(c.pad[::2], c.pad[1::2], strict=True)):
        dim = -1 - i
        pieces = [*_border(c, x, dim, before, True), (x, c.source.shape[dim]), *_border(c, x, dim, after, False)]
        terms *= len(pieces)
        if min(before, after) < 0 or terms > _MOST_PIECES**2:
            raise Refusal(f"there is no rule for {mode} padding by {c.pad}")
        x = _joined(c, pieces, dim)
    return x


_VIEWS: dict[str, Rule] = {
    **dict.fromkeys(("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze"), _reshape),
    **dict.fromkeys(("alias", "detach"), lambda c: c.x),
    **dict.fromkeys(("split", "split_with_sizes"), _split),
    "permute": _same("permute", "dims"),
    "transpose": _same("transpose", "dim0", "dim1"),
    "t": lambda c: c.x("transpose", 0, -1),
    "expand": lambda c: c.x("expand", c.result.shape),
    "slice": _slice,
    "select": lambda c: _select(c, c.index),
    "unbind": lambda c: tuple(_select(c, index) for index in range(len(c.op.result))),
    "repeat": lambda c: _repeat(c, 0),
    **{f"upsample_nearest{n}d.default": _upsample_nearest for n in _RANKS},
    "pixel_shuffle": _pixel_shuffle,
    **dict.fromkeys(("cat", "stack"), _concatenate),
    **dict.fromkeys(("pad", "constant_pad_nd"), _pad),
}

_RULES = _ARITHMETIC | _ACTIVATIONS | _NORMS | _WINDOWS | _VIEWS


def rule_for(schema: Any) -> Rule | None:
    name = functional_name(schema)
    return _RULES.get(name) or _RULES.get(f"{name}.{schema.overload_name or 'default'}")
