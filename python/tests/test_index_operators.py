"""The operators of integers, indices and random numbers, run by the interpreter, against PyTorch."""

import functools
import itertools
import math
import re
from typing import Any

import pytest
import torch
import torch.nn.functional as F

import fusechain

INTEGERS = {"int64": torch.int64, "int32": torch.int32, "int8": torch.int8, "uint8": torch.uint8}
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "bool": torch.bool} | INTEGERS


def assert_agrees(chain: str, function: Any, tensors: dict[str, Any]) -> None:
    """Compares the outputs and what becomes of the inputs. `function` takes the chain's inputs by name."""
    inputs = {name: tensors[name] for name in fusechain.jit(chain).inputs}
    ours = fusechain.evaluate(chain, **inputs)
    wide = {name: x.double() if x.is_floating_point() else x.clone() for name, x in inputs.items()}
    theirs = function(**wide)
    pairs = [*zip(ours.outputs.values(), theirs if isinstance(theirs, tuple) else [theirs], strict=True)]
    for actual, expected in pairs + [(actual, wide[name]) for name, actual in ours.updated.items()]:
        assert DTYPES[actual.spec.dtype] == (torch.float32 if expected.is_floating_point() else expected.dtype)
        values = torch.as_tensor(actual.values)
        limit = 1e-12 if values.is_floating_point() else 0
        torch.testing.assert_close(values, expected.to(values.dtype), rtol=limit, atol=limit, equal_nan=True)
    for name in inputs.keys() - ours.updated.keys():
        torch.testing.assert_close(inputs[name].to(wide[name].dtype), wide[name], rtol=0, atol=0, equal_nan=True)


def out(chain: str, **inputs: Any) -> Any:
    return fusechain.evaluate(chain, **inputs).outputs["out"].values


# Arithmetic

DIVISIONS = {
    "x -> floor_divide(y)": lambda x, y: x // y,
    "x -> remainder(y)": lambda x, y: x % y,
    "x -> fmod(y)": lambda x, y: x.fmod(y),
    'x -> div(y, "trunc")': lambda x, y: x.div(y, rounding_mode="trunc"),
    'x -> div(y, "floor")': lambda x, y: x.div(y, rounding_mode="floor"),
}
ARITHMETIC = {
    "x -> add(y, alpha=3)": lambda x, y: x.add(y, alpha=3),
    "x -> sub(y)": lambda x, y: x - y,
    "x -> mul(y) -> gt(0)": lambda x, y: x * y > 0,
    "x -> mul(y) -> bitwise_right_shift(1)": lambda x, y: x * y >> 1,
    "x -> minimum(y) -> maximum(3)": lambda x, y: x.minimum(y).clamp(3),
    "x -> le(y)": lambda x, y: x <= y,
    "x -> eq(y) -> where(x, 7)": lambda x, y: torch.where(x == y, x, 7),
    "x -> neg -> abs": lambda x: x.neg().abs(),
    "x -> relu -> floor": lambda x: x.relu(),
    "x -> square": lambda x: x.square(),
    "x -> pow(5)": lambda x: x**5,
    "x -> bitwise_and(y)": lambda x, y: x & y,
    "x -> bitwise_or(y)": lambda x, y: x | y,
    "x -> bitwise_xor(y)": lambda x, y: x ^ y,
    "x -> bitwise_not": lambda x: ~x,
    "x -> bitwise_left_shift(y)": lambda x, y: x << y,
    "x -> bitwise_right_shift(y)": lambda x, y: x >> y,
    "x -> sum": lambda x: x.sum(),
    "x -> bitwise_or(1) -> prod": lambda x: (x | 1).prod(),
    "x -> cumsum(0)": lambda x: x.cumsum(0),
    "x -> amax": lambda x: x.amax(),
    "x -> argmax": lambda x: x.argmax(),
    "x -> argmin": lambda x: x.argmin(),
    "a, b = y -> cummax(0)": lambda y: y.cummax(0),
}


def extremes(dtype: Any) -> Any:
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    numbers = {0, 1, -1, 2, -3, 7, 8, 31, 64, 100, 2**24 + 1, 2**53 + 1, -(2**60) - 1, least, least + 1, most - 1, most}
    return torch.tensor(sorted(n for n in numbers if least <= n <= most), dtype=dtype)


@pytest.mark.parametrize("dtype", INTEGERS.values(), ids=str)
@pytest.mark.parametrize("chain", ARITHMETIC | DIVISIONS)
def test_integers_wrap_and_divide_as_in_pytorch(chain: str, dtype: Any) -> None:
    x, y = torch.cartesian_prod(extremes(dtype), extremes(dtype)).unbind(1)
    if chain in DIVISIONS:
        is_defined = (y != 0) & ((x != torch.iinfo(dtype).min) | (y != -1))  # PyTorch traps on the others
        x, y = x[is_defined], y[is_defined]
    assert_agrees(chain, (ARITHMETIC | DIVISIONS)[chain], {"x": x, "y": y})


@pytest.mark.parametrize("chain", DIVISIONS)
def test_floats_divide_as_in_pytorch(chain: str) -> None:
    numbers = torch.tensor([0.0, -0.0, 1, -1, 0.5, -2.5, 7, 1000, math.inf, -math.inf, math.nan])
    x, y = torch.cartesian_prod(numbers, numbers).unbind(1)
    assert_agrees(chain, DIVISIONS[chain], {"x": x, "y": y})


@pytest.mark.parametrize("chain", DIVISIONS)
def test_an_integer_divided_by_zero_is_zero(chain: str) -> None:
    assert out(chain, x=torch.tensor([5, -5, 0]), y=torch.tensor([0])).tolist() == [0, 0, 0]


def test_a_cast_wraps_integers_and_saturates_floats() -> None:
    x = extremes(torch.int64)
    for name, dtype in DTYPES.items():
        assert out(f'x -> cast("{name}")', x=x).tolist() == x.to(dtype).tolist()
    x = torch.tensor([-2.9, 300.5, 1e30, -math.inf, math.nan])
    assert out('x -> cast("int64")', x=x).tolist() == [-2, 300, 2**63 - 1, -(2**63), 0]
    assert out('x -> cast("int32")', x=x).tolist() == [-2, 300, 2**31 - 1, -(2**31), 0]
    assert out('x -> cast("uint8")', x=x).tolist() == [254, 44, 255, 0, 0]


def test_a_literal_keeps_all_its_bits() -> None:
    x = torch.tensor([2**53, 2**53 + 1])
    assert out("x -> eq(9007199254740993)", x=x).tolist() == [0, 1]
    assert out("9007199254740993 -> arange(9007199254740995) -> sub(x)", x=x).tolist() == [1, 1]


@pytest.mark.parametrize("name", ["add", "mul", "div", "maximum", "remainder", "lt"])
def test_promotion(name: str) -> None:
    for first, second, shape in itertools.product(INTEGERS.values(), DTYPES.values(), [(2,), ()]):
        a, b = torch.ones(2, dtype=first), torch.ones(shape, dtype=second)
        for x, y in (a, b), (b, a):
            expected = getattr(torch, name)(x, y).dtype
            actual = DTYPES[fusechain.evaluate(f"x -> {name}(y)", x, y).outputs["out"].spec.dtype]
            assert actual == (torch.int32 if expected == torch.int16 else expected), (x, y)


# Positions. `x` and `y` are 3 x 4 x 5. The indices are below 3, and only `rows` has no duplicates.

MOVES = {
    "x -> select(1, -1)": lambda x: x[:, -1],
    "x -> slice(2, -4, 99, 3)": lambda x: x[..., -4:99:3],
    "x -> slice(1, 3, 1)": lambda x: x[:, 3:1],
    "a, b, c = x -> chunk(3, -1)": lambda x: x.chunk(3, -1),
    "a, b = x -> split(3, 1)": lambda x: x.split(3, 1),
    "a, b, c = x -> split([1, 0, 2])": lambda x: x.split([1, 0, 2]),
    "x -> flip([0, -1])": lambda x: x.flip(0, -1),
    "x -> roll(7)": lambda x: x.roll(7),
    "x -> roll([-1, 12], [0, 2])": lambda x: x.roll([-1, 12], [0, 2]),
    "[x, y, x -> narrow(1, 0, 0), x] -> cat(1)": lambda x, y: torch.cat([x, y, x], 1),
    "[x, y] -> stack(-1)": lambda x, y: torch.stack([x, y], -1),
    "[" + "x, y, " * 20 + "] -> cat": lambda x, y: torch.cat([x, y] * 20),
    'x -> pad([2, 4, 0, 1], "reflect")': lambda x: F.pad(x, [2, 4, 0, 1], "reflect"),
    'x -> pad([7, -1], "replicate")': lambda x: F.pad(x, [7, -1], "replicate"),
    'x -> pad([2, 5], "circular")': lambda x: F.pad(x, [2, 5], "circular"),
    "x -> tril(-1)": lambda x: x.tril(-1),
    "x -> triu(2)": lambda x: x.triu(2),
    "ids -> embedding(x -> flatten(1))": lambda ids, x: F.embedding(ids, x.flatten(1)),
    "nothing -> embedding(x -> flatten(1))": lambda nothing, x: F.embedding(nothing, x.flatten(1)),
    "x -> gather(1, each)": lambda x, each: x.gather(1, each),
    "x -> index_select(-1, rows)": lambda x, rows: x.index_select(-1, rows),
    "x -> index_select(1, nothing)": lambda x, nothing: x.index_select(1, nothing),
    "x -> index([none, ids, rows])": lambda x, ids, rows: x[:, ids, rows],
    "x -> index([ids -> sub(3), none, rows -> neg])": lambda x, ids, rows: x[ids - 3, :, -rows],
    "x -> slice_scatter(y -> slice(2, 0, 2), 2, 1, step=2)": lambda x, y: x.slice_scatter(y[..., :2], 2, 1, step=2),
    "x -> index_copy(0, rows, y -> slice(0, 1))": lambda x, rows, y: x.index_copy(0, rows, y[1:]),
    "x -> index_put([rows -> sub(3)], y -> select(0, 0))": lambda x, rows, y: x.index_put([rows - 3], y[0]),
    "x -> scatter(2, each, 7)": lambda x, each: x.scatter(2, each, 7),
    "x -> copy_(y -> select(0, 1))": lambda x, y: x.copy_(y[1]),
    "x -> transpose(0, 2) -> slice(0, 1, step=2) -> copy_(7)": lambda x: x.transpose(0, 2)[1::2].fill_(7),
    "x -> index_copy_(0, rows, y -> slice(0, 1))": lambda x, rows, y: x.index_copy_(0, rows, y[1:]),
    "x -> index_copy_(0, nothing, y -> slice(0, 3))": lambda x, nothing, y: x.index_copy_(0, nothing, y[3:]),
    "x -> select(0, 1) -> index_put_([rows, rows], 7)": lambda x, rows: x[1].index_put_([rows, rows], x.new_tensor(7)),
    "x -> scatter_(1, rows -> reshape(1, 2, 1), y)": lambda x, rows, y: x.scatter_(1, rows.view(1, 2, 1), y),
    "a = x -> flip(0); x -> select(0, 0) -> copy_(7); b = x -> flip(0); return a, b": lambda x: (
        x.flip(0),
        x.index_fill_(0, torch.tensor(0), 7).flip(0),
    ),
}
EXTREMES = {
    "x -> argmax": lambda x: x.argmax(),
    "x -> argmax(1)": lambda x: x.argmax(1),
    "x -> argmin(-1, true)": lambda x: x.argmin(-1, True),
    "x -> max": lambda x: x.max(),
    "a, b = x -> max(0, true)": lambda x: x.max(0, True),
    "a, b = x -> min(2)": lambda x: x.min(2),
    "a, b = x -> cummax(2)": lambda x: x.cummax(2),
    "a, b = x -> cummin(1)": lambda x: x.cummin(1),
}
MADE = {
    "5 -> arange": lambda: torch.arange(5),
    "0 -> arange": lambda: torch.arange(0),
    '7 -> arange(-3, -4, "int8")': lambda: torch.arange(7, -3, -4, dtype=torch.int8),
    "0.5 -> arange(2, 0.25)": lambda: torch.arange(0.5, 2, 0.25),
    "ids -> one_hot(4)": lambda ids: F.one_hot(ids, 4),
    "nothing -> one_hot(4)": lambda nothing: F.one_hot(nothing, 4),
    "[nothing, x -> gt(0) -> cast('int64')] -> cat(1)": lambda nothing, x: torch.cat([nothing, (x > 0).long()], 1),
    "[rows, w] -> cat": lambda rows, w: torch.cat([rows, w]),
    "x -> slice(1, 0, 0) -> argmax(0)": lambda x: x[:, :0].argmax(0),
    "a, b = nothing -> cummax(0)": lambda nothing: nothing.cummax(0),
    "nothing -> flip(0) -> roll(1)": lambda nothing: nothing.flip(0).roll(1),
}
POOLS = {
    "x -> adaptive_avg_pool1d(3)": lambda x: F.adaptive_avg_pool1d(x, 3),
    "x -> adaptive_avg_pool2d([2, 7])": lambda x: F.adaptive_avg_pool2d(x, [2, 7]),
    "x -> unsqueeze(0) -> adaptive_avg_pool3d(2)": lambda x: F.adaptive_avg_pool3d(x[None], 2),
    "x -> adaptive_max_pool1d(1)": lambda x: F.adaptive_max_pool1d(x, 1),
    "x -> adaptive_max_pool2d([3, 2])": lambda x: F.adaptive_max_pool2d(x, [3, 2]),
    "x -> unsqueeze(0) -> adaptive_max_pool3d([2, 2, 6])": lambda x: F.adaptive_max_pool3d(x[None], [2, 2, 6]),
}
FAMILIES = MOVES | EXTREMES | MADE | POOLS


def tensors(kind: str = "distinct") -> dict[str, Any]:
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(2, 3, 4, 5, generator=generator)
    if kind == "ties":
        x = x.sign()
    if kind == "special":
        x = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1])[torch.randint(6, x.shape, generator=generator)]
    if kind == "large":
        x, y = (2**60 + each.mul(2).long() for each in (x, y))
    shapes = {"ids": (4, 2), "each": (2, 4, 3), "t": (3, 5), "nothing": (0,)}
    indices = {name: torch.randint(3, shape, generator=generator) for name, shape in shapes.items()}
    return {"x": x, "y": y, "w": torch.rand(4, generator=generator), "rows": torch.tensor([2, 0]), **indices}


@pytest.mark.parametrize("kind", ["distinct", "ties", "special"])
@pytest.mark.parametrize("chain", FAMILIES)
def test_values(chain: str, kind: str) -> None:
    assert_agrees(chain, FAMILIES[chain], tensors(kind))


@pytest.mark.parametrize("chain", MOVES | EXTREMES)
def test_integers_above_2_to_the_53_move_and_compare_exactly(chain: str) -> None:
    assert_agrees(chain, FAMILIES[chain], tensors("large"))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear"])
def test_interpolate(mode: str) -> None:
    rank = {"linear": 1, "trilinear": 3}.get(mode, 2)
    x = torch.randn([2, 2, 5, 4, 3][: rank + 2], generator=torch.Generator().manual_seed(0))
    sizes = [{"size": 1}, {"size": [7, 3, 9][:rank]}, {"scale_factor": 2}, {"scale_factor": [1.7, 0.6, 1.0][:rank]}]
    sizes.append({"scale_factor": 1.7, "recompute_scale_factor": True})
    for size, corners in itertools.product(sizes, [False, True] if "linear" in mode else [None]):
        options = size | {"mode": mode, "align_corners": corners}
        chain = f"x -> interpolate({', '.join(f'{name}={value!r}' for name, value in options.items())})"
        expected = F.interpolate(x.double(), **options)
        torch.testing.assert_close(torch.tensor(out(chain, x=x)), expected, msg=chain)


LOSSES = {
    "x -> nll_loss(t, HOW)": lambda x, t, **how: F.nll_loss(x, t, **how),
    "x -> nll_loss(t, w, 1, HOW)": lambda x, t, w, **how: F.nll_loss(x, t, w, ignore_index=1, **how),
    "x -> cross_entropy(t -> mul(0) -> sub(100), HOW)": lambda x, t, **how: F.cross_entropy(x, t * 0 - 100, **how),
    "x -> cross_entropy(t, HOW)": lambda x, t, **how: F.cross_entropy(x, t, **how),
    "x -> cross_entropy(t, w, 2, label_smoothing=0.2, HOW)": lambda x, t, w, **how: F.cross_entropy(
        x, t, w, ignore_index=2, label_smoothing=0.2, **how
    ),
    "x -> cross_entropy(y -> softmax(1), w, label_smoothing=0.2, HOW)": lambda x, y, w, **how: F.cross_entropy(
        x, y.softmax(1), w, label_smoothing=0.2, **how
    ),
    "w -> cross_entropy(rows -> select(0, 0), HOW)": lambda w, rows, **how: F.cross_entropy(w, rows[0], **how),
    "w -> expand(0, 4) -> cross_entropy(nothing, HOW)": lambda w, nothing, **how: F.cross_entropy(
        w.expand(0, 4), nothing, **how
    ),
}


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("chain", LOSSES)
def test_losses_over_classes(chain: str, reduction: str) -> None:
    function = functools.partial(LOSSES[chain], reduction=reduction)
    for kind in ("distinct", "special"):
        assert_agrees(chain.replace("HOW", f'reduction="{reduction}"'), function, tensors(kind))


# Indices out of range, with the least that is valid. `x` is 3 x 3.

LOOKUPS = {
    "i -> one_hot(3)": 0,
    "i -> embedding(x)": 0,
    "x -> index_select(1, i)": 0,
    "x -> select(0, 0) -> gather(0, i)": 0,
    "x -> nll_loss(i)": 0,
    "x -> cross_entropy(i)": 0,
    "x -> index([none, i])": -3,
    "x -> index_copy(0, i, x)": 0,
    "x -> index_copy_(0, i, x)": 0,
    "x -> select(0, 0) -> scatter(0, i, 1)": 0,
    "x -> select(0, 0) -> scatter_(0, i, 1)": 0,
    "x -> index_put([i], 1)": -3,
    "x -> index_put_([i], 1)": -3,
}


@pytest.mark.parametrize("chain", LOOKUPS)
def test_an_index_out_of_range_is_reported_with_its_value_and_position(chain: str) -> None:
    chain, least, operator = f"input x; {chain}", LOOKUPS[chain], re.findall(r"-> (\w+)", chain)[-1]
    fusechain.evaluate(chain, torch.ones(3, 3), torch.tensor([1, least, 2]))
    for index in (3, least - 1, 2**32 + 1, -(2**63)):
        message = rf"{operator}: an index must be from {least} to 2, got {index} at position \[1\]"
        with pytest.raises(fusechain.InputError, match=message):
            fusechain.evaluate(chain, torch.ones(3, 3), torch.tensor([1, index, 2]))


def test_the_position_is_within_the_tensor_of_indices() -> None:
    with pytest.raises(fusechain.InputError, match=r"got 9 at position \[1, 0\]"):
        out("i -> embedding(x)", i=torch.tensor([[0, 1], [9, 2]]), x=torch.ones(3, 5))


def test_an_index_whose_result_nothing_uses_is_not_checked() -> None:
    assert out("unused = x -> index([i]); x -> neg", x=torch.ones(1), i=torch.tensor([9])).tolist() == [-1]


# Random numbers


def philox(counter: list[int], key: list[int]) -> list[int]:
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * counter[0], 2**32), divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def test_rand_is_philox_of_the_position_the_offset_and_the_seed() -> None:
    key, offset = [0xA4093822, 0x299F31D0], [0x13198A2E, 0x03707344]
    # Random123's known answer, whose counter no tensor is long enough to reach.
    assert philox([0x243F6A88, 0x85A308D3, *offset], key) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]
    words = {name: torch.tensor(low + (high << 32)) for name, (low, high) in {"s": key, "o": offset}.items()}
    expected = [(word >> 8) / 2**24 for block in range(3) for word in philox([block, 0, *offset], key)]
    assert out("[2, 6] -> rand(s, o)", **words).flatten().tolist() == expected


DROPOUTS = {
    "x -> dropout(0.25, seed=3)": ([4, 5, 2], [4, 5, 2]),
    "x -> dropout1d(0.25, seed=3)": ([4, 5, 2], [4, 5, 1]),
    "x -> dropout2d(0.25, seed=3)": ([4, 5, 2, 3], [4, 5, 1, 1]),
    "x -> dropout3d(0.25, seed=3)": ([20, 2, 3, 2], [20, 1, 1, 1]),
}


@pytest.mark.parametrize("chain", DROPOUTS)
def test_a_dropout_keeps_where_rand_reaches_p(chain: str) -> None:
    shape, choices = DROPOUTS[chain]
    is_kept = torch.tensor(out(f"{choices} -> rand(3)")) >= 0.25
    assert_agrees(chain, lambda x: x * is_kept / 0.75, {"x": torch.linspace(1, 2, math.prod(shape)).view(shape)})


ATTENTION = "q -> scaled_dot_product_attention(k, v, mask, enable_gqa=true)"


def test_attention_shares_heads_and_gives_zeros_for_a_hidden_row() -> None:
    generator = torch.Generator().manual_seed(0)
    q, k, v = (torch.randn(shape, generator=generator) for shape in [(4, 3, 8), (2, 5, 8), (2, 5, 6)])
    mask = torch.ones(3, 5, dtype=torch.bool).tril(-1)
    expected = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), mask, enable_gqa=True)
    torch.testing.assert_close(torch.tensor(out(ATTENTION, q=q, k=k, v=v, mask=mask)), expected)


CHAINS = [*DIVISIONS, *ARITHMETIC, *FAMILIES, *LOSSES, *DROPOUTS, ATTENTION, "x -> interpolate", "[2, 6] -> rand"]
"""For the check that no documented operator is left out."""
