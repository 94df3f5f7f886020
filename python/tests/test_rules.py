"""What OpInfo's single calls cannot show of the backend's rules: rounding along a chain, and numbers that vary."""

import itertools
import math
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from compiling import check, compiled, left

import fusechain
from fusechain._torch.expression import Expr, Refusal

pytestmark = [pytest.mark.usefixtures("inference"), pytest.mark.filterwarnings("ignore::UserWarning")]

HALVES = [torch.float16, torch.bfloat16]
FLOATS = [torch.float32, *HALVES]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> str:
    return str(request.param)


def values(*numbers: float, dtype: Any = torch.float32, device: str = "cpu") -> Any:
    return torch.tensor(numbers, dtype=dtype, device=device)


def check_each(functions: list[Any], *inputs: Any) -> None:
    """Each is a chain of its own, so that no other's step rounds for it."""
    for function in functions:
        torch.compiler.reset()
        check(function, *inputs, tolerance=0)


def text_of(function: Any, *inputs: Any) -> str:
    return "\n".join(each.text for each in fusechain.explain(function, *inputs).fused)


# Rounding

STEPS = {
    "comparison": lambda h: h > 400,
    "isinf": torch.isinf,
    "isposinf": torch.isposinf,
    "isnan": lambda h: (h - h).isnan(),
    "isfinite": torch.isfinite,
    "nan_to_num": lambda h: h.nan_to_num(posinf=7),
    "sign": torch.sign,
    "any": lambda h: h[:, None].any(1),
    "all": torch.all,
    "count": lambda h: h.norm(0),
    "logic": lambda h: h.logical_xor(h + 1),
    "bool": lambda h: h.bool(),
    "in_place": lambda h: h.ne_(0),
    "threshold": lambda h: F.threshold(h, 0, 5),
    "hardshrink": lambda h: F.hardshrink(h, 400),
    "softplus": lambda h: F.softplus(h, threshold=0) * 64,
    "fmax": lambda h: torch.fmax(h - h, torch.full_like(h, -1)),
    "ceil": torch.ceil,
    "after_widening": lambda h: h.float().sqrt().isinf(),
    "after_a_view": lambda h: h.expand(2, 3).t()[:2].isinf(),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_sees_the_overflow_and_underflow_of_earlier_values(name: str, device: str) -> None:
    step = STEPS[name]
    check(lambda x: step(x * x / x), values(300, 1e-4, 2, dtype=torch.float16, device=device), tolerance=1e-3)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_step_sees_numbers_as_eager_rounds_them(dtype: Any, device: str) -> None:
    def function(x: Any, single: Any) -> Any:
        results = x + 0.3, 0.3 - x, x * 0.3, x / 0.3, x * single, single * x, x.add(x, alpha=0.5), x.clamp(max=0.3)
        return [(each * 64).floor() for each in results]

    x = torch.linspace(-9, 9, 1000, device=device).to(dtype)
    check(function, x, torch.tensor(0.7, device=device), tolerance=0)


ACROSS_PYTORCH = {
    "a_step_after_it": (torch.float16, lambda x: (x * x / 300).msort().isinf()),
    "two_chains_later": (torch.float16, lambda x: ((x * x / 300).msort() * 2).msort().sign()),
    "written_in_place": (torch.float16, lambda x: torch.zeros_like(x).index_add_(0, x.argsort(), x * x / 300).isinf()),
    "double": (torch.float16, lambda x: (x * x / 300).double()),
    "argsort": (torch.float16, lambda x: (x * x / x / x / x).argsort()),
    "short": (torch.bfloat16, lambda x: (x + 256 - 256).short()),
    "heaviside": (torch.bfloat16, lambda x: (x + 256 - 256).heaviside(x * 2)),
    "floor_after_it": (torch.bfloat16, lambda x: (x + 256 - 256).msort().floor()),
}
INTEGRAL_STEPS = {
    "argmax": (torch.float16, lambda x: (x * x / x / x / x).argmax()),
    "int": (torch.bfloat16, lambda x: (x + 256 - 256).int()),
    "long": (torch.bfloat16, lambda x: (x + 256 - 256).long()),
    "floor_divide": (torch.bfloat16, lambda x: (x + 256 - 256) // 1),
    "rounding_mode": (torch.bfloat16, lambda x: (x + 256 - 256).div(1, rounding_mode="trunc")),
    "remainder": (torch.bfloat16, lambda x: (x + 256 - 256) % 2),
    "after_a_move": (torch.bfloat16, lambda x: (x + 256 - 256).roll(1).flip(0).floor()),
}


@pytest.mark.parametrize("name", ACROSS_PYTORCH)
def test_a_step_sees_eagers_roundings_across_what_stays_in_pytorch(name: str, device: str) -> None:
    dtype, function = ACROSS_PYTORCH[name]
    check(function, values(300, 1, dtype=dtype, device=device), strict=False, tolerance=0)


@pytest.mark.parametrize("name", INTEGRAL_STEPS)
def test_what_makes_a_whole_number_sees_eagers_roundings(name: str, device: str) -> None:
    dtype, function = INTEGRAL_STEPS[name]
    check(function, values(300, 1, dtype=dtype, device=device), tolerance=0)


def test_a_smooth_operator_in_pytorch_asks_for_no_rounding() -> None:
    assert "cast" not in text_of(lambda x: (x * x / 300).msort().exp(), values(300, 1, dtype=torch.float16))


def test_a_step_sees_a_float32_overflow(device: str) -> None:
    check(lambda x: ((x * x / x).isinf(), x.log2().ceil()), values(2.0**80, 8, 2.0**-29, device=device), tolerance=0)


def test_all_users_of_a_value_see_it_rounded_alike(device: str) -> None:
    def function(x: Any) -> Any:
        h = x * x
        return h / x, h.isinf()

    check(function, values(300, 3, dtype=torch.float16, device=device), tolerance=0)


def test_a_conversion_rounds_its_operand(device: str) -> None:
    functions = [
        lambda x, y: (x * x).float(),
        lambda x, y: (x * x / x).bfloat16(),
        lambda x, y: (x.bfloat16() + 2**-8).float(),
        lambda x, y: (x * x)[None].t() + y,
        lambda x, y: (x * x).sub_(y * 50000),
        lambda x, y: (x * x).sum(dtype=torch.float32),
        lambda x, y: torch.cat([x * x, y]),
        lambda x, y: torch.where(y > 0, x * x, y),
        lambda x, y: y.copy_(x * x),
        lambda x, y: torch.mul(x, x, out=y),
        lambda x, y: (x * 0.001) * (y[0] * 1e5),
    ]
    check_each(functions, values(300, 3, dtype=torch.float16, device=device), torch.ones(2, device=device))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("limit", [0.3, 0.7])  # one rounds up, and the other down
def test_parameters_are_rounded_as_eager_rounds_them(limit: float, dtype: Any, device: str) -> None:
    def function(x: Any) -> Any:
        steps = F.threshold(x, limit, 0.1), F.hardshrink(x, limit), x > limit, x == limit, x <= torch.tensor(limit)
        return *steps, F.softshrink(x, limit) == 0

    x = values(limit, -limit, 1, dtype=dtype, device=device)
    check(function, x, tolerance=0)


def test_a_bound_may_round_to_zero(device: str) -> None:
    functions = [lambda x: x.clamp(min=1e-9).log(), lambda x: F.hardtanh(x, 1e-9, 1).log()]
    check_each(functions, values(0, 1, dtype=torch.float16, device=device))


def test_only_what_a_step_depends_on_is_rounded() -> None:
    def smooth(x: Any, w: Any) -> Any:
        return F.celu(F.layer_norm(x @ w.t(), [4]) * 0.3).pow(2).clamp(0, 6).lerp(x, 0.3).softmax(1)

    x, w = torch.randn(2, 4, 4, dtype=torch.bfloat16)
    assert "cast" not in text_of(smooth, x, w)
    assert text_of(lambda x, w: smooth(x, w).float(), x, w).count('cast("bf16")') == 1
    assert text_of(lambda x, w: (smooth(x, w), x.t().exp().t() > 0), x, w).count('cast("bf16")') == 1


# Dtypes


def test_joins_and_copies_convert_between_all_dtypes(device: str) -> None:
    def function(*tensors: Any) -> Any:
        pairs = list(itertools.permutations(tensors, 2))
        return [(torch.cat([a, b]), torch.stack([a, b], 1), (a * a).copy_(b)) for a, b in pairs]

    check(function, *(values(-2.3, 0, 7, dtype=x, device=device) for x in (*FLOATS, torch.bool)), tolerance=0)


def test_arithmetic_on_masks_saturates(device: str) -> None:
    def function(mask: Any) -> Any:
        sums = mask + True, mask + mask, mask.add(mask, alpha=-1), mask + 1.5, mask.sum(dtype=torch.bool)
        return [each.float() for each in sums]

    check(function, values(0, 1, 1, dtype=torch.bool, device=device), tolerance=0)


REJECTED = {
    "matmul": lambda half, single: half @ single,
    "batched_matmul": lambda half, single: half[None] @ single[None],
    "addend": lambda half, single: torch.addmm(single, half, half),
    "bias": lambda half, single: F.linear(half, half, single[0]),
    "filter": lambda half, single: F.conv1d(half[None], single[..., None]),
    "same_padding": lambda half, single: F.conv1d(half[None], single[..., None], padding="same"),
    "conv_bias": lambda half, single: F.conv1d(single[None], single[..., None], half[0]),
    "layer_norm": lambda half, single: F.layer_norm(single, [4], half[0]),
    "group_norm": lambda half, single: F.group_norm(single, 2, half[0], half[1]),
    "pool": lambda half, single: F.avg_pool3d(single[None, None], 1, out=half[None, None]),
    "prelu": lambda half, single: F.prelu(half, single[0]),
    "lerp": lambda half, single: half.lerp(single, 0.5),
    "mask_subtracted": lambda half, single: single - (half > 0),
    "mask_negated": lambda half, single: -(half > 0),
    "bits_of_floats": lambda half, single: half & half,
    "fill_overflows": lambda half, single: half.masked_fill(single > 0, -1e9),
    "padding_overflows": lambda half, single: F.pad(half, [1, 1], value=1e9),
    "celu_alpha": lambda half, single: F.celu(single, 0.0),
    "out": lambda half, single: torch.neg(half, out=single),
}


@pytest.mark.parametrize("name", REJECTED)
def test_raises_where_eager_does(name: str, device: str) -> None:
    inputs = [torch.rand(4, 4, dtype=dtype, device=device) for dtype in (torch.float16, torch.float32)]
    for run in REJECTED[name], compiled(REJECTED[name], device, strict=False, fullgraph=False):
        with pytest.raises(RuntimeError):
            run(*inputs)


def test_bytes_read_as_a_mask_are_moved_as_in_eager(device: str) -> None:
    def function(mask: Any, x: Any) -> Any:
        moved = mask.clone(), torch.cat([mask, x > 0]), mask[None].repeat(2, 1), torch.where(x > 0, mask, mask)
        return *moved, (x > 0).copy_(mask), F.pad(mask, [1, 0]), mask & mask

    inputs = values(0, 1, 2, 255, dtype=torch.uint8, device=device).view(torch.bool), torch.ones(4, device=device)
    results = [
        [x.view(torch.uint8) for x in run(*inputs)] for run in (compiled(function, device, strict=False), function)
    ]
    torch.testing.assert_close(*results)


def test_bits_read_as_floats_are_moved_as_in_eager(device: str) -> None:
    def function(bits: Any) -> Any:
        x = bits.view(torch.float16)
        return x.clone().view(torch.int16), torch.cat([x, x]).view(torch.int16)

    check(function, values(0x7C01, -1, 3, dtype=torch.int16, device=device), strict=False, tolerance=0)


def test_statistics_of_another_dtype_are_for_pytorch_to_judge() -> None:
    x, statistics = torch.rand(4, 4), torch.rand(2, 4, dtype=torch.float16)
    with pytest.raises(RuntimeError, match="mixed dtype"):
        compiled(lambda x: F.batch_norm(x, *statistics), strict=False)(x)
    check(lambda x, mean, variance: F.batch_norm(x, mean, variance), x.half(), *statistics.float(), tolerance=2e-3)


def test_a_mask_that_the_chain_makes_is_moved_in_it() -> None:
    assert left(lambda x: torch.cat([x > 0, (x < 1).clone()]).repeat(2), torch.randn(4)) == {}


# Formulas


@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_lerp_is_exact_at_its_ends(weight: float, device: str) -> None:
    def function(a: Any, b: Any) -> Any:
        return a.lerp(b, weight), a.lerp(b, torch.full_like(a, weight) + b * 0)

    check(function, values(1e20, 1, device=device), values(1, 1e20, device=device), tolerance=0)


def test_hyperbolic_functions_reach_the_largest_floats(device: str) -> None:
    check(lambda x: (x.sinh(), x.cosh(), x.expm1()), values(88.5, 1e-20, -0.0, -math.inf, math.nan, device=device))
    x = values(89.2, -89.2, device=device)
    torch.testing.assert_close(compiled(torch.cosh, device)(x), x.double().cosh().float())


def test_a_product_scaled_by_zero_treats_nan_as_eager_does(device: str) -> None:
    def function(c: Any, a: Any) -> Any:
        scales = [{"alpha": 0}, {"beta": 0}, {"alpha": 0, "beta": 0}]
        return [
            (c.addmm(a, a, **each), c[0].addmv(a, a[0], **each), c.baddbmm(a[None], a[None], **each)) for each in scales
        ]

    clean, spoilt = torch.ones(2, 2, device=device), values(math.nan, 1, math.inf, 1, device=device).view(2, 2)
    check(function, clean, spoilt, strict=False)
    check(function, spoilt, clean, strict=False)


@pytest.mark.parametrize("rank", [2, 3, 4])
def test_instance_norm_has_its_channels_second(rank: int, device: str) -> None:
    def function(x: Any, mean: Any, variance: Any, weight: Any) -> Any:
        return F.instance_norm(x, mean, variance, weight, use_input_stats=False)

    check(function, torch.randn([3] * rank, device=device), *(torch.rand(3, device=device) + 1 for _ in range(3)))


def test_upsamples_by_whole_factors(device: str) -> None:
    inputs = [torch.randn([2] * rank, device=device) for rank in (3, 4, 5)]
    check(lambda *images: [F.interpolate(x, scale_factor=3) for x in images], *inputs, tolerance=0)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("scale", [1.1, 2.1])
def test_a_scale_that_eager_may_take_for_whole_stays_in_pytorch(mode: str, scale: float, device: str) -> None:
    def function(*images: Any) -> Any:
        return [F.interpolate(x, scale_factor=scale, mode=mode) for x in images]

    small, large = ([torch.randn(1, 2, *[n] * rank, device=device) for rank in (1, 2, 3)] for n in (9, 12))
    assert "whole number" in left(function, *small)["interpolate"]
    check(function, *small, strict=False, tolerance=0)
    check(function, *large, tolerance=0, dynamic=False)


@pytest.mark.parametrize("name", ["clamp", "clamp_min", "clamp_max"])
def test_a_clamp_into_another_integer_dtype_stays_in_pytorch(name: str, device: str) -> None:
    def function(x: Any, bound: Any, out: Any) -> Any:
        return getattr(torch, name)(x, bound, out=out)

    x = torch.tensor([-5, 3, 7], dtype=torch.int8, device=device)
    inputs = x, x.flip(0), torch.zeros_like(x, dtype=torch.uint8)
    assert "out=" in left(function, *inputs)[name]
    check(function, *inputs, strict=False)
    check(function, x, x.flip(0), torch.zeros_like(x))


# Numbers that vary

SPECIAL = (math.nan, math.inf, -math.inf, -0.0, 1e20, 1.0, -2.0, 0.3)
VARYING: dict[str, Any] = {
    "beta": lambda x, n: x.baddbmm(x[None, 5:7, None], torch.ones_like(x)[None, None], beta=n),
    "alpha": lambda x, n: x.add(x.flip(0), alpha=n),
    "lerp": lambda x, n: x.lerp(torch.ones_like(x), n),
    "pow": lambda x, n: x**n,
    "nan_to_num": lambda x, n: x.nan_to_num(n, n),
    "threshold": lambda x, n: F.threshold(x, n, n),
    "norm": lambda x, n: torch.linalg.vector_norm(x[5:], n),
    "var": lambda x, n: x[5:].var(correction=n),
    "pad": lambda x, n: F.pad(x, [1, 1], value=n),
}


@pytest.mark.parametrize("name", VARYING)
def test_a_number_that_varies_keeps_its_special_cases(name: str, device: str) -> None:
    function, x = VARYING[name], values(*SPECIAL, device=device)
    run = compiled(function, device, strict=False, fullgraph=False)
    for number in (3.0, 2.0, 0.0, 1.0, 0.5, 0.3):
        torch.testing.assert_close(run(x, number), function(x, number), rtol=1e-5, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize("question", [bool, float, math.isinf, lambda n: n == 0, lambda n: n != 1, lambda n: n < 2])
def test_no_rule_can_ask_for_a_number_that_varies(question: Any) -> None:
    with pytest.raises(Refusal, match="known only when the graph runs"):
        question(Expr("input"))
