"""Integers, indexing, writes to parts of tensors and dropout under the backend."""

import copy
import subprocess
import sys
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from compiling import check, compiled, fused, spy_on
from test_index_operators import DTYPES

import fusechain
from fusechain._torch import specialization

pytestmark = pytest.mark.usefixtures("inference")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> str:
    return str(request.param)


def made(device: str, *specs: Any) -> list[Any]:
    """Floats for a shape, and indices for a pair of a limit and a shape."""
    return [(torch.randint(*spec) if isinstance(spec, tuple) else torch.randn(spec)).to(device) for spec in specs]


def rotate_halves(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1) * sin + x * cos


def embed(ids, table, places, gain, bias):
    return F.layer_norm(places + F.embedding(ids, table), gain.shape, gain, bias)


def join_upsampled(coarse, fine, gain, bias):
    joined = torch.cat([F.interpolate(coarse, scale_factor=2, mode="bilinear"), fine], 1)
    return F.silu(F.group_norm(joined, 3, gain, bias))


WORKLOADS = {
    "cross_entropy": (F.cross_entropy, [9, 131], (131, [9])),
    "kl_div": (lambda p, q: F.kl_div(p.sigmoid().log(), q.abs(), reduction="batchmean"), [7, 40], [7, 40]),
    "smooth_l1": (F.smooth_l1_loss, [7, 40], [7, 40]),
    "triplet": (F.triplet_margin_loss, [7, 40], [7, 40], [7, 40]),
    "cumsum_rows": (lambda x: x.cumsum(1), [7, 40]),
    "cumsum_columns": (lambda x: x.cumsum(0), [40, 7]),
    "cumsum_long": (lambda x: x.bfloat16().float().cumsum(0), [1500]),
    "cumsum_reversed": (lambda x: x.flip(1).cumsum(1).flip(1), [7, 40]),
    "softmax_cumsum": (lambda x: x.softmax(1, dtype=torch.float32).cumsum(1), [5, 131]),
    "argmax_middle": (lambda x: x.argmax(1), [3, 40, 7]),
    "greedy_token": (lambda x: x.argmax(1), [2, 3000]),
    "embedding_norm": (embed, (50, [3, 6]), [50, 32], [6, 32], [32], [32]),
    "rotary": (rotate_halves, [2, 3, 5, 16], [5, 16], [5, 16]),
    "skip_connection": (join_upsampled, [2, 8, 3, 4], [2, 4, 6, 8], [12], [12]),
    "dense_concat": (
        lambda *xs: F.batch_norm(torch.cat(xs, 1), None, None, training=True).relu(),
        *[[2, 2, 3, 4]] * 12,
    ),
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_is_one_chain(name, device):
    function, *specs = WORKLOADS[name]
    check(function, *made(device, *specs))
    assert len(fused(function, *made(device, *specs))) == 1


def test_dropout_add_norm_is_one_chain(device):
    def function(x, residual, gain, bias):
        return F.layer_norm(F.dropout(x, 0.1) + residual, [32], gain, bias)

    x, residual, gain, bias = inputs = made(device, [9, 32], [9, 32], [32], [32])
    torch.manual_seed(1)
    factors = compiled(lambda ones: F.dropout(ones, 0.1), device)(torch.ones_like(x))
    torch.manual_seed(1)
    actual = compiled(function, device)(*inputs)
    torch.testing.assert_close(actual, F.layer_norm(x * factors + residual, [32], gain, bias), atol=1e-4, rtol=1e-4)
    assert fused(function, *inputs) == [["dropout", "add", "layer_norm"]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.roll(1, 0),
        lambda x: x.flip(1).tril(),
        lambda x: x // x.contiguous().abs().add(1),
        lambda x: x.max(1),
        lambda x: x[:, x.argmax(1)[0, 0]],
    ],
)
def test_strides_are_eagers(function, device):
    check(function, torch.randn(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last))


# Writes. A cache is [batch, length, width].


def assign_slice(cache, new, at):
    cache[:, 3 : 3 + new.shape[1]] = new.tanh()
    return cache[:, : 3 + new.shape[1]].sum(1)


def copy_rows(cache, new, at):
    cache.index_copy_(1, at, new * 2)
    return cache.softmax(1)


def assign_rows(cache, new, at):
    cache[:, at] = new
    return cache[:, -at] + 1


def write_twice_and_return_nothing(cache, new, at):
    cache[0, at] = new[1].exp()
    cache[1, ::2] = 5


def read_before_and_after(cache, new, at):
    before = cache.sum(1)
    cache.index_copy_(1, at, new)
    return cache.sum(1) - before


CACHE_WRITES = [assign_slice, copy_rows, assign_rows, write_twice_and_return_nothing, read_before_and_after]


def cache_inputs(device: str, length: int = 12, count: int = 2) -> list[Any]:
    return [*made(device, [2, length, 8], [2, count, 8]), torch.randperm(length)[:count].to(device)]


@pytest.mark.parametrize("function", CACHE_WRITES)
def test_a_write_to_a_cache(function, device):
    check(function, *cache_inputs(device))


@pytest.mark.parametrize("function", CACHE_WRITES)
def test_a_write_moves_the_version_of_its_target_alone(function, device):
    inputs = cache_inputs(device)
    before = [x._version for x in inputs]
    compiled(function, device)(*inputs)
    assert [x._version > version for x, version in zip(inputs, before, strict=True)] == [True, False, False]


def append(cache, new, at, past):
    cache[:, past : past + new.shape[1]] = new
    return cache[:, : past + new.shape[1]].amax(1)


@pytest.mark.parametrize("function", [append, lambda *inputs: copy_rows(*inputs[:3])], ids=["slice", "index_copy_"])
def test_one_trace_serves_caches_of_all_sizes(function, device, monkeypatch):
    traces, run = spy_on(monkeypatch, specialization, "trace"), compiled(function, device, dynamic=True)
    for length, count, past in (13, 3, 5), (16, 4, 6), (15, 3, 9):
        inputs = cache_inputs(device, length, count)
        twins = copy.deepcopy(inputs)
        torch.testing.assert_close([run(*inputs, past), inputs], [function(*twins, past), twins], atol=1e-4, rtol=1e-4)
    assert len(traces) == 1


def fill_by_parts(x, at):
    h = torch.zeros(4, 8, device=x.device)
    h[:, ::2] = x[:, :4]
    h[1] = x[0].exp()
    h[2:, 1:3] += 1
    return h


def overwrite_a_result(x, at):
    h = x.tanh()
    earlier = h.sum(0)
    h[at] = 0.5
    h[-1, 2:].mul_(2)
    return h.scatter_(1, at[None], x) * earlier


@pytest.mark.parametrize("function", [fill_by_parts, overwrite_a_result])
def test_writes_to_parts_of_a_local_tensor_stay_in_its_chain(function, device):
    inputs = torch.randn(4, 8, device=device), torch.tensor([2, 0], device=device)
    check(function, *inputs)
    assert len(fused(function, *inputs)) == 1


# Integers


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: torch.arange(n, n + len(x), device=x.device) + x,
        lambda x, n: (x * n + len(x)) % n - (x > n).long(),
        lambda x, n: x.clamp(max=n) // n + torch.full_like(x, n),
    ],
)
def test_a_symbolic_integer_never_passes_through_a_float(function, device):
    run = compiled(function, device, dynamic=True)
    for length, n in (5, 2**24 + 1), (7, 2**24 + 3), (6, 11):
        x = 2**24 + torch.arange(length, device=device)
        torch.testing.assert_close(run(x, n), function(x, n), atol=0, rtol=0)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_casts_between_all_dtypes(dtype, device):
    numbers = torch.tensor([0, 0.75, 1, 2.5, 99.5, 127], device=device)
    targets = [target for target in DTYPES.values() if target != dtype]
    check(lambda x: [x.to(target) for target in targets], numbers.to(dtype), tolerance=0)
    signed = [target for target in targets if target != torch.uint8]
    check(lambda x: [x.to(target) for target in signed], numbers.neg().to(dtype if dtype.is_signed else torch.int8))


# Dropout

COUNT = 4000


def dropped(x):
    return F.dropout(x + 1, 0.25)


def test_dropout_follows_the_seed_and_advances_the_generator(device):
    run, x = compiled(dropped, device), torch.ones(COUNT, device=device)

    def after(seed, calls):
        torch.manual_seed(seed)
        return [run(x).tolist() for _ in range(calls)], torch.rand(4, device=device).tolist()

    (first, second), following = after(1, 2)  # the first call traces, which must not draw
    assert after(1, 2) == ([first, second], following)
    assert first != second
    assert after(2, 1)[0] != [first]
    assert after(1, 0)[1] != after(1, 1)[1] != following


def test_two_dropouts_of_a_graph_are_independent_and_keep_their_share(device):
    results = compiled(lambda x: (dropped(x), dropped(x)), device)(torch.full([COUNT], 2.0, device=device))
    for result in results:
        torch.testing.assert_close(result.unique().cpu(), torch.tensor([0.0, 4.0]))
    first, second = (result > 0 for result in results)
    shares = [mask.float().mean().item() for mask in (first, second, first & second)]
    assert shares == pytest.approx([0.75, 0.75, 0.75**2], abs=0.035)  # over four standard deviations


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_channel_dropout_drops_whole_channels(rank, device):
    function = getattr(F, f"dropout{rank}d")
    channels = compiled(lambda x: function(x * 2), device)(torch.ones(4, 16, *[2] * rank, device=device)).flatten(2)
    assert channels.equal(channels[..., :1].expand_as(channels))
    assert channels.unique().tolist() == [0, 4]


def test_dropout_in_evaluation_returns_its_input_and_draws_nothing(device):
    x = torch.randn(2, 3, 4, 4, device=device)
    torch.manual_seed(1)
    expected = torch.rand(4, device=device)
    torch.manual_seed(1)
    assert compiled(torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Dropout2d()).eval(), device)(x) is x
    assert torch.rand(4, device=device).equal(expected)


@pytest.mark.gpu
def test_each_replay_of_a_captured_dropout_draws_anew():
    run, x, graph = compiled(dropped, "cuda"), torch.ones(COUNT, device="cuda"), torch.cuda.CUDAGraph()
    run(x)
    with torch.cuda.graph(graph):
        result = run(x)

    def replayed():
        graph.replay()
        return tuple(result.tolist())

    torch.manual_seed(1)
    masks = [replayed() for _ in range(4)]
    assert len(set(masks)) == 4
    torch.manual_seed(1)
    assert replayed() == masks[0]


@pytest.mark.gpu
def test_each_replay_under_reduce_overhead_draws_anew(monkeypatch):
    replays = spy_on(monkeypatch, torch.cuda.CUDAGraph, "replay")
    options = {"mode": "reduce-overhead", "strict": True}
    run, x = torch.compile(dropped, backend="fusechain", options=options), torch.ones(COUNT, device="cuda")
    assert len({tuple(run(x).tolist()) for _ in range(8)}) == 8
    assert len(replays) >= 2


# What only a GPU shows

OUT_OF_RANGE = """
import torch
import torch.nn.functional as F

run = torch.compile(lambda x, i: {expression}, backend="fusechain", options=dict(strict=True), fullgraph=True)
for index in (1, {index}):
    run(torch.ones(3, 3, device="cuda"), torch.tensor([0, index, 2], device="cuda"))
    torch.cuda.synchronize()
    print("survived", index, flush=True)
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("expression", "index"),
    [("F.embedding(i, x) + 1", -1), ("F.cross_entropy(x, i)", 2**32 + 1), ("x.index_copy(0, i, x * 2)", 3)],
)
def test_an_index_out_of_range_is_a_device_side_assert(expression, index):
    """In a process of its own, since it ruins the context."""
    code = OUT_OF_RANGE.format(expression=expression, index=index)
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False, timeout=300)
    assert [line for line in result.stdout.splitlines() if line.startswith("survived")] == ["survived 1"], result.stderr
    assert "device-side assert" in result.stderr
    assert "index out of range" in result.stdout + result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int8, torch.uint8], ids=str)
def test_jit_takes_and_gives_integers(dtype):
    x = torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, (5, 77), dtype=dtype)
    function = fusechain.jit("h = x -> mul(3) -> add(n); s = h -> sum(1); i = h -> argmax(1); return h, s, i")
    actual = [each.cpu() for each in function(x.cuda(), torch.tensor(5, device="cuda"))]
    h = x * 3 + 5
    torch.testing.assert_close(actual, [h, h.sum(1), h.argmax(1)], atol=0, rtol=0)


@pytest.mark.gpu
def test_jit_runs_a_chain_without_outputs():
    cache, new, at = cache_inputs("cuda")
    expected = cache.index_copy(1, at, -new)
    assert fusechain.jit("cache -> index_copy_(1, at, new -> neg); return")(cache=cache, at=at, new=new) == ()
    assert cache.equal(expected)
