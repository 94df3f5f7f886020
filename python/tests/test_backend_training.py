"""The backend where results need gradients."""

import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from compiling import compiled, fused, left
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from training import check_step, leaf, on_both_devices

import fusechain
from fusechain._torch import seams

pytestmark = pytest.mark.usefixtures("training")


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.branch = nn.Sequential()
        for before, after, kernel in (width, width // 4, 1), (width // 4, width // 4, 3), (width // 4, width, 1):
            convolution = nn.Conv2d(before, after, kernel, padding=kernel // 2, bias=False)
            self.branch.extend([convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)])
        del self.branch[-1]

    def forward(self, x):
        out = self.branch(x)
        out += x
        return out.relu_()


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU())
        self.mlp.append(nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def stack(kind, width, count=2):
    return nn.Sequential(*(kind(width) for _ in range(count)))


# Models


@on_both_devices
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_residual_network(memory_format, device):
    x = torch.randn(4, 8, 5, 5, device=device).to(memory_format=memory_format)
    check_step(stack(Residual, 8).to(device, memory_format=memory_format), x, tolerance=1e-3)


@on_both_devices
def test_a_transformer(device):
    check_step(stack(Layer, 16).to(device), leaf(2, 6, 16, device=device))


@on_both_devices
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_is_as_close_to_float32_as_eagers(dtype, device):
    model, x = Layer(16).to(device), torch.randn(2, 6, 16, device=device)

    def gradients(run, is_on):
        with torch.autocast(device, dtype, enabled=is_on):
            loss = run(x).square().sum()
        return torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(model.parameters()))])

    truth = gradients(model, False)
    assert (gradients(compiled(model, device), True) - truth).norm() < 1.5 * (gradients(model, True) - truth).norm()


@on_both_devices
def test_a_scaler_skips_the_steps_that_overflow_and_gradients_accumulate(device):
    def train(model, run):
        optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler(device, init_scale=2.0**40)
        for scale in 2.0**40, 2.0**8, 2.0**8:
            optimizer.zero_grad()
            for x in batches:
                with torch.autocast(device, torch.float16):
                    loss = run(x).float().square().mean()
                scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            assert (scaler.get_scale() < scale) == (scale > 2**8)
            scaler.update(2.0**8)
        return model.state_dict()

    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 4)).to(device)
    twin, batches = copy.deepcopy(model), torch.randn(2, 4, 8, device=device).unbind()
    torch.testing.assert_close(train(model, compiled(model, device)), train(twin, twin), atol=1e-3, rtol=1e-3)


@on_both_devices
def test_frozen_layers_get_no_gradient(device):
    model = stack(Residual, 8).to(device)
    model[0].requires_grad_(False).eval()
    check_step(model, torch.randn(4, 8, 5, 5, device=device), tolerance=1e-3, freeze=True)


@on_both_devices
def test_a_size_that_varies_takes_one_trace(device):
    model, counters = Layer(16).to(device), torch._dynamo.utils.counters["fusechain"]
    run, before = compiled(model, device), counters["traces"]
    for batch in 3, 4, 7:
        x = leaf(batch, 6, 16, device=device)
        torch._dynamo.mark_dynamic(x, 0)
        ours, eagers = (torch.autograd.grad(each(x).sin().sum(), [x, *model.parameters()]) for each in (run, model))
        torch.testing.assert_close(ours, eagers, atol=1e-4, rtol=1e-4)
    assert counters["traces"] == before + 1


# What autograd sees


def without_gradients(x, w):
    with torch.no_grad():
        scale = (w * x).exp()
    return (x * w).sin() * scale, scale


def detached(x, w):
    h = x * w
    return h.detach() * h, h.detach(), h.data + 1, h[1:].detach().t()


def only_compared(x, w):
    return x * (w > 0), (w > 0).float(), w.argmax(0), torch.zeros_like(w) + 1


def flat(x, w):
    return x.floor() + w.sign()


def in_place(x, w):
    h = x * 2
    h += w
    h[1:].mul_(3)
    h[:, 0] = w[:, 1]
    return h.relu_()


def given_a_gradient_later(x, w):
    h = x.detach() * 2
    before = h.sin().msort()
    h.mul_(w)
    return before, h


def views_of_one_result(x, w):
    h = (x * w).tanh()
    return h, h.t(), h[1], *h.chunk(2), h[:1].expand(3, -1)


def changes_what_a_chain_has_read(x, w):
    h = (x * w).msort()
    kept = h.view(-1)
    y = (h + 1).sin().msort()
    h.mul_(2)
    return y, kept


def changes_what_a_chain_has_made(x, w):
    h = x @ w
    y = (h + 1).sin()
    return y, h.index_add_(0, torch.arange(4, device=x.device), w)


def writes_through_detach(x, w):
    h = x + w
    h.detach().clamp_(-1, 1)
    return h * w


def written_without_gradients(x, w):
    h = x @ w
    with torch.no_grad():
        h.clamp_(-1, 1)
    return h * x


def written_in_inference_mode(x, w):
    scale = x.detach() * 2
    with torch.inference_mode():
        scale.add_(1)
    return scale * w


def made_without_gradients(x, w):
    with torch.no_grad():
        made = torch.zeros_like(x), x.t().reshape(2, 8), (x * 2).detach(), (x * 3).t_()
    for each in made:
        each[0, :4] = x[1] * w[2]
    return made


def given_a_gradient_through_detach(x, w):
    h = x.detach() * 2
    alias = h.detach()
    alias[0] = w[1].msort()
    return h, alias


def overwritten(x, w):
    return (x * w).zero_(), (x + w).fill_(2) * w


def reshaped_in_place(x, w):
    return (x * w).t_().unsqueeze_(0).exp()


def hides_a_part_from_autograd(x, w):
    return F.cosine_similarity(x * 1e-3, w, eps=1e-2)


def makes_a_python_number(x, w):
    return x * w * x.shape[0], w.mean().cpu() * x


def name_of(function):
    return function.__name__


@on_both_devices
@pytest.mark.parametrize(
    "function", [without_gradients, detached, only_compared, flat, in_place, views_of_one_result], ids=name_of
)
def test_gradients_pass_where_eagers_do(function, device):
    check_step(function, leaf(4, 4, device=device), leaf(4, 4, device=device))


@on_both_devices
@pytest.mark.parametrize(
    "function",
    [
        given_a_gradient_later,
        changes_what_a_chain_has_read,
        changes_what_a_chain_has_made,
        writes_through_detach,
        written_without_gradients,
        written_in_inference_mode,
        made_without_gradients,
        given_a_gradient_through_detach,
        overwritten,
        reshaped_in_place,
        hides_a_part_from_autograd,
        makes_a_python_number,
    ],
    ids=name_of,
)
def test_gradients_pass_between_chains_and_pytorch(function, device):
    check_step(function, leaf(4, 4, device=device), leaf(4, 4, device=device), strict=False)


@on_both_devices
def test_a_view_without_gradients_follows_the_write_before_it(device):
    def function(x, w):
        h = x * w
        with torch.no_grad():
            return h.mul_(2).view(-1)

    x, w = leaf(4, 4, device=device), leaf(4, 4, device=device)
    torch.testing.assert_close(*(run(x, w).sum() for run in (compiled(function, device), function)))


@on_both_devices
def test_an_argument_that_is_written_gets_the_history_of_the_write(device):
    def function(h, w):
        return h.mul_(w).sin()

    x, w, gradients = leaf(4, device=device), leaf(4, device=device), []
    for run in compiled(function, device), function:
        h = x + 1
        gradients.append(torch.autograd.grad((run(h, w) + h.square()).sum(), [x, w]))
    torch.testing.assert_close(*gradients)


@on_both_devices
def test_what_only_an_unused_result_needs_gets_no_gradient(device):
    x, w = leaf(4, device=device), leaf(4, device=device)
    used, _ = compiled(lambda x, w: (h := x.sin(), h * w), device)(x, w)
    used.sum().backward()
    torch.testing.assert_close(x.grad, x.cos())
    assert w.grad is None


@on_both_devices
def test_the_backward_pass_of_a_dropout_draws_the_same(device):
    x = leaf(64, 64, device=device)
    run = compiled(lambda x: F.dropout(F.dropout(x, 0.25) * 3, 0.5), device)
    first, second = run(x), run(x)
    for y in first, second:
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0] * x, y)
    assert not torch.equal(first, second)


@on_both_devices
def test_the_padding_row_of_an_embedding_gets_no_gradient(device):
    ids = torch.tensor([[0, 2, 2], [4, 2, 0]], device=device)
    check_step(nn.Sequential(nn.Embedding(5, 8, padding_idx=-3), nn.Tanh()).to(device), ids)


@pytest.mark.parametrize("option", ["sparse", "scale_grad_by_freq"])
def test_other_gradients_of_an_embedding_are_left_to_pytorch(option):
    model, ids = nn.Sequential(nn.Embedding(5, 8, **{option: True}), nn.Tanh()), torch.tensor([0, 2, 2])
    assert option in left(model, ids)["embedding"]
    check_step(model, ids, strict=False)
    assert not left(model.requires_grad_(False), ids)


@on_both_devices
def test_a_compiled_function_may_call_backward(device):
    def step(x, w):
        (x @ w).tanh().sum().backward()
        return w.grad * 2

    x, w = torch.randn(4, 4, device=device), leaf(4, 4, device=device)
    expected = step(x, copy.deepcopy(w))
    torch.testing.assert_close(compiled(step, device, fullgraph=False)(x, w), expected)


@on_both_devices
def test_a_tensor_that_wraps_others_is_taken_apart(device):
    def function(x, w):
        return F.gelu(F.layer_norm(x @ w, [4]))

    x, w = (TwoTensor(*(torch.randn(4, 4, device=device) for _ in "ab")).requires_grad_() for _ in "xw")
    assert [chain.count("mm.default") for chain in fused(function, x, w)] == [2]
    ours, eagers = (torch.autograd.grad(run(x, w).sum(), w)[0] for run in (compiled(function, device), function))
    torch.testing.assert_close((ours.a, ours.b), (eagers.a, eagers.b), atol=1e-4, rtol=1e-4)


# Saved tensors


def product(x, w):
    return (x @ w).tanh().sum(1)


@on_both_devices
def test_a_saved_tensor_that_was_changed_raises(device):
    x, w = torch.randn(4, 4, device=device), leaf(4, 4, device=device)
    y = compiled(product, device)(x, w)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@on_both_devices
def test_an_error_leaves_the_blocks_that_the_graph_has_entered(device):
    def factored(x):
        with torch.no_grad(), torch.autocast(device, torch.float16):
            return torch.linalg.cholesky(x * 2)

    with pytest.raises(torch.linalg.LinAlgError):
        compiled(factored, device, strict=False)(-torch.eye(4, device=device))
    torch.autocast_increment_nesting()
    assert torch.autocast_decrement_nesting() == 0
    assert torch.is_grad_enabled()
    assert not torch.is_autocast_enabled(device)


@on_both_devices
def test_a_teacher_may_run_in_inference_mode(device):
    def distilled(student, teacher):
        return F.cross_entropy(student, teacher.softmax(1))

    student = leaf(4, 8, device=device)
    with torch.inference_mode():
        teacher = torch.randn(4, 8, device=device)
    runs = compiled(distilled, device), distilled
    torch.testing.assert_close(*(torch.autograd.grad(run(student, teacher), student) for run in runs))


@on_both_devices
def test_an_autograd_function_may_change_a_result_in_place(device):
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.mul_(2).clone()

        @staticmethod
        def backward(ctx, seed):
            return seed * 2

    def function(x, v, w):
        return Doubled.apply((x @ v) / (x @ w).exp())

    check_step(function, *(leaf(4, 4, device=device) for _ in "xvw"), strict=False)


class Averaged(nn.Module):
    """It follows the scale of its input, before it uses that or after."""

    def __init__(self, updates_first=True, breaks=False):
        super().__init__()
        self.weight, self.scale = nn.Parameter(torch.randn(4)), nn.Buffer(torch.ones(4))
        self.updates_first, self.breaks = updates_first, breaks

    def update(self, x):
        if self.breaks:
            torch._dynamo.graph_break()
        with torch.no_grad():
            self.scale.lerp_(x.square().mean(0), 0.5)

    def forward(self, x):
        if self.updates_first:
            self.update(x)
        y = (x * self.weight - self.scale).tanh() / (self.scale + 1)
        if not self.updates_first:
            self.update(x)
        return y


STATEFUL = {
    "spectral_norm": lambda: nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(4, 5)), nn.Tanh()),
    "spectral_norm_as_a_hook": lambda: nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 5)), nn.Tanh()),
    "updated_and_read": Averaged,
    "read_and_updated": lambda: Averaged(updates_first=False),
    "updated_by_an_earlier_graph": lambda: Averaged(breaks=True),
    "updated_by_a_later_graph": lambda: Averaged(updates_first=False, breaks=True),
}


@on_both_devices
@pytest.mark.parametrize("name", STATEFUL)
def test_a_module_that_changes_its_buffers_may_run_twice_before_the_backward_pass(name, device):
    def step(run, model):
        return torch.autograd.grad(run(first).sum() - run(second).square().sum(), list(model.parameters()))

    model, twin = (torch.manual_seed(0) and STATEFUL[name]().to(device) for _ in range(2))
    first, second = torch.randn(2, 3, 4, device=device)
    run = compiled(model, device, strict=False, fullgraph=False)
    torch.testing.assert_close(step(run, model), step(twin, twin), atol=1e-4, rtol=1e-4)


@on_both_devices
def test_an_argument_that_the_graph_writes_may_be_written_by_the_next_call(device):
    def function(state, w):
        state.mul_(2)
        return (w.msort() + state).sin()

    w, gradients = leaf(4, device=device), []
    for run in compiled(function, device, strict=False), function:
        state = torch.ones(4, device=device)
        gradients.append(torch.autograd.grad((run(state, w) * run(state, w)).sum(), w))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@on_both_devices
def test_what_was_cloned_may_change(device):
    queue, w = torch.randn(4, 4, device=device), leaf(4, 4, device=device)
    y = compiled(lambda queue, w: product(queue.clone(), w), device)(queue, w)
    expected = torch.autograd.grad(product(queue, w).sum(), w)
    queue += 1
    torch.testing.assert_close(torch.autograd.grad(y.sum(), w), expected, atol=1e-4, rtol=1e-4)


@on_both_devices
def test_frozen_parameters_and_the_buffers_that_eager_saves_are_not_copied(device):
    class Frozen(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.table = nn.Parameter(torch.randn(4, 4).half(), False), nn.Buffer(torch.randn(4, 4))

        def forward(self, x):
            return x @ self.weight.float() @ self.table

    model = Frozen().to(device)
    y = compiled(model, device)(leaf(64, 4, device=device))
    assert {model.weight.data_ptr(), model.table.data_ptr()} <= {x.data_ptr() for x in y.grad_fn.saved_tensors}


@on_both_devices
def test_a_hook_may_hand_back_other_strides(device):
    x, w = leaf(1, 4, device=device).expand(3, 4).detach().requires_grad_(), leaf(4, 4, device=device)
    with torch.autograd.graph.saved_tensors_hooks(lambda h: h.t().contiguous().cpu(), lambda h: h.to(device).t()):
        y = compiled(product, device)(x, w)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), [x, w]) for each in (y, product(x, w))))


@on_both_devices
@pytest.mark.parametrize("calls_backward", [False, True])
def test_saved_tensors_go_without_the_garbage_collector(calls_backward, device):
    x, w = leaf(4, 4, device=device), leaf(4, 4, device=device)
    run = compiled(product, device)
    run(x, w)
    gc.disable()
    try:
        y = run(x * 2, w * 2)
        saved = [weakref.ref(each.untyped_storage()) for each in y.grad_fn.saved_tensors]
        assert {each() is None for each in saved} == {False}
        if calls_backward:
            y.sum().backward()
        else:
            del y
        assert {each() is None for each in saved} == {True}
    finally:
        gc.enable()


@on_both_devices
def test_a_graph_can_be_retained(device):
    x, w = leaf(4, 4, device=device), leaf(4, 4, device=device)
    loss = compiled(product, device)(x, w).sum()
    first = torch.autograd.grad(loss, w, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(loss, w), first, atol=0, rtol=0)
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


# Where chains end


def test_explain_shows_both_passes():
    explanation = fusechain.explain(product, torch.randn(64, 64), leaf(64, 64))
    (chain,) = explanation.fused
    assert list(chain.backward.outputs.values()) == [fusechain.TensorSpec("f32", [64, 64])]
    assert "and backward, in" in str(explanation)


def test_large_residual_blocks_share_one_chain():
    with torch.device("meta"):
        chains = fusechain.explain(stack(Residual, 256, 3), leaf(32, 256, 28, 28, device="meta")).fused
    assert [chain.operators.count("conv2d") for chain in chains] == [3] * 3
    assert len({chain.text for chain in chains}) == 1


def test_a_large_transformer_is_divided_at_its_residual_stream():
    with torch.device("meta"):
        model, x = stack(Layer, 256, 3), leaf(64, 128, 256, device="meta")
    chains = fusechain.explain(model, x).fused
    assert len(chains) > 2
    assert {(chain.operators[0], chain.operators[-1]) for chain in chains} == {("layer_norm", "add")}
    assert len({chain.text for chain in chains[1:-1]}) == 1
    with torch.no_grad():
        assert len(fused(model, x)) == 1


@on_both_devices
def test_each_divided_chain_computes_a_mask_for_itself(device, monkeypatch):
    def attend(x, w):
        positions = torch.arange(x.shape[-2], device=x.device)
        mask = positions[:, None] >= positions
        for _ in range(3):
            h = x @ w
            x = x + F.scaled_dot_product_attention(h, h, h, mask[None]) @ w
        return x

    monkeypatch.setattr(seams, "_LEAST_BYTES", 0)
    x, w = leaf(1, 2, 6, 8, device=device), (leaf(8, 8, device=device) / 4).detach().requires_grad_()
    assert ["arange" in chain.text for chain in fusechain.explain(attend, x, w).fused] == [True] * 3
    check_step(attend, x, w)


@on_both_devices
def test_divided_chains_have_the_same_gradients(device, monkeypatch):
    monkeypatch.setattr(seams, "_LEAST_BYTES", 0)
    model, x = stack(Layer, 16).to(device), leaf(2, 6, 16, device=device)
    assert len(fused(model, x)) > 1
    check_step(model, x)
