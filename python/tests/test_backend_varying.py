"""Sizes that Dynamo makes symbolic: one trace for all their values, or one for each where that cannot be."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from compiling import compiled, layouts, spy_on
from test_backend import block, images
from torch import nn
from torch.utils._pytree import tree_leaves

import fusechain
from fusechain._torch import launch, plans, specialization
from fusechain._torch.options import Options

pytestmark = pytest.mark.usefixtures("inference")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@pytest.fixture
def traces(monkeypatch):
    torch.backends.cudnn.allow_tf32 = False
    return spy_on(monkeypatch, specialization, "trace")


@pytest.fixture
def programs(monkeypatch):
    """All that the backend plans on the CPU."""
    planned, plan = [], fusechain.Function.plan
    monkeypatch.setattr(
        fusechain.Function, "plan", lambda *args, out: planned.append(plan(*args, out=out)) or planned[-1]
    )
    return planned


def check_call(run, function, *inputs):
    twins = copy.deepcopy(inputs)
    actual, expected = tree_leaves([run(*inputs), inputs]), tree_leaves([function(*twins), twins])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4, equal_nan=True)
    assert layouts(actual) == layouts(expected)


def marked(x, dim=0):
    torch._dynamo.mark_dynamic(x, dim)
    return x


def served_ranges(chain):
    return list(plans.plan_of(chain, Options(reference=True)).program.extents.values())


# Each takes a tensor of n by 6.
FOR_ALL_VALUES = {
    "mean_and_variance": lambda x: (x.mean(0), x.var(0), x.mean()),
    "softmax": lambda x: (x.softmax(0), x.t().log_softmax(1)),
    "norm_over_it": lambda x: F.layer_norm(x.t(), x.shape[:1]),
    "split_axis": lambda x: (x * 2).view(-1, 2, 3).sum(1).reshape(3, -1).relu(),
    "square": lambda x: (x @ x.t() / math.sqrt(x.shape[0])).flatten().tanh(),
    "batched_product": lambda x: (h := x.view(-1, 2, 3).transpose(0, 1)) @ h.mT @ h,
    "folded_product": lambda x: (x.view(-1, 2, 3) @ x[:1].view(3, 2), x[:1, :2] @ x.view(-1, 2, 3)),
    "upsampled": lambda x: F.interpolate(x.view(-1, 1, 2, 3), scale_factor=2).tanh(),
    "resampled": lambda x: F.interpolate(x.view(-1, 1, 2, 3), scale_factor=1.7).tanh(),
    "joined": lambda x: torch.cat([x, x[:1].exp(), -x]) + 1,
    "reversed": lambda x: x.exp().flip(0).tril().cummax(0),
    "positions": lambda x: (x.argmax(0), torch.arange(x.shape[0], device=x.device) * x.shape[0] % 7),
    "slices": lambda x: x.sin()[1:] - x.cos()[:-1] + x.exp()[-1],
    "padded": lambda x: F.pad(x.relu(), [0, 0, 1, x.shape[0]]),
    "as_a_number": lambda x: (x * x.shape[0] + x.numel() / 7, x.shape[0] + 1),
    "only_in_the_result": lambda x: x[0].exp().expand(x.shape[0], 6) + torch.ones(x.shape[0], 1, device=x.device),
    "views_of_a_result": lambda x: ((h := x.exp())[-1], h.t()[1:], h),
    "around_pytorch": lambda x: x.exp().renorm(2, 0, 3.0).msort().log(),
    "in_place": lambda x: x.mul_(2).t() + 1,
}


@on_each_device
@pytest.mark.parametrize("name", FOR_ALL_VALUES)
def test_one_trace_serves_all_values(name, device, traces):
    function = FOR_ALL_VALUES[name]
    run = compiled(function, device, strict=name != "around_pytorch")
    for rows in (5, 8, 7, 19, 4):
        check_call(run, function, marked(torch.randn(rows, 6, device=device)))
    assert len(traces) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.exp()[:7] * 2,
        lambda x: x.exp()[::2] + 1,
        lambda x: torch.cat([each.exp() for each in (x + 1).chunk(2)][::-1]),
        lambda x: F.adaptive_avg_pool1d(x.t().exp(), 2),
        lambda x: F.max_pool1d(x.t().exp(), 3, 2, 1, ceil_mode=True),
        lambda x: F.pad(x.t().exp(), [1, 2], "circular"),
        lambda x: torch.stack((x + 1).unbind()),
    ],
)
def test_no_trace_serves_a_value_for_which_it_is_wrong(function):
    run = compiled(function, strict=False, dynamic=True)
    for rows in (8, 4, 5, 12, 3, 7):
        check_call(run, function, torch.randn(rows, 6))


@on_each_device
@pytest.mark.parametrize("dynamic", [None, True])
def test_extents_of_zero_and_one(dynamic, device):
    def function(x, w):
        return F.linear(x, w).relu(), x.sum(0), x.softmax(0)

    run, w = compiled(function, device, dynamic=dynamic), torch.randn(4, 6, device=device)
    for rows in (3, 2, 1, 0, 5, 1):
        check_call(run, function, torch.randn(rows, 6, device=device), w)


def test_an_integer_that_is_an_extent_may_be_zero_or_one():
    def function(x, n):
        return x.exp()[:n] * n

    run = compiled(function, dynamic=True)
    for n in (3, 2, 1, 0, -1, 9):
        check_call(run, function, torch.randn(5), n)


@on_each_device
@pytest.mark.parametrize("is_training", [False, True])
def test_a_second_batch_size_is_the_last_to_be_traced(is_training, device, traces):
    model = block().to(device).train(is_training)
    twin, run = copy.deepcopy(model), compiled(model, device)
    for batch in (2, 5, 7, 3, 8):
        check_call(run, twin, images(batch).to(device))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert len(traces) == 2


def test_each_doubling_is_planned_once(programs):
    run = compiled(lambda x: x.exp().msort().sum(1), strict=False)
    for rows in range(5, 33):
        run(marked(torch.ones(rows, 4)))
    ranges = [extent for program in programs for extent in program.extents.values()]
    assert ranges == [range(5, 9)] * 2 + [range(9, 17)] * 2 + [range(17, 33)] * 2


def test_a_range_without_kernels_is_left_to_pytorch(monkeypatch, launches):
    def plan(function, x, out):
        if x.shape[0] > 8:
            raise fusechain.UnsupportedError("too long")
        return original(function, x, out=out)

    original = fusechain.Function.plan
    monkeypatch.setattr(fusechain.Function, "plan", plan)
    run = compiled(torch.relu, strict=False, dynamic=True)
    for length in (5, 9):
        check_call(run, torch.relu, torch.randn(length))
    assert len(launches) == 1


def test_what_cannot_vary_is_planned_for_exact_extents(monkeypatch, launches, traces):
    def problems_with(chains, options):
        return {chain: "it varies" for chain in chains if chain.spelling.sizes}

    monkeypatch.setattr(plans, "problems_with", problems_with)
    run = compiled(torch.relu, dynamic=True)
    for length in (5, 6, 7, 5):
        check_call(run, torch.relu, torch.randn(length))
    assert (len(launches), len(traces)) == (4, 3)


class Decoder(nn.Module):
    """One layer, with a cache that grows and two query heads for each key head."""

    def __init__(self):
        super().__init__()
        self.norm, self.project, self.merge = nn.RMSNorm(16), nn.Linear(16, 32), nn.Linear(16, 16)

    def forward(self, x, keys, values):
        q, k, v = self.project(self.norm(x)).view(1, 1, 8, 4).transpose(1, 2).split([4, 2, 2], 1)
        keys, values = torch.cat([keys, k], 2), torch.cat([values, v], 2)
        k, v = (each[:, :, None].expand(1, 2, 2, -1, 4).reshape(1, 4, -1, 4) for each in (keys, values))
        return x + self.merge(F.scaled_dot_product_attention(q, k, v).view(1, 16)).tanh(), keys, values


@on_each_device
def test_a_growing_cache_is_traced_twice(device, traces):
    model = Decoder().to(device)
    run = compiled(model, device)
    state = torch.randn(1, 16, device=device), *(torch.randn(1, 2, 5, 4, device=device) for _ in range(2))
    for _ in range(14):
        check_call(run, model, *state)
        state = model(*state)
    assert len(traces) == 2


@pytest.mark.gpu
def test_each_value_has_its_own_replay(traces, monkeypatch):
    model, replays = block().cuda().eval(), spy_on(monkeypatch, torch.cuda.CUDAGraph, "replay")
    run = torch.compile(model, backend="fusechain", mode="reduce-overhead")
    for batch in [5, 7, 8] * 4:
        check_call(run, model, marked(images(batch).cuda()))
    assert len(traces) == 1
    assert len({id(graph) for (graph,) in replays}) == 3


@on_each_device
def test_a_trace_that_is_given_up_leaves_its_autocast_block(device):
    def trimmed(x, w, lengths):
        with torch.autocast(device, torch.bfloat16):
            h = (x @ w)[:, : lengths.max()].mean(1)
        return h.float() @ w

    run, w = compiled(trimmed, device, strict=False), torch.randn(8, 8, device=device)
    for batch in 3, 5, 7:
        assert run(torch.randn(batch, 6, 8, device=device), w, torch.tensor([2, 4])).dtype == torch.float32
    torch.autocast_increment_nesting()
    assert torch.autocast_decrement_nesting() == 0


@on_each_device
def test_a_large_integer_stays_exact(device):
    run, times = compiled(lambda times, now: times - now, device, strict=False), torch.arange(3, device=device)
    for now in 5, 7, 2**30, 1_700_000_000_123, 2**62 + 1:
        torch.testing.assert_close(run(times, now), times - now)


@on_each_device
@pytest.mark.parametrize("is_masked", [False, True])
def test_the_keys_and_values_of_a_cache_vary_together(is_masked, device, monkeypatch):
    def step(query, keys, values, mask):
        keys, values = (torch.cat([each, query], 2) for each in (keys, values))
        return F.scaled_dot_product_attention(query, keys, values, mask if is_masked else None)

    run, launchers = compiled(step, device), spy_on(monkeypatch, launch, "launcher")
    for length in 19, 23:
        query, keys, values = (torch.randn(1, 2, n, 16, device=device) for n in (1, length, length))
        mask = torch.randn(1, length + 1, device=device)
        for x, dim in (keys, 2), (values, 2), (mask, 1):
            torch._dynamo.maybe_mark_dynamic(x, dim)
        torch.testing.assert_close(run(query, keys, values, mask), step(query, keys, values, mask))
    ((chain,),) = launchers
    (served,) = served_ranges(chain)
    assert len(served) > 1


def padded_loss(logits, labels):
    following = F.pad(labels, (0, 1), value=-100)[:, 1:].contiguous()
    return F.cross_entropy(logits.view(-1, 16), following.view(-1))


def shifted_loss(logits, labels):
    return F.cross_entropy(logits.tanh()[:, :-1].reshape(-1, 16), labels[:, 1:].reshape(-1))


@on_each_device
@pytest.mark.parametrize("loss", [padded_loss, shifted_loss])
def test_inputs_that_meet_only_once_flattened_vary_together(loss, device, monkeypatch):
    run, launchers = compiled(loss, device), spy_on(monkeypatch, launch, "launcher")
    for shape in (5, 12), (7, 21), (6, 19):
        logits, labels = torch.randn(*shape, 16, device=device), torch.randint(16, shape, device=device)
        torch.testing.assert_close(run(logits, labels), loss(logits, labels))
    _, (chain,) = launchers
    assert [len(served) > 1 for served in served_ranges(chain)] == [True, True]


def test_longer_labels_and_a_mask_vary_with_their_logits(monkeypatch):
    def loss(logits, tokens, mask):
        return F.cross_entropy(logits.tanh().view(-1, 16), tokens[:, 1:].reshape(-1), reduction="none") * mask.view(-1)

    run, launchers = compiled(loss), spy_on(monkeypatch, launch, "launcher")
    for batch, length in (5, 12), (7, 21), (6, 19):
        tokens = torch.randint(16, (batch, length + 1))
        check_call(run, loss, torch.randn(batch, length, 16), tokens, torch.rand(batch, length))
    _, (chain,) = launchers
    assert [len(served) > 1 for served in served_ranges(chain)] == [True, True]


def guided(x):
    plain, prompted = x.tanh().chunk(2)
    return plain + 3 * (prompted - plain)


# Each takes a tensor of 6 * n by 8.
IN_STEPS = {
    "groups": lambda x: x.tanh().view(-1, 3, 8).softmax(1),
    "unflattened": lambda x: x.tanh().unflatten(0, (2, -1)).mean(0),
    "by_a_quotient": lambda x: x.tanh().view(x.shape[0] // 6, 6, 8).sum(1) / (x.shape[0] // 6),
    "divided_twice": lambda x: x.view(-1, 2, 8).sum(1).view(-1, 3, 8).amax(1),
    "stacked_frames": lambda x: x.reshape(-1, 24) @ torch.ones(24, 4, device=x.device),
    "guided": guided,
}


@on_each_device
@pytest.mark.parametrize("name", IN_STEPS)
def test_a_size_that_is_divided_varies_in_steps(name, device, monkeypatch):
    function = IN_STEPS[name]
    run, launchers = compiled(function, device), spy_on(monkeypatch, launch, "launcher")
    for rows in 42, 30, 66:
        check_call(run, function, marked(torch.randn(rows, 8, device=device)))
    ((chain,),) = launchers
    (served,) = served_ranges(chain)
    assert len(served) > 1


@pytest.mark.parametrize("name", IN_STEPS)
def test_a_size_in_steps_may_be_a_single_step(name, launches):
    function = IN_STEPS[name]
    run = compiled(function, dynamic=True)
    for rows in 18, 6, 12, 24:
        check_call(run, function, torch.randn(rows, 8))
    assert len(launches) == 4


def test_a_ratio_of_sizes_may_be_next_to_zero():
    def subsampled(x, y):
        return x.tanh()[:: x.shape[0] // y.shape[0]] + y

    run = compiled(subsampled, strict=False)
    for rows, fewer_rows in (6, 6), (12, 6), (12, 4), (5, 5):
        check_call(run, subsampled, torch.randn(rows, 3), torch.randn(fewer_rows, 3))


def test_an_integer_divisor_may_be_as_large_as_its_dividend():
    def grouped(x, groups):
        return x.tanh().view(-1, 16 // groups).sum(1)

    run = compiled(grouped, dynamic=True)
    for groups in 16, 8, 4:
        check_call(run, grouped, torch.randn(32), groups)


def test_inputs_that_were_equal_by_chance_may_part_again():
    def loss(logits, labels):
        return F.cross_entropy(logits.tanh().view(-1, 16), labels.view(-1))

    run = compiled(loss)
    for rows, shape in ((5, 12), (5, 12)), ((6, 20), (6, 20)), ((6, 20), (20, 6)), ((4, 9), (6, 6)):
        logits, labels = torch.randn(*rows, 16), torch.randint(16, shape)
        torch.testing.assert_close(run(logits, labels), loss(logits, labels))


def test_a_mask_that_grows_with_a_cache_has_one_kernel_for_each_length_of_the_cache():
    chain = 'varying mask(1="total"); varying cache(0="past"); mask -> index_select(1, 0 -> arange("past + 1", 1))'
    function = fusechain.jit(chain + ' -> cast("f32") -> add(cache -> sum(0))')
    before, after = (function.plan(mask=f"bool:1x{n + 1}", cache=f"f32:{n}").sources() for n in (15, 16))
    assert before == after
