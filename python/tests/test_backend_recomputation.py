"""Operators that run their body again in the backward pass must draw the same random numbers there."""

import contextlib
import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from compiling import compiled, spy_on
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import fusechain
from fusechain._torch import recomputation, seams
from fusechain._torch.trial import Trial

pytestmark = [
    pytest.mark.usefixtures("inference"),
    pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]),
]

saving_products = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default])


class Noise(nn.Module):
    """Its numbers are eager's, unlike those of a fused dropout."""

    def forward(self, x):
        return x * torch.rand_like(x)


def plain(layers, x):
    return checkpoint(layers, x, use_reentrant=False)


def reentrant(layers, x):
    return checkpoint(layers, x, use_reentrant=True)


def nested(layers, x):
    return checkpoint(lambda h: plain(layers, h) * torch.rand_like(h), x, use_reentrant=False)


def twice(layers, x):
    return plain(layers, reentrant(layers, x).sin())


def selective(layers, x):
    return checkpoint(lambda h: layers[3](layers[0](h)).sin(), x, use_reentrant=False, context_fn=saving_products)


def with_keywords(layers, x):
    return checkpoint(lambda h, *, gain: (layers(h) * gain, h.cos()), x, gain=x.exp(), use_reentrant=False)[0]


def under_autocast(layers, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        return plain(layers, x).float()


@torch.compiler.nested_compile_region
def region(x):
    return F.dropout(x).sin()


def in_a_region(layers, x):
    return region(region(layers(x)))


def trained(run, layers, x, context):
    """What two forward passes and then one backward pass leave."""
    torch.manual_seed(1)
    x = x.clone().requires_grad_()
    with torch.enable_grad():
        with context:
            results = [run(layers, x) for _ in range(2)]
        sum(results).square().sum().backward()
    gradients = [parameter.grad for parameter in layers.parameters()]
    return results, x.grad, gradients, layers.state_dict(), torch.rand(4, device=x.device)


def beside_eager(function, device, context, dtype):
    layers = nn.Sequential(nn.Linear(16, 16), Noise(), nn.BatchNorm1d(16), Noise()).to(device, dtype)
    twin, x = copy.deepcopy(layers), torch.randn(8, 16, device=device, dtype=dtype)
    return trained(compiled(function, device, strict=False), layers, x, context), trained(function, twin, x, context)


def check_training(function, device, context):
    """Float64 stays in PyTorch. A fused body rounds otherwise, but with other noise it would be wholly off."""
    torch.testing.assert_close(*beside_eager(function, device, context, torch.float64))
    is_narrow = function is under_autocast or isinstance(context, torch.autocast)
    for ours, eagers in zip(*map(tree_leaves, beside_eager(function, device, context, torch.float32)), strict=True):
        scale = 0 if eagers is None else float(eagers.abs().max())
        torch.testing.assert_close(ours, eagers, rtol=0, atol=scale * (2**-5 if is_narrow else 1e-5))


@pytest.mark.parametrize(
    "function", [plain, reentrant, nested, twice, selective, with_keywords, under_autocast, in_a_region]
)
def test_gradients_and_statistics_are_eagers(function, device):
    check_training(function, device, contextlib.nullcontext())


def test_the_callers_autocast_holds_for_the_recomputation(device):
    check_training(plain, device, torch.autocast(device, torch.bfloat16))


def dropped(x):
    return F.dropout(F.dropout(x * 2, 0.25), 0.25)


def check_draws(run, device):
    x = torch.randn(256, device=device, requires_grad=True)
    with torch.enable_grad():
        y = run(x)
        y.sum().backward()
    torch.testing.assert_close(x.grad * x, y)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_body_is_fused_and_draws_the_same_again(is_reentrant, device):
    def function(x):
        return checkpoint(dropped, x, use_reentrant=is_reentrant)

    with torch.enable_grad():
        (chain,) = fusechain.explain(function, torch.randn(8, requires_grad=True)).fused
    assert chain.operators == ["mul", "dropout", "dropout"]
    check_draws(compiled(function, device), device)


def test_a_checkpoint_around_a_compiled_function_draws_the_same_again(device):
    run = compiled(dropped, device, strict=False)
    for nesting in [], [False], [True], [False, True], [True, False], []:
        wrapped = run
        for is_reentrant in nesting:
            wrapped = functools.partial(checkpoint, wrapped, use_reentrant=is_reentrant)
        check_draws(wrapped, device)


class Repeated(torch.autograd.Function):
    """A reentrant checkpoint, as training frameworks write their own."""

    @staticmethod
    def forward(ctx, function, x):
        ctx.function, ctx.x = function, x.detach()
        torch.manual_seed(3)
        return function(x)

    @staticmethod
    def backward(ctx, seed):
        torch.manual_seed(3)
        with torch.enable_grad():
            ctx.function(ctx.x.requires_grad_()).backward(seed)
        return None, ctx.x.grad


def test_the_two_kinds_of_checkpoint_may_meet(device):
    run = compiled(dropped, device, strict=False)
    check_draws(lambda x: plain(lambda h: reentrant(torch.clone, run(h)), x), device)
    check_draws(lambda x: Repeated.apply(functools.partial(plain, run), x), device)


@pytest.mark.parametrize(("is_reentrant", "innermost"), [(True, "function"), (False, "recomputation")])
def test_pytorch_still_has_the_names_that_tell_its_checkpoints_apart(is_reentrant, innermost, device):
    runs = []

    def body(x):
        runs.append((recomputation.autograd_callers(), recomputation.needs_eagers_draws()))
        return x.sin()

    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        checkpoint(body, torch.randn(4, device=device, requires_grad=True), use_reentrant=is_reentrant).sum().backward()
    (_, first_draws), (callers, second_draws) = runs
    assert (callers[0], callers[-1], first_draws, second_draws) == (innermost, "pass", is_reentrant, is_reentrant)


def test_a_call_is_repeated_by_its_own_graph_after_dynamo_has_made_a_size_symbolic(device, monkeypatch):
    monkeypatch.setattr(seams, "_LEAST_BYTES", 1 << 14)  # so that only the longer input has several chains
    layers = nn.Sequential(*[each for _ in range(6) for each in (nn.Linear(4, 4, bias=False), nn.Tanh())]).to(device)
    batches = [torch.randn(rows, 4, device=device) for rows in (4, 1000)]
    with torch.enable_grad():
        losses = [sum(plain(run, x).square().mean() for x in batches) for run in (compiled(layers, device), layers)]
    torch.testing.assert_close(*(torch.autograd.grad(loss, list(layers.parameters())) for loss in losses))


def test_a_call_that_fuses_nothing_does_not_change_how_another_is_repeated(device):
    def function(x):
        return ((x @ w).tanh() @ w).sigmoid()

    run, w = compiled(function, device, strict=False), torch.randn(4, 4, device=device, requires_grad=True)
    x = torch.randn(4, 4, device=device)
    with torch.enable_grad():
        losses = [plain(each, x).sum() for each in (run, function)]
        with torch.autograd.forward_ad.dual_level():
            run(x)
    torch.testing.assert_close(*(torch.autograd.grad(loss, w) for loss in losses))


def test_a_mispredicted_call_is_repeated_as_it_ran_and_corrected_afterwards(device, monkeypatch):
    def shuffled(x, w):
        return F.channel_shuffle(F.conv2d(x, w), 2).softmax(1)

    torch.backends.cudnn.allow_tf32 = False
    run, finished = compiled(shuffled, device, strict=False), spy_on(monkeypatch, Trial, "_finish")
    w = torch.randn(4, 4, 1, 1, device=device, requires_grad=True)
    batches = [torch.randn(2, 4, 4, 4, device=device).to(memory_format=torch.channels_last) for _ in range(2)]
    for is_first_step in True, False:
        with torch.enable_grad():
            losses = [
                sum(checkpoint(f, x, w, use_reentrant=False).square().sum() for x in batches) for f in (run, shuffled)
            ]
        torch.testing.assert_close(*(torch.autograd.grad(loss, w) for loss in losses))
        if is_first_step:
            assert finished or device == "cuda"  # whose kernel may lay it out as predicted
            finished.clear()
    assert not finished


def test_a_recomputation_that_stops_early_leaves_its_choice_of_attention_kernels(device):
    def attend(x):
        with sdpa_kernel(SDPBackend.MATH):
            return F.scaled_dot_product_attention(x, x, x)

    x = torch.randn(2, 2, 8, 8, device=device, requires_grad=True)
    choosing = functools.partial(checkpoint, use_reentrant=False, context_fn=saving_products)
    with torch.enable_grad():
        plain(compiled(attend, device, strict=False), x).sum().backward()
        compiled(lambda h: plain(attend, h), device, strict=False)(x).sum().backward()
        compiled(lambda h: choosing(attend, h), device, strict=False)(x).sum().backward()
    assert torch.backends.cuda.flash_sdp_enabled()


def slope(x):
    return torch.func.jvp(lambda h: h.sin().exp(), (x,), (torch.ones_like(x),))[1]


def by_rows(x):
    return torch.vmap(lambda h: h.sin().softmax(0))(x)


@pytest.mark.parametrize("function", [slope, by_rows])
def test_a_recomputation_that_stops_early_leaves_its_transform(function, device):
    x = torch.randn(4, 8, device=device, requires_grad=True)
    around = functools.partial(plain, compiled(function, device, strict=False))
    within = compiled(lambda h: plain(function, h), device, strict=False)
    with torch.enable_grad():
        expected = torch.autograd.grad(function(x).square().sum(), x)
        for run in around, around, within, within:
            torch.testing.assert_close(torch.autograd.grad(run(x).square().sum(), x), expected)


def test_a_body_may_have_one_group_of_rows_that_vary(device):
    def body(x, y):
        return x.tanh().view(-1, 4, 6).softmax(1).view(-1) * y.view(-1)

    def model(x, y):
        return checkpoint(body, x, y, use_reentrant=False).view(-1, 8).sum(1)

    run = compiled(model, device, strict=False, dynamic=True)
    x, y = torch.randn(4, 6, device=device), torch.randn(3, 8, device=device)
    torch.testing.assert_close(run(x, y), model(x, y))


def test_checkpoints_work_after_an_error_within_a_functional_gradient(device):
    run = compiled(lambda x: torch.func.grad(lambda h: torch.linalg.cholesky(h).sum())(x), device, strict=False)
    with pytest.raises(torch.linalg.LinAlgError):
        run(-torch.eye(4, device=device))
    x = torch.randn(4, device=device, requires_grad=True)
    with torch.enable_grad():
        plain(torch.sin, x).sum().backward()
    torch.testing.assert_close(x.grad, x.cos())


def test_a_checkpoint_still_saves_no_activations(device):
    saved, x = [], torch.randn(8, device=device, requires_grad=True)
    run = compiled(lambda x: checkpoint(lambda h: h.sin().exp().cos(), x, use_reentrant=False), device, strict=False)
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(lambda h: saved.append(h) or h, lambda h: h):
        run(x)
    assert [h.data_ptr() for h in saved if h.numel() > 0] == [x.data_ptr()]
