"""8-bit floats, their products, and narrow weights that ordinary operators unpack."""

import math
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from compiling import compiled, layouts, left

import fusechain

pytestmark = pytest.mark.usefixtures("inference")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
NAMES = {E4M3: "f8e4m3", E5M2: "f8e5m2"}
in_each_format = pytest.mark.parametrize("dtype", NAMES, ids=list(NAMES.values()))
WIDE = [torch.float32, torch.float16, torch.bfloat16]


def every_value(dtype: Any, device: str = "cpu") -> Any:
    return torch.arange(256, dtype=torch.uint8, device=device).view(dtype)


def assert_same(actual: Any, expected: Any) -> None:
    """To the sign of a zero. All NaNs are alike."""
    assert actual.dtype == expected.dtype
    actual, expected = actual.double().cpu(), expected.double().cpu()
    torch.testing.assert_close(actual, expected, atol=0, rtol=0, equal_nan=True)
    assert torch.equal(actual.signbit() & ~actual.isnan(), expected.signbit() & ~expected.isnan())


def distance(actual: Any, exact: Any) -> float:
    return float((actual.double() - exact).norm() / exact.norm())


@on_each_device
@in_each_format
def test_every_value_widens_exactly_and_comes_back(dtype: Any, device: str) -> None:
    x = every_value(dtype, device)
    widened = compiled(lambda x: [x.to(wide) for wide in WIDE], device)(x)
    narrowed = compiled(lambda *xs: [x.to(dtype) for x in xs], device)(*widened)
    for wide, there, back in zip(WIDE, widened, narrowed, strict=True):
        assert_same(there, x.to(wide))
        assert_same(back, x)


@on_each_device
@in_each_format
@pytest.mark.parametrize("wide", WIDE, ids=str)
def test_ties_and_their_neighbours_round_as_in_eager(wide: Any, dtype: Any, device: str) -> None:
    values = every_value(dtype).float()
    values = values[values.isfinite()].unique()
    ties = (values[1:] / 2 + values[:-1] / 2).to(wide)
    x = torch.cat([ties, *(ties.nextafter(torch.full_like(ties, end)) for end in (-math.inf, math.inf))]).to(device)
    assert_same(compiled(lambda x: x.to(dtype), device)(x), x.to(dtype))


@on_each_device
def test_e4m3_saturates_and_e5m2_overflows(device: str) -> None:
    x = torch.tensor([464, 465, -1e4, 61439, 61440, -math.inf, math.nan], device=device)
    e4m3, e5m2 = compiled(lambda x: (x.to(E4M3), x.to(E5M2)), device)(x)
    assert_same(e4m3.float(), torch.tensor([448, 448, -448, 448, 448, -448, math.nan]))
    assert_same(e5m2, x.to(E5M2))


MOVES: dict[str, Callable[[Any, Any], Any]] = {
    "transpose": lambda x, i: x.t().contiguous(),
    "slice": lambda x, i: x[1::3, 2:].clone(),
    "cat": lambda x, i: torch.cat([x, x[:3]]),
    "stack": lambda x, i: torch.stack(x.chunk(2), -1),
    "repeat": lambda x, i: x.repeat(2, 1),
    "pad": lambda x, i: F.pad(x, [1, 2]),
    "pad_then_widen": lambda x, i: F.pad(x, [1, 2], value=0.3).float(),
    "index": lambda x, i: x[i],
    "index_select": lambda x, i: x.index_select(1, i),
    "embedding": lambda x, i: F.embedding(i, x),
    "zeros": lambda x, i: torch.zeros_like(x),
    "full": lambda x, i: torch.full_like(x, 0.3),
    "other_format": lambda x, i: x[:5].to(E4M3 if x.dtype == E5M2 else E5M2),
}


@on_each_device
@in_each_format
@pytest.mark.parametrize("name", MOVES)
def test_moves_keep_the_values_and_the_dtype(name: str, dtype: Any, device: str) -> None:
    inputs = every_value(dtype).view(16, 16), torch.tensor([15, 0, 7, 7])
    actual, expected = compiled(MOVES[name], device)(*(x.to(device) for x in inputs)), MOVES[name](*inputs)
    assert_same(actual, expected)
    assert layouts([actual]) == layouts([expected])


@on_each_device
def test_writes_to_a_cache_of_8_bit_floats(device: str) -> None:
    def append(cache: Any, x: Any) -> None:
        cache[:, 3:5] = (x * 4).to(E4M3)

    x = torch.randn(4, 2, 16, device=device)
    actual, expected = (torch.ones(4, 8, 16, device=device).to(E4M3) for _ in range(2))
    compiled(append, device)(actual, x)
    append(expected, x)
    assert_same(actual, expected)


@on_each_device
def test_a_cast_is_fused_after_a_norm(device: str) -> None:
    def quantise(x: Any, gain: Any) -> Any:
        h = F.rms_norm(x, [256], gain)
        scale = h.abs().amax(1, keepdim=True) / 448
        return (h / scale).to(E4M3), scale

    inputs = torch.randn(40, 256, device=device), torch.rand(256, device=device)
    (chain,) = fusechain.explain(quantise, *inputs).fused
    assert len(chain.program.launches()) == 1
    (actual, scale), (expected, expected_scale) = compiled(quantise, device)(*inputs), quantise(*inputs)
    torch.testing.assert_close(scale, expected_scale)
    steps = (actual.view(torch.uint8).int() - expected.view(torch.uint8).int()).abs()
    assert steps.max() <= 1  # where float32's own error crosses a tie
    assert steps.count_nonzero() <= 2


def test_arithmetic_on_8_bit_floats_stays_in_pytorch() -> None:
    x = every_value(E4M3)
    assert left(lambda x: x * x, x) == {"mul": "there is no rule for mul on 8-bit floats"}
    with pytest.raises(NotImplementedError, match="Float8_e4m3fn"):
        compiled(lambda x: x.exp(), strict=False)(x)
    with pytest.raises(NotImplementedError, match="Float8_e4m3fn"):
        compiled(lambda x: torch.arange(256, dtype=x.dtype), strict=False)(x)


def operands(rows: int, per_row: bool, device: str = "cpu", first: Any = E4M3) -> list[Any]:
    x, w = torch.randn(rows, 272, device=device).to(first), torch.randn(48, 272, device=device).to(E4M3)
    shapes = [(rows, 1), (1, 48)] if per_row else [(), ()]
    return [x, w.t(), *(torch.rand(shape, device=device) / 4 + 0.1 for shape in shapes)]


@on_each_device
@pytest.mark.parametrize("rows", [1, 16, 150])
@pytest.mark.parametrize(
    ("first", "per_row", "has_bias", "dtype"),
    [
        (E4M3, False, False, torch.float32),
        (E4M3, False, True, torch.float16),
        (E4M3, False, False, None),
        (E5M2, False, True, torch.bfloat16),
        (E4M3, True, False, torch.bfloat16),
        (E4M3, True, True, torch.bfloat16),
    ],
    ids=str,
)
def test_scaled_products(first: Any, per_row: bool, has_bias: bool, dtype: Any, rows: int, device: str) -> None:
    def product(*inputs: Any) -> Any:
        return torch._scaled_mm(*inputs, out_dtype=dtype)

    x, w, a, b = inputs = operands(rows, per_row, device, first)
    bias = [torch.randn(48, dtype=dtype, device=device)] if has_bias else []
    actual, eager = compiled(product, device)(*inputs, *bias), product(*inputs, *bias)
    exact = x.double() @ w.double() * a.double() * b.double() + sum(each.double() for each in bias)
    assert (actual.dtype, layouts([actual])) == (eager.dtype, layouts([eager]))
    # Hopper's tensor cores keep about 13 bits of these sums, and eager may use others for few rows.
    assert distance(actual, exact) <= max(2 * distance(eager, exact), 2**-12 if device == "cuda" else 2**-23)


def test_a_scaled_product_takes_any_number_of_rows() -> None:
    def product(*inputs: Any) -> Any:
        return torch._scaled_mm(*inputs, out_dtype=torch.bfloat16, use_fast_accum=True).relu()

    run, counters = compiled(product), torch._dynamo.utils.counters["fusechain"]
    before = counters["traces"]
    for rows in 20, 31, 70:
        x, w, a, b = operands(rows, per_row=True)
        for varying in x, a:
            torch._dynamo.mark_dynamic(varying, 0)
        torch.testing.assert_close(run(x, w, a, b), product(x, w, a, b))
    assert counters["traces"] == before + 1


def test_what_the_operator_cannot_express_stays_in_pytorch() -> None:
    x, w, a, b = operands(16, per_row=False)
    assert left(lambda *xs: torch._scaled_mm(*xs, scale_result=a), x, w, a, b) == {
        "_scaled_mm": "there is no rule for a product with a scale_result"
    }
    blocks = [each.to("meta") for each in (x, w, torch.ones(16, 3), torch.ones(3, 1))]
    assert left(lambda *xs: torch._scaled_mm(*xs, out_dtype=torch.bfloat16), *blocks) == {
        "_scaled_mm": "its scale_a has neither one element nor one for each row"
    }


@on_each_device
@pytest.mark.parametrize(
    ("place", "shape", "named"),
    [(2, (16,), "scale"), (2, (15, 1), "scale_a"), (3, (1, 47), "scale_b"), (4, (47,), "Bias")],
)
def test_wrong_scales_and_biases_are_named(place: int, shape: tuple[int, ...], named: str, device: str) -> None:
    inputs = [*operands(16, True, device), torch.ones(48, dtype=torch.bfloat16, device=device)]
    inputs[place] = inputs[place].new_ones(shape)
    with pytest.raises((RuntimeError, ValueError), match=named):
        compiled(lambda *xs: torch._scaled_mm(*xs, out_dtype=torch.bfloat16), device, strict=False)(*inputs)


@pytest.mark.gpu
def test_a_product_that_cublas_refuses_still_fails() -> None:
    x, w, a, b = operands(16, False, "cuda", E5M2)
    with pytest.raises((RuntimeError, ValueError), match="e5m2"):
        compiled(lambda *xs: torch._scaled_mm(*xs), "cuda", strict=False)(x, w.to(E5M2), a, b)


def scaled_after(x: Any, w: Any, scale: Any) -> Any:
    return F.linear(x, w.to(x.dtype)) * scale.flatten()


def scaled_before(x: Any, w: Any, scale: Any) -> Any:
    return F.linear(x, w.to(x.dtype) * scale)


def nibbles(x: Any, packed: Any, scale: Any) -> Any:
    groups = torch.stack([packed >> 4, packed & 15], -1).view(*scale.shape, 128)
    return F.linear(x, ((groups.to(x.dtype) - 8) * scale[..., None]).flatten(1))


narrow_weights = pytest.mark.parametrize(
    ("layer", "dtype"),
    [(scaled_after, torch.int8), (scaled_before, torch.int8), (scaled_before, E4M3), (nibbles, torch.uint8)],
    ids=["int8_after", "int8_before", "fp8", "int4"],
)


def narrow_inputs(rows: int, columns: int, depth: int, dtype: Any, device: str) -> list[Any]:
    with torch.device(device):
        stored, groups = (depth // 2, depth // 128) if dtype == torch.uint8 else (depth, 1)
        w = torch.randint(-128, 128, (columns, stored)).to(dtype)
        return [torch.randn(rows, depth).bfloat16(), w, torch.rand(columns, groups).bfloat16()]


@on_each_device
@narrow_weights
@pytest.mark.parametrize("rows", [1, 16, 70])
def test_narrow_weights(rows: int, layer: Any, dtype: Any, device: str) -> None:
    x, w, scale = narrow_inputs(rows, *((2048, 1024) if device == "cuda" else (24, 256)), dtype, device)
    actual, exact = compiled(layer, device)(x, w, scale), layer(x.double(), w, scale.double())
    assert actual.dtype == torch.bfloat16
    assert distance(actual, exact) <= 2 * distance(layer(x, w, scale), exact)


@narrow_weights
@pytest.mark.parametrize("rows", [1, 16, 64])
def test_narrow_weights_are_unpacked_by_their_product(rows: int, layer: Any, dtype: Any) -> None:
    explanation = fusechain.explain(layer, *narrow_inputs(rows, 14336, 4096, dtype, "meta"))
    assert not explanation.left
    (launch,) = (launch for chain in explanation.fused for launch in chain.program.launches())
    assert "prologue" in launch.operators or launch.family == "reduce"


def test_a_depth_that_does_not_fit_the_packing_is_named() -> None:
    text = "u = [p -> bitwise_right_shift(4), p -> bitwise_and(15)] -> stack(-1) -> flatten(1)"
    text += '; x -> linear(u -> cast("f32"))'
    with pytest.raises(fusechain.InputError, match=r"has 255 features, but the weight \[8, 256\] expects 256"):
        fusechain.evaluate(text, x=torch.ones(2, 255), p=torch.ones(8, 128, dtype=torch.uint8))
    x, packed, scale = narrow_inputs(2, 8, 200, torch.uint8, "cpu")
    with pytest.raises(RuntimeError, match=r"shape '\[8, 1, 128\]' is invalid"):
        compiled(nibbles)(x, packed, scale)


@in_each_format
def test_the_evaluator_reads_8_bit_floats_through_dlpack(dtype: Any) -> None:
    x = every_value(dtype).view(16, 16)
    out = fusechain.evaluate("x -> transpose(0, 1)", x).outputs["out"]
    assert out.spec.dtype == NAMES[dtype]
    assert_same(torch.from_numpy(out.values), x.t().double())


@pytest.mark.gpu
@in_each_format
def test_jit_takes_and_returns_8_bit_floats(dtype: Any) -> None:
    x = every_value(dtype, "cuda")
    halve = fusechain.jit(f'x -> mul(0.5) -> cast("{NAMES[dtype]}")')
    out = torch.empty_like(x)
    halve(x, out=out)
    for actual in halve(x), out:
        assert_same(actual, (x.float() / 2).to(dtype))
