"""Every operator, run by the float64 interpreter, against PyTorch."""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import test_index_operators
import torch

import fusechain
from bench import workloads
from bench.to_torch import DTYPES, to_torch

pytestmark = pytest.mark.filterwarnings("ignore:.*(degrees of freedom|even kernel lengths):UserWarning")

Example = tuple[str, dict[str, str]]
"""A chain, and the shapes of its inputs."""

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, 3.0, -3.0, 6.0, 20.0, 21.0, -100.0, 100.0, 1e-30, 1e30, -1e30]
NOT_FINITE = [math.inf, -math.inf, math.nan]
MASKS = ("m",)
VARIANCES = ("var",)

UNARY = [
    *("neg", "abs", "square", "sqrt", "rsqrt", "reciprocal", "exp", "log", "log1p", "erf", "sin", "cos"),
    *("floor", "ceil", "round", "trunc", "exp2", "expm1", "log2", "log10", "tan", "sinh", "cosh"),
    *("relu", "relu6", "selu", "silu", "swish", "mish", "sigmoid", "tanh", "softsign", "hardsigmoid", "hardswish"),
    *("leaky_relu", "leaky_relu(0.2)", "leaky_relu(negative_slope=-2.0)", "leaky_relu(0.0)", "elu", "elu(alpha=0.3)"),
    *("gelu", 'gelu(approximate="tanh")', "softplus", "softplus(2.0, 5.0)", "softplus(beta=-0.5, threshold=1.0)"),
    *("hardtanh", "hardtanh(-2.0, 0.5)", "hardtanh(max_val=3.0)"),
    *("clamp(-1, 2)", "clamp(min=0)", "clamp(none, 0.5)", "clamp(2, -1)", "clamp(nan, 1)", "clamp(-inf, inf)"),
    *(f"pow({exponent})" for exponent in (0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 1.7, "inf")),
    *(f'cast("{dtype}")' for dtype in DTYPES),
]
BINARY = ["add", "sub", "mul", "div", "pow", "atan2", "minimum", "maximum", "lt", "le", "gt", "ge", "eq", "ne"]
ELEMENTWISE = [
    *(f"x -> {call}" for call in UNARY),
    *(f"x -> {name}(y)" for name in BINARY),
    *(f"x -> {name}(-1.5)" for name in BINARY),
    *(f"2.0 -> {name}(x)" for name in BINARY),
    "x -> add(y, alpha=2)",
    "x -> sub(y, alpha=-0.5)",
    "x -> clamp(y)",
    "x -> clamp(y -> neg, y)",
    "x -> gt(y) -> where(x, y)",
    "x -> gt(0) -> where(x, -inf)",
    "x -> gt(0) -> where(1.0, 2.0)",
    "x -> masked_fill(x -> lt(0), -inf)",
    "x -> mul(y -> gt(0))",
]


def examples(calls: list[str], **shapes: str) -> Iterator[Example]:
    return ((f"x -> {call}", shapes) for call in calls)


def norms() -> Iterator[Example]:
    channels = dict.fromkeys(("mean", "var", "g", "b"), "6")
    calls = [
        *("instance_norm", "instance_norm(weight=g, bias=b, eps=0.1)", "instance_norm(mean, var, momentum=0.3)"),
        *("instance_norm(mean, var, g, b, false)", "batch_norm(mean, var)", "batch_norm(mean, var, g, b, eps=0.1)"),
        *(
            "batch_norm(training=true)",
            "batch_norm(mean, var, g, b, true)",
            "batch_norm(mean, var, none, b, true, 1.0)",
        ),
        *("group_norm(1)", "group_norm(3, g, b)", "group_norm(num_groups=6, weight=g, eps=0.1)"),
    ]
    for shape in ("2x6x5", "2x6x3x4", "1x6x2x3x2"):
        yield from examples(calls, x=shape, **channels)
    yield from examples(["instance_norm", "batch_norm(mean, var, g, b, true)", "group_norm(2)"], x="5x6", **channels)
    calls = ["layer_norm([5])", "layer_norm([4, 5], g, b)", "layer_norm([4, 5], bias=b, eps=0.1)"]
    calls += ["rms_norm([5])", "rms_norm([4, 5], g, eps=0.1)", "rms_norm([3, 4, 5])", "normalize", "normalize(eps=3.0)"]
    calls += [f"normalize(p={p}, dim={dim})" for p in (0, 1, 2, 2.5, "inf", "-inf") for dim in (-1, [0, 2])]
    calls += [f"{name}({how})" for name in ("softmax", "log_softmax") for how in ("0", "dim=-1", '1, dtype="f32"')]
    yield from examples(calls, x="3x4x5", g="4x5", b="4x5")


def reductions() -> Iterator[Example]:
    names = ("sum", "mean", "amax", "amin", "logsumexp", "var", "std", "any", "all")
    options = ("", "1", "dim=-1, keepdim=true", "[0, 2]", "dim=[2, 0, 1], keepdim=true")
    calls = [f"{name}({how})" for name in names for how in options]
    calls += [f"{name}(1, {how})" for name in ("var", "std") for how in ("false", "correction=0", "correction=2")]
    yield from examples([*calls, 'sum(1, dtype="f32")', 'mean(dtype="f32")'], x="3x4x5")
    yield from examples([f"{name}(1)" for name in names], x="6x1")
    yield from examples([f"{name}(1)" for name in ("sum", "mean", "logsumexp", "var", "prod", "any", "all")], x="3x0")
    yield from examples(
        ["prod", "prod(1)", "prod(dim=-1, keepdim=true)", "gt(1) -> any(1)", "lt(1) -> all(0)"], x="3x4x5"
    )
    scans = [f"{name}({dim})" for name in ("cumsum", "cumprod", "logcumsumexp") for dim in (0, 1, -1)]
    for shape in ("3x4x5", "6x1", "3x0"):
        yield from examples([*scans, 'cumsum(1, dtype="f32")'], x=shape)


def losses() -> Iterator[Example]:
    calls = [
        *("mse_loss(y", "smooth_l1_loss(y", "smooth_l1_loss(y, beta=0.3", "smooth_l1_loss(y, beta=0.0"),
        *("kl_div(y -> relu", "kl_div(y, log_target=true", "binary_cross_entropy_with_logits(y -> sigmoid"),
        "binary_cross_entropy_with_logits(y -> sigmoid, g, pos_weight=b",
        *("triplet_margin_loss(y, z", "triplet_margin_loss(y, z, 0.5, 1.0, 0.1, true", "triplet_margin_loss(y, z, p=3"),
    ]
    calls = [f'{call}, reduction="{how}")' for call in calls for how in ("mean", "sum", "none")]
    shapes = dict.fromkeys("xyz", "3x4x5") | dict.fromkeys("gb", "5")
    return examples([*calls, 'kl_div(y -> relu, reduction="batchmean")'], **shapes)


def pools() -> Iterator[Example]:
    shared = ["2", "3, 1", "3, stride=2, padding=1", "2, ceil_mode=true", "3, 2, 1, ceil_mode=true"]
    for n, extents in ((1, "9"), (2, "7x8"), (3, "5x6x7")):
        uneven = f"{[2, 3, 1][:n]}, {[1, 2, 3][:n]}, {[1, 0, 0][:n]}"
        calls = [f"max_pool{n}d({how})" for how in (*shared, uneven, "2, 1, dilation=2", "2, 2, 1, 3, true")]
        calls += [f"avg_pool{n}d({how})" for how in (*shared, uneven, "3, 2, 1, false, false", "3, 2, 1, true, false")]
        calls += [f"avg_pool{n}d(3, 2, 1, divisor_override=5)"] if n > 1 else []
        yield from examples(calls, x=f"2x3x{extents}")
        yield from examples([f"max_pool{n}d(2)", f"avg_pool{n}d(2)"], x=f"3x{extents}")


def products() -> Iterator[Example]:
    for shape in ("5", "4x5", "2x3x5", "0x5"):
        yield from examples(["linear(w)", "linear(w, b)", 'linear(w, bias=b, mode="tf32")'], x=shape, w="6x5", b="6")
    pairs = [("4x5", "5x6"), ("5", "5"), ("5", "2x5x6"), ("2x4x5", "5"), ("2x1x4x5", "3x5x6"), ("4x0", "0x3")]
    yield from (("x -> matmul(w)", {"x": x, "w": w}) for x, w in pairs)
    yield "x -> transpose(-1, -2) -> matmul(w -> transpose(0, 1))", {"x": "2x5x4", "w": "6x5"}

    for n, extents, kernel in ((1, "9", "3"), (2, "5x4", "3x2"), (3, "3x4x3", "2x2x1")):
        uneven = f"stride={[2, 1, 3][:n]}, padding={[0, 2, 1][:n]}"
        shared = ["", ", b", ", b, 2", ", b, padding=1", ", dilation=2", f", b, {uneven}"]
        forward = [*shared, ', padding="same"', ', padding="valid"', ', b, padding="same", dilation=2']
        backward = [*shared, ", b, 2, 1, 1", ", stride=3, output_padding=2, dilation=2"]
        x = f"2x4x{extents}"
        yield from examples([f"conv{n}d(w{how})" for how in forward], x=x, w=f"6x4x{kernel}", b="6")
        yield from examples([f"conv_transpose{n}d(w{how})" for how in backward], x=x, w=f"4x6x{kernel}", b="6")
        yield f"x -> conv{n}d(w, b, 2, 1, 1, 2)", {"x": x, "w": f"6x2x{kernel}", "b": "6"}
        yield f"x -> conv{n}d(w, groups=4)", {"x": f"4x{extents}", "w": f"8x1x{kernel}"}
        yield f"x -> conv_transpose{n}d(w, b, 2, groups=2)", {"x": f"4x{extents}", "w": f"4x3x{kernel}", "b": "6"}


def views() -> Iterator[Example]:
    calls = [
        *("reshape([4, -1])", "reshape([3, 2, 4])", "flatten", "flatten(1)", "flatten(0, -2)", "unflatten(3, [2, -1])"),
        *("permute([3, 0, -2, 1])", "transpose(0, -1)", "squeeze", "squeeze(1)", "squeeze(0)", "squeeze([0, 1])"),
        *("unsqueeze(0)", "unsqueeze(-1)", "expand([2, -1, 5, 3, 4])", "narrow(3, 1, 2)", "narrow(-2, -2, 2)"),
        *("narrow(0, 2, 0)", "transpose(0, 3) -> reshape([-1, 3]) -> narrow(0, 1, 5)"),
        *("pad([1, 2])", "pad([0, 0, 2, -1, 1, 0], value=-inf)", 'pad([-1, 3, 1, 1], "constant", 0.5)', "pad([-4, 1])"),
    ]
    return examples(calls, x="2x1x3x4")


BROADCASTS = [
    *((chain, {"x": "3x4", "y": "4"}) for chain in ELEMENTWISE),
    ("x -> add(y)", {"x": "2x1x4", "y": "3x1"}),
    ("m -> where(x, y)", {"m": "3x1", "x": "4", "y": ""}),
    ("x -> masked_fill(m, y)", {"x": "3x4", "m": "4", "y": ""}),
]
STRUCTURED = [*norms(), *reductions(), *losses(), *pools(), *products(), *views()]


def each(cases: list[Example]) -> pytest.MarkDecorator:
    ids = [f"{chain} on {shapes['x']}" for chain, shapes in cases]
    return pytest.mark.parametrize(("chain", "shapes"), cases, ids=ids)


def random_inputs(chain: str, shapes: dict[str, str], dtype: Any = torch.float32) -> dict[str, Any]:
    generator = torch.Generator().manual_seed(0)
    inputs = {}
    for name in fusechain.jit(chain).inputs:
        values = torch.randn([int(extent) for extent in shapes[name].split("x") if extent], generator=generator)
        inputs[name] = values > 0 if name in MASKS else (values.abs() if name in VARIANCES else values).to(dtype)
    return inputs


def assert_agrees(chain: str, inputs: dict[str, Any]) -> None:
    """Compares the outputs, and what becomes of every input."""
    ours = fusechain.evaluate(chain, **inputs)
    wide = {name: value.double() if value.is_floating_point() else value for name, value in inputs.items()}
    theirs = to_torch(chain, list(wide), exact=True)(*wide.values())
    assert list(ours.outputs) == list(theirs)
    pairs = [(ours.outputs[name].values, value) for name, value in theirs.items()]
    pairs += [(ours.updated[name].values if name in ours.updated else inputs[name], wide[name]) for name in inputs]
    for actual, expected in pairs:
        torch.testing.assert_close(
            torch.as_tensor(actual).double(), expected.double(), rtol=1e-10, atol=1e-12, equal_nan=True
        )


def assert_same_dtype(chain: str, inputs: dict[str, Any]) -> None:
    ours = fusechain.evaluate(chain, **inputs).outputs["out"].spec.dtype
    theirs = to_torch(chain, list(inputs))
    try:
        expected = theirs(*inputs.values())
    except NotImplementedError:  # PyTorch lacks a few 16-bit kernels on the CPU
        expected = theirs(*(value.to("meta") for value in inputs.values()))
    assert DTYPES[ours] == expected["out"].dtype


@each(BROADCASTS + STRUCTURED)
def test_values(chain: str, shapes: dict[str, str]) -> None:
    assert_agrees(chain, random_inputs(chain, shapes))


@pytest.mark.parametrize("chain", ELEMENTWISE)
def test_every_pair_of_special_values(chain: str) -> None:
    x, y = torch.cartesian_prod(*[torch.tensor(SPECIAL + NOT_FINITE)] * 2).unbind(1)
    assert_agrees(chain, {name: {"x": x, "y": y}[name] for name in fusechain.jit(chain).inputs})


@each(STRUCTURED)
def test_special_values_spread_as_in_pytorch(chain: str, shapes: dict[str, str]) -> None:
    for value in NOT_FINITE:
        inputs = random_inputs(chain, shapes)
        inputs["x"].view(-1)[3:4] = value
        assert_agrees(chain, inputs)
    for value in (0.0, -math.inf):
        inputs = random_inputs(chain, shapes)
        inputs["x"].fill_(value)
        assert_agrees(chain, inputs)


@each(BROADCASTS + STRUCTURED)
def test_result_dtypes(chain: str, shapes: dict[str, str]) -> None:
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        assert_same_dtype(chain, random_inputs(chain, shapes, dtype))


@pytest.mark.parametrize("call", [*(f"{name}(y)" for name in BINARY), "gt(0) -> where(x, y)"])
def test_promotion(call: str) -> None:
    for x_dtype, y_dtype, y_shape in itertools.product(DTYPES.values(), DTYPES.values(), [(3,), ()]):
        masks = (x_dtype, y_dtype).count(torch.bool)
        if (call == "sub(y)" and masks > 0) or (call == "pow(y)" and masks == 2):
            continue  # PyTorch refuses these
        assert_same_dtype(f"x -> {call}", {"x": torch.ones(3, dtype=x_dtype), "y": torch.ones(y_shape, dtype=y_dtype)})


@pytest.mark.parametrize("call", ["layer_norm([4], g, b)", "batch_norm(mean, var, g, b, true)", "group_norm(2, g, b)"])
def test_a_norm_keeps_its_dtype_with_float32_parameters(call: str) -> None:
    inputs = random_inputs(f"x -> {call}", {"x": "3x4"} | dict.fromkeys(("mean", "var", "g", "b"), "4"))
    assert_same_dtype(f"x -> {call}", inputs | {"x": inputs["x"].bfloat16()})


@pytest.mark.parametrize("call", ["mul(a)", "add(x, alpha=a)", "leaky_relu(a)", "layer_norm([4], eps=a)", "clamp(a)"])
def test_scalars(call: str) -> None:
    x = torch.linspace(-2, 2, 12).reshape(3, 4).half()
    ours = fusechain.evaluate(f"x -> {call}", x, 0.3).outputs["out"]
    assert ours.spec.dtype == "f16"
    torch.testing.assert_close(torch.tensor(ours.values), to_torch(f"x -> {call}", ["x", "a"])(x.double(), 0.3)["out"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("number", ["0.3", "a"])
def test_a_step_sees_a_number_as_pytorch_does(dtype: Any, number: str) -> None:
    calls = [f"{name}(N)" for name in ("eq", "ne", "lt", "le", "gt", "ge")]
    calls += ["clamp(max=N) -> eq(N)", "masked_fill(x -> lt(0), N) -> ge(N)"]
    if dtype == torch.float32:
        calls += ["sub(N) -> gt(0)", 'sub(N) -> cast("bool")', "sub(N) -> ceil", "div(N) -> floor", "mul(10) -> trunc"]
    x = torch.tensor([0.3, 0.6, 0.7, 0.1, -0.3], dtype=dtype)
    for call in calls:
        chain = f"input x; scalar a; x -> {call.replace('N', number)}"
        expected = to_torch(chain.rpartition(";")[2].strip(), ["x", "a"])(x, 0.3)["out"]
        assert fusechain.evaluate(chain, x, 0.3).outputs["out"].values.tolist() == expected.tolist(), call


@pytest.mark.parametrize("workload", workloads.load(), ids=lambda workload: workload.name)
def test_workloads_have_pytorchs_shapes(workload: workloads.Workload) -> None:
    specs = workloads.Case(workload, "f32").specs()
    # One row stands for each tensor, of which nothing is read.
    rows = {name: torch.empty(spec.shape[-1]).expand(spec.shape) for name, spec in specs.items()}
    ours = fusechain.Evaluator(workload.chain, **rows)
    theirs = to_torch(workload.chain, list(specs))(*(torch.empty(spec.shape, device="meta") for spec in specs.values()))
    assert {name: ours.spec(name).shape for name in theirs} == {name: value.shape for name, value in theirs.items()}


SCALED_PRODUCT = "x -> scaled_mm(w, rows, 0.5)"


def test_a_scaled_product_is_that_of_the_widened_factors() -> None:
    x, w, rows = (
        torch.randn(3, 16).to(torch.float8_e4m3fn),
        torch.randn(16, 5).to(torch.float8_e4m3fn),
        torch.rand(3, 1),
    )
    values = fusechain.evaluate(SCALED_PRODUCT, x, w, rows).outputs["out"].values
    torch.testing.assert_close(torch.from_numpy(values), x.double() @ w.double() * rows * 0.5)


GRADIENT = "x -> detach -> mul(x -> sin) -> grad(x, dy)"


def test_a_gradient_passes_everywhere_but_through_detach() -> None:
    x, dy = torch.randn(2, 5)
    values = fusechain.evaluate(GRADIENT, x, dy).outputs["out"].values
    torch.testing.assert_close(torch.from_numpy(values), x.double() * x.double().cos() * dy)


def test_every_documented_operator_has_an_example() -> None:
    manual = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
    tables = manual[manual.index("## Operators\n") : manual.index("## Dtypes")]
    names = {name for cell in re.findall(r"(?m)^\| (`.*?) \|", tables) for name in re.findall(r"`(\w+)`", cell)}
    documented = {name.replace("N", n) for name in names for n in "123"}
    assert len(documented) > 80
    chains = [*(chain for chain, _ in BROADCASTS + STRUCTURED), *test_index_operators.CHAINS, SCALED_PRODUCT, GRADIENT]
    assert documented <= {name for chain in chains for name in re.findall(r"-> (\w+)", chain)}
