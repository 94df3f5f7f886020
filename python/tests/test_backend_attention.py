"""Attention under the backend: the operator, the forms written by hand, and PyTorch's modules."""

import math

import pytest
import torch
import torch.nn.functional as F
from compiling import check, compiled, layouts, left
from torch import nn
from torch._dynamo.utils import counters

import fusechain

pytestmark = pytest.mark.usefixtures("inference")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
attend = F.scaled_dot_product_attention

BATCH, HEADS, LENGTH, WIDTH = 2, 4, 24, 64


def heads(device, dtype=torch.float32, *, queries=LENGTH, keys=40, key_heads=HEADS, size=16):
    shapes = [(HEADS, queries), (key_heads, keys), (key_heads, keys)]
    return [torch.randn(BATCH, *shape, size, device=device, dtype=dtype) for shape in shapes]


def families(model, *inputs):
    explanation = fusechain.explain(model, *inputs)
    assert not explanation.left
    return [launch.family for each in explanation.fused for launch in each.program.launches()]


def by_hand(q, k, v):
    i, j = (torch.arange(x.shape[2], device=x.device) for x in (q, k))
    scores = 30 * torch.tanh((q @ k.mT).float() / math.sqrt(q.shape[3]) / 30)
    return scores.masked_fill(i[:, None] < j, -math.inf).softmax(-1).to(v.dtype) @ v


@on_each_device
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 0.7}, {"enable_gqa": True}], ids=str)
def test_the_operator_takes_its_options(device, options):
    inputs = heads(device, key_heads=2 if "enable_gqa" in options else HEADS)
    check(lambda *xs: attend(*xs, **options), *inputs)
    assert families(lambda *xs: attend(*xs, **options), *inputs).count("attention") == 1


@on_each_device
@pytest.mark.parametrize("shape", [(LENGTH, 40), (BATCH, 1, 1, 40), (BATCH, HEADS, LENGTH, 40)], ids=str)
@pytest.mark.parametrize("is_additive", [False, True])
def test_masks_broadcast(device, shape, is_additive):
    mask = torch.randn(shape, device=device)
    check(lambda *xs: attend(*xs), *heads(device), mask if is_additive else mask > -0.5)


@on_each_device
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("is_mask_wide", [False, True])
def test_16_bits_take_an_additive_mask_of_either_width(device, dtype, is_mask_wide):
    inputs = [*heads(device, dtype), torch.randn(LENGTH, 40, device=device).to(None if is_mask_wide else dtype)]
    actual = compiled(lambda *xs: attend(*xs), device)(*inputs)
    assert actual.dtype == dtype
    bound = 4 * torch.finfo(dtype).eps
    torch.testing.assert_close(actual.double(), attend(*(x.double() for x in inputs)), atol=bound, rtol=bound)


@on_each_device
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_heads_that_are_views_of_one_projection_give_eagers_strides(device, dtype):
    def function(x):
        return attend(*x.view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4), is_causal=True)

    x = torch.randn(BATCH, LENGTH, 3 * WIDTH, device=device, dtype=dtype)
    check(function, x, tolerance=1e-4 if dtype == torch.float32 else 2e-2)


@on_each_device
def test_a_head_size_that_eager_pads_is_fused(device):
    inputs = heads(device, torch.float16, size=20)
    actual = compiled(lambda *xs: attend(*xs), device)(*inputs)
    torch.testing.assert_close(actual, attend(*inputs), atol=2e-3, rtol=2e-3)


@on_each_device
def test_a_row_that_is_wholly_masked_follows_the_form_that_was_written(device):
    def function(q, k, v, mask):
        return attend(q, k, v, mask), (q @ k.mT).masked_fill(~mask, -math.inf).softmax(-1) @ v

    inputs = *heads(device), (torch.arange(LENGTH, device=device) != 3)[:, None].repeat(1, 40)
    check(function, *inputs)
    of_the_operator, of_softmax = compiled(function, device)(*inputs)
    assert (of_the_operator[:, :, 3] == 0).all()
    assert of_softmax[:, :, 3].isnan().all()


@on_each_device
def test_autocast_narrows_the_operands_and_the_mask(device):
    def function(*xs):
        return attend(*xs)

    with torch.autocast(device, torch.bfloat16):
        check(function, *heads(device), torch.randn(LENGTH, 40, device=device), tolerance=2e-2)


@pytest.mark.parametrize("allows_tf32", [False, True])
def test_products_follow_the_tf32_switch(allows_tf32):
    torch.backends.cuda.matmul.allow_tf32 = allows_tf32
    (chain,) = fusechain.explain(lambda *xs: attend(*xs), *heads("cpu")).fused
    assert ("tf32" in chain.text) == allows_tf32


@on_each_device
def test_dropout_drops_weights_and_follows_the_seed(device):
    q, k, _ = heads(device, keys=16)
    identity = torch.eye(16, device=device).repeat(BATCH, HEADS, 1, 1)  # so that the result is the weights
    run = compiled(lambda *xs: attend(*xs, dropout_p=0.25), device)
    torch.manual_seed(3)
    first, second = run(q, k, identity), run(q, k, identity)
    torch.manual_seed(3)
    assert torch.equal(run(q, k, identity), first)
    assert not torch.equal(second, first)
    is_kept = first != 0
    assert 0.7 < is_kept.float().mean() < 0.8
    torch.testing.assert_close(first, attend(q, k, identity) * is_kept / 0.75, atol=1e-4, rtol=1e-4)


REJECTED = {
    "dtypes": lambda q, k, v: attend(q, k.half(), v),
    "integer mask": lambda q, k, v: attend(q, k, v, torch.ones(LENGTH, 40, dtype=torch.int32)),
    "narrow mask": lambda q, k, v: attend(q, k, v, torch.ones(LENGTH, 40, dtype=torch.float16)),
    "mask's shape": lambda q, k, v: attend(q, k, v, torch.ones(LENGTH, 39)),
    "head sizes": lambda q, k, v: attend(q, k[..., :8], v),
    "groups unasked": lambda q, k, v: attend(q, k[:, :2], v[:, :2]),
    "uneven groups": lambda q, k, v: attend(q, k[:, :3], v[:, :3], enable_gqa=True),
    "probability": lambda q, k, v: attend(q, k, v, dropout_p=1.5),
}


@pytest.mark.parametrize("name", REJECTED)
def test_a_call_that_eager_rejects_fails(name):
    for run in REJECTED[name], compiled(REJECTED[name], strict=False):
        with pytest.raises(RuntimeError):
            run(*heads("cpu"))


@on_each_device
def test_attention_by_hand_takes_one_launch(device):
    check(by_hand, *heads(device))
    assert families(by_hand, *heads(device, torch.bfloat16, queries=256, keys=256, size=64)) == ["attention"]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("length", "size", "is_causal"), [(512, 64, False), (1000, 128, True), (197, 72, False)])
def test_the_error_is_at_most_twice_that_of_pytorchs_fused_kernel(dtype, length, size, is_causal):
    def function(*xs):
        return attend(*xs, is_causal=is_causal)

    inputs = heads("cuda", dtype, queries=length, keys=length, size=size)
    truth = function(*(x.double() for x in inputs))
    kernels = torch.nn.attention.SDPBackend
    with torch.nn.attention.sdpa_kernel([kernels.FLASH_ATTENTION, kernels.EFFICIENT_ATTENTION]):
        theirs = function(*inputs) - truth
    ours = compiled(function, "cuda")(*inputs) - truth
    assert ours.abs().max() <= 2 * theirs.abs().max()
    assert ours.norm() <= 2 * theirs.norm()


@on_each_device
@pytest.mark.parametrize("is_padded", [False, True])
def test_lengths_vary_within_one_trace(device, is_padded):
    def function(q, k, v, mask):
        return attend(q, k, v, mask) if is_padded else attend(q, k, v, is_causal=True)

    run, before = compiled(function, device), counters["fusechain"]["traces"]
    for length in 41, 51, 37, 70:
        mask = (torch.arange(length, device=device) < 30).repeat(BATCH, 1, 1, 1)
        inputs = *heads(device, queries=length, keys=length), mask
        for x, dim in zip(inputs, (2, 2, 2, 3), strict=True):
            torch._dynamo.mark_dynamic(x, dim)
        torch.testing.assert_close(run(*inputs), function(*inputs), atol=1e-4, rtol=1e-4)
    assert counters["fusechain"]["traces"] - before == 1


@on_each_device
def test_a_decode_step_writes_its_cache_and_attends_to_it(device):
    def step(q, k, v, keys, values, position):
        keys.index_copy_(2, position, k)
        values.index_copy_(2, position, v)
        is_filled = torch.arange(keys.shape[2], device=q.device) <= position[:, None]
        return attend(q, keys, values, is_filled, enable_gqa=True)

    new, (_, *cache) = heads(device, queries=1, keys=1, key_heads=2), heads(device, keys=96, key_heads=2)
    for position in 0, 50, 95:
        check(step, *new, *cache, torch.tensor([position], device=device))
    assert "attention" in families(step, *new, *cache, torch.tensor([7], device=device))


def masks(kind, device, keys=LENGTH):
    """The padding mask, the attention mask and the hint, in the terms of PyTorch's modules."""
    places = torch.arange(keys, device=device)
    padding = places >= torch.tensor([[keys - 5], [0 if kind == "empty" else 9]], device=device)
    later = places > torch.arange(LENGTH, device=device)[:, None]
    return {
        "none": (None, None, False),
        "padding": (padding, None, False),
        "empty": (padding, None, False),
        "causal": (None, later, True),
        "both": (padding, later, False),
        "additive": (None, torch.randn(BATCH * HEADS, LENGTH, keys, device=device).masked_fill(~later, 0), False),
    }[kind]


MASKS = ["none", "padding", "empty", "causal", "both", "additive"]


class Called(nn.Module):
    def __init__(self, module, call):
        super().__init__()
        self.module, self.call = module.eval(), call
        for parameter in module.parameters():  # the biases start as zeros
            parameter.add_(0.05 * torch.randn_like(parameter))

    def forward(self, *inputs):
        return self.call(self.module, *inputs)


@on_each_device
@pytest.mark.parametrize("kind", MASKS)
@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("form", ["fast path", "length first", "cross"])
def test_multi_head_attention_is_whole(device, form, need_weights, kind):
    padding, mask, is_causal = masks(kind, device, 40 if form == "cross" else LENGTH)

    def call(module, x, memory, padding, mask):
        source = memory if form == "cross" else x
        average = kind != "both"
        return module(x, source, source, padding, need_weights, mask, average, is_causal)

    model = Called(nn.MultiheadAttention(WIDTH, HEADS, batch_first=form != "length first", device=device), call)
    x = torch.randn((LENGTH, BATCH, WIDTH) if form == "length first" else (BATCH, LENGTH, WIDTH), device=device)
    inputs = x, torch.randn(BATCH, 40, WIDTH, device=device), padding, mask
    # Dynamo may leave the fast path, which alone makes NaN of a wholly masked row when no weights are asked for.
    expected, actual = torch.compile(model, backend="eager")(*inputs), compiled(model, device)(*inputs)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4, equal_nan=True)
    assert layouts(actual) == layouts(expected)
    assert need_weights or families(model, *inputs).count("attention") == 1


@on_each_device
@pytest.mark.parametrize("kind", MASKS)
@pytest.mark.parametrize(
    ("norm_first", "activation", "batch_first"), [(False, "relu", True), (True, "gelu", True), (True, "gelu", False)]
)
def test_an_encoder_is_whole(device, norm_first, activation, batch_first, kind):
    options = {"activation": activation, "norm_first": norm_first, "batch_first": batch_first, "device": device}
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 96, **options)
    padding, mask, is_causal = masks(kind, device)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    model = Called(encoder, lambda module, *inputs: module(*inputs, is_causal=is_causal))
    x = torch.randn((BATCH, LENGTH, WIDTH) if batch_first else (LENGTH, BATCH, WIDTH), device=device)
    check(model, x, mask, padding)
    assert families(model, x, mask, padding).count("attention") == 2


@on_each_device
def test_an_encoder_layer_takes_varying_lengths_within_one_trace(device, monkeypatch):
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 96, batch_first=True, device=device).eval()
    if torch.__version__ < "2.13":
        # Its Dynamo cannot run the layer's fast path on symbolic lengths.
        monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", False)
    run, before = compiled(layer, device), counters["fusechain"]["traces"]
    for length in 19, 27, 35:
        x = torch.randn(BATCH, length, WIDTH, device=device)
        torch._dynamo.mark_dynamic(x, 1)
        torch.testing.assert_close(run(x), layer(x), atol=1e-4, rtol=1e-4)
    assert counters["fusechain"]["traces"] - before == 1


def call_fast_path(module, x, y, *options):
    weights = module.in_proj_weight, module.in_proj_bias, module.out_proj.weight, module.out_proj.bias
    return torch._native_multi_head_attention(x, y, y, WIDTH, HEADS, *weights, *options)


@on_each_device
@pytest.mark.parametrize("kind", ["none", "empty", "both"])
@pytest.mark.parametrize(("need_weights", "average"), [(False, True), (True, True), (True, False)])
def test_the_fast_path_of_multi_head_attention_is_whole(device, need_weights, average, kind):
    def call(module, x, padding, mask):
        merged, mask_type = module.merge_masks(mask, padding, x)
        return call_fast_path(module, x, x, merged, need_weights, average, mask_type)

    model = Called(nn.MultiheadAttention(WIDTH, HEADS, device=device), call)
    check(model, torch.randn(BATCH, LENGTH, WIDTH, device=device), *masks(kind, device)[:2])


def test_a_fast_path_that_no_module_takes_stays_in_pytorch():
    model = Called(nn.MultiheadAttention(WIDTH, HEADS), call_fast_path)
    inputs = torch.randn(2, BATCH, LENGTH, WIDTH).unbind()
    assert list(left(model, *inputs)) == ["_native_multi_head_attention"]
    check(model, *inputs, strict=False)
