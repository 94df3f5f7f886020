"""The `torch.compile` backend around its rules: memory, shapes, switches, fallbacks, options and `explain`."""

import copy
import subprocess
import sys
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from compiling import check, compiled, fused, left
from torch import nn
from torch._subclasses import FakeTensorMode

import fusechain

pytestmark = pytest.mark.usefixtures("inference")


def block() -> Any:
    return nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Linear(4, 4))


def images(batch: int = 2) -> Any:
    return torch.randn(batch, 4, 6, 6)


def name_of(function: Any) -> str:
    return str(function.__name__)


# Memory


def writes_an_input(x: Any, y: Any) -> Any:
    x += y
    return x.relu_(), x * 2


def writes_a_view_of_an_input(x: Any, y: Any) -> Any:
    before = x * 1
    x[1:, ::2].mul_(y[0, 0])
    return before + x


def writes_a_base_behind_a_view(x: Any, y: Any) -> Any:
    h = x + y
    view = h.t()[1:]
    before = view * 2
    h.sigmoid_()
    return view + before, view


def writes_a_whole_view(x: Any, y: Any) -> Any:
    h = x.t() * 2
    h.t().view(2, 2, 4).add_(y[0]).tanh_()
    return h


def returns_aliases(x: Any, y: Any) -> Any:
    h = x * y
    return h, h.view(-1), h[1], h.detach(), h.clone(), h.expand(2, 4, 4), x.t(), x.clone(), y.contiguous(), x * y


def reshapes_in_place(x: Any, y: Any) -> Any:
    h = x + y
    alias = h.detach()
    h.unsqueeze_(0).transpose_(1, 2)
    return h * 2, alias


def writes_to_out(x: Any, y: Any) -> Any:
    h = torch.zeros_like(x)
    torch.add(x, y, out=h)
    y.copy_(h[0])
    return h.mul_(y)


def writes_a_literal(x: Any, y: Any) -> Any:
    total = torch.tensor(1.0, device=x.device)
    before = y * total
    total += x.sum()
    return before * total, total


def needs_only_a_shape(x: Any, y: Any) -> Any:
    h = x * 2
    return y[0].expand_as(h), (h + 1).type_as(h), torch.tensor(3.0).to(h)


def writes_a_part(x: Any, y: Any) -> Any:
    h = x + y
    before = h * 2
    h[:, 0] = y[0]
    h[1].relu_()
    return h + before


def writes_around_pytorch(x: Any, y: Any) -> Any:
    h = x * y
    x.renorm_(2, 0, 3.0)
    sums = y.renorm(2, 1, 3.0)
    row = sums[0]
    sums.relu_()
    y.add_(1)
    return h + x + row, y.renorm(2, 0, 3.0).exp_().view(-1) + 1


def reshapes_around_pytorch(x: Any, y: Any) -> Any:
    sums = x.renorm(2, 0, 3.0)
    h = sums + y
    sums.t_()
    return h + sums, (h * 2).unfold(1, 2, 1).sum(-1), h[:, ::3] + 1


FUSED_WHOLE = [
    writes_an_input,
    writes_a_view_of_an_input,
    writes_a_base_behind_a_view,
    writes_a_whole_view,
    returns_aliases,
    reshapes_in_place,
    writes_to_out,
    writes_a_literal,
    needs_only_a_shape,
]


@pytest.mark.parametrize(
    "function", [*FUSED_WHOLE, writes_a_part, writes_around_pytorch, reshapes_around_pytorch], ids=name_of
)
def test_memory_ends_as_in_eager(function: Any, launches: list[str]) -> None:
    check(function, torch.randn(4, 4), torch.randn(4, 4), strict=function in FUSED_WHOLE)
    assert launches


def test_inputs_may_begin_to_overlap_after_the_first_call() -> None:
    def function(x: Any, y: Any) -> Any:
        before = y + 0
        x.mul_(2)
        return before + y

    run = compiled(function)
    run(torch.ones(4), torch.ones(4))
    memory = torch.ones(6)
    assert run(memory[:4], memory[2:]).tolist() == [3, 3, 2, 2]


@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.transpose(2, 3),
        lambda x: x.repeat(1, 2, 1, 2)[:, 1:5, :, ::2],
        lambda x: x[:1].expand(3, -1, -1, -1),
        lambda x: x[:0],
    ],
    ids=["channels_last", "transposed", "sliced", "expanded", "empty"],
)
def test_keeps_eagers_strides(layout: Any) -> None:
    weight = torch.randn(4, 4, 3, 3)
    check(
        lambda x: (F.conv2d(x, weight).relu(), x.sigmoid() + 1, x.softmax(1), F.max_pool2d(x, 2), torch.cat([x, x], 1)),
        layout(images()),
    )


# Running statistics


def test_follows_training_and_evaluation(launches: list[str]) -> None:
    model = block()
    twin, run = copy.deepcopy(model), compiled(model)
    for training in (True, True, False, True):
        x = images()
        model.train(training), twin.train(training)
        torch.testing.assert_close([run(x), model.state_dict()], [twin(x), twin.state_dict()])
    assert model[1].num_batches_tracked == 3
    assert len(launches) == 4


def test_orders_reads_and_updates_of_statistics() -> None:
    class Model(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.norm = nn.BatchNorm1d(4)

        def forward(self, x: Any) -> Any:
            before = self.norm.running_var[None] * 2
            h = self.norm(self.norm(x) * 3)
            self.norm(h + 1)  # only for its effect
            return h * self.norm.running_var.view(1, 4) + before, self.norm.running_mean.msort()

    check(Model(), torch.randn(8, 4), strict=False)


def test_an_update_does_not_spoil_a_pending_backward_pass() -> None:
    model = block()
    with torch.enable_grad():
        loss = model(images()).sum()
    compiled(model)(images())
    loss.backward()
    assert model[0].weight.grad is not None


def test_a_cumulative_average_is_a_graph_break() -> None:
    def run(norm: Any, x: Any) -> Any:
        return norm(x * 2).relu()

    ours, theirs = (nn.BatchNorm1d(4, momentum=None) for _ in range(2))
    for x in torch.randn(3, 8, 4):
        results = compiled(run, fullgraph=False)(ours, x), run(theirs, x)
        torch.testing.assert_close([results[0], ours.state_dict()], [results[1], theirs.state_dict()])
    assert fusechain.explain(nn.Sequential(nn.ReLU(), ours), x).graph_breaks


# Shapes, numbers and switches


@pytest.mark.parametrize("dynamic", [None, True])
def test_stays_fused_for_other_sizes_and_numbers(dynamic: bool | None, launches: list[str]) -> None:
    class Model(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.block, self.act, self.dropout, self.gain = block(), nn.LeakyReLU(0.2), nn.Dropout().eval(), 1.5

        def forward(self, x: Any) -> Any:
            h = self.act(self.dropout(self.block(x))) * (self.gain + 1)
            return h.view(x.size(0), -1)[: x.shape[0] - 1] / x.shape[0] ** 0.5, x.shape[0] * 2

    model = Model()
    twin, run = copy.deepcopy(model), compiled(model, dynamic=dynamic)
    for batch, gain in [(2, 1.5), (3, 1.5), (5, 2.5), (3, 3.5), (3, 4.5)]:
        x, model.gain, twin.gain = images(batch), gain, gain
        torch.testing.assert_close(run(x), twin(x))
    assert len(launches) == 5
    assert launches[-1] == launches[-2], "a number that changes is passed at launch"


def test_a_tensor_of_zeros_without_memory_stays_in_pytorch() -> None:
    def function(zeros: Any, x: Any) -> Any:
        return (zeros * x + x).exp()

    run, x = compiled(function, strict=False), torch.randn(4)
    for zeros in torch.zeros(4), torch._efficientzerotensor(4):
        torch.testing.assert_close(run(zeros, x), x.exp())
    check(lambda x: function(torch._efficientzerotensor(4), x), x, strict=False)


def test_takes_a_number_from_a_tensor(launches: list[str]) -> None:
    check(lambda x, c: (x.exp() * x.max().item()).relu() + c, images(), torch.tensor(3))
    assert "scalar" in launches[-1]


def test_follows_each_tf32_switch(launches: list[str]) -> None:
    run = compiled(block())

    def tf32_products() -> list[str]:
        run(images())
        return [
            name for line in launches[-1].splitlines() for name in ("conv", "linear") if name in line and "tf32" in line
        ]

    assert tf32_products() == ["conv"]
    torch.backends.cudnn.allow_tf32 = False
    assert tf32_products() == []
    torch.set_float32_matmul_precision("high")
    assert tf32_products() == ["linear"]


def test_follows_autocast(launches: list[str]) -> None:
    model = block()

    def partly(x: Any) -> Any:
        with torch.autocast("cpu"):
            h = x @ x
        return h, h.float() @ x

    check(partly, torch.rand(4, 4), tolerance=2e-2)
    with torch.autocast("cpu"):
        check(model, images(), tolerance=2e-2)
    assert all('cast("bf16")' in text for text in (launches[0], launches[-1]))


def test_lowers_for_cuda_tensors(monkeypatch: pytest.MonkeyPatch) -> None:
    """Fake ones, which still take CUDA's paths through the dispatcher and its own lists for autocast."""
    arguments: list[Any] = []
    monkeypatch.setattr(fusechain.Function, "__call__", lambda _, *given, out: arguments.extend(given))

    def function(x: Any, weight: Any) -> Any:
        h = F.instance_norm(F.conv2d(x, weight, padding="same")) * torch.tensor(0.5)
        return h, h.square(), h.softmax(1)

    with FakeTensorMode(allow_non_fake_inputs=True):
        inputs = [torch.empty(shape, device="cuda") for shape in [(2, 4, 6, 6), (4, 4, 3, 3)]]
        torch.set_autocast_enabled("cuda", True)  # torch.autocast refuses to without a GPU
        try:
            results = compiled(function, "cuda")(*inputs)
        finally:
            torch.set_autocast_enabled("cuda", False)
    assert [(x.is_cuda, x.dtype) for x in results] == [
        (True, torch.float16),
        (True, torch.float32),
        (True, torch.float32),
    ]
    assert sorted(map(id, arguments)) == sorted(map(id, inputs))


def test_promotes_dtypes_as_eager_does() -> None:
    def function(half: Any, single: Any) -> Any:
        in_place = half.clone().add_(single)
        return (
            half * single,
            half * single.sum(),
            in_place,
            half == 0.1,
            half.sum(0, dtype=torch.float32),
            (half > 0) * 0.5,
        )

    check(function, torch.tensor([0.1, 1, -2], dtype=torch.bfloat16), torch.tensor([0.5, 2, 4]))


def test_runs_in_inference_mode() -> None:
    with torch.inference_mode():
        check(block(), images())


# What stays in PyTorch


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        (lambda h: h.renorm(2, 1, 3.0), "there is no rule for renorm"),
        (lambda h: h.double().sin().float(), "there are no kernels for torch.float64"),
        (lambda h: h.short().float(), "there are no kernels for torch.int16"),
        (lambda h: h.index_put([h.argsort(0)[0, 0, 0]], h[0], accumulate=True), "accumulate=True"),
        (lambda h: F.adaptive_max_pool2d(h, 2, True)[1] / 36, "the indices of adaptive_max_pool2d are used"),
        (lambda h: torch.native_dropout(h, 0.5, True)[0], "there is no rule for native_dropout"),
        (lambda h: F.interpolate(h, 4, mode="bicubic"), "there is no rule for upsample_bicubic2d"),
        (lambda h: h.view(2, 2, 2, 2, 3, 2, 3, 1, 1).sum(1), "at most 8 dimensions"),
        (lambda h: torch.cond(h.sum() > 0, torch.sin, torch.cos, (h,)), "there is no rule for cond"),
    ],
)
def test_fuses_around_what_it_cannot_take(middle: Any, reason: str, launches: list[str]) -> None:
    def function(x: Any) -> Any:
        return middle(x.tanh() * 2).exp() + 1

    check(function, images(), strict=False)
    assert "tanh" in launches[0]
    assert "exp" in launches[-1]
    assert any(reason in each for each in left(function, images()).values())
    with pytest.raises(fusechain.UnsupportedError, match=r"(?s)strict.*test_backend\.py:\d+"):
        compiled(function)(images())


def test_shapes_that_depend_on_data_stay_in_pytorch(launches: list[str]) -> None:
    check(lambda x: (h := x.tanh())[h > 0].exp().sum() * x, images(), strict=False)
    assert len(launches) == 2


def test_an_independent_operator_does_not_cut_a_chain() -> None:
    assert fused(lambda x: x.relu() + x.renorm(2, 0, 3.0), images()) == [["relu", "add"]]
    assert fused(lambda x: (h := x.relu()) + h.renorm(2, 0, 3.0), images()) == [["relu"], ["add"]]


def test_a_chain_without_kernels_stays_in_pytorch(launches: list[str], monkeypatch: pytest.MonkeyPatch) -> None:
    plan = fusechain.Function.plan

    def refusing(function: Any, *inputs: Any, out: Any) -> Any:
        if "conv2d" in function.text:
            raise fusechain.UnsupportedError("no kernel fits")
        return plan(function, *inputs, out=out)

    monkeypatch.setattr(fusechain.Function, "plan", refusing)
    check(block(), images(), strict=False)
    assert ["conv2d" in text for text in launches] == [False]


def test_cpu_tensors_stay_in_pytorch() -> None:
    model, x = block().eval(), images()
    assert torch.equal(torch.compile(model, backend="fusechain")(x), model(x))
    with pytest.raises(fusechain.UnsupportedError, match=r"conv2d.*'cpu'"):
        torch.compile(model, backend="fusechain", options={"strict": True})(x)


def mixes_gradient_modes(x: Any, w: Any) -> Any:
    with torch.no_grad():
        scale = (w * x).exp()
    h = x * 2 + w.detach() * (w > 0)
    h.view(-1).mul_(w)
    return h * scale


def assigns_a_gradient(x: Any, w: Any) -> Any:
    h = x * 2
    h[:] = w
    return h.sin()


def detaches_in_place(x: Any, w: Any) -> Any:
    h = x * w
    doubled = h * 2
    result = doubled + 1
    h.detach_(), doubled.detach_()
    return result


def differentiates(x: Any, w: Any) -> Any:
    return torch.func.grad(lambda y: y.sin().sum())(x * 2) * torch.vmap(torch.exp)(x) * w


@pytest.mark.parametrize(
    "function", [mixes_gradient_modes, assigns_a_gradient, detaches_in_place, differentiates], ids=name_of
)
def test_drops_no_gradient(function: Any) -> None:
    x, w = torch.randn(4), torch.randn(4, requires_grad=True)
    with torch.enable_grad():
        results = [run(x, w) for run in (compiled(function, strict=False, fullgraph=False), function)]
        torch.testing.assert_close(*[(result, torch.autograd.grad(result.sum(), w)) for result in results])


# Options, the entry point and explain


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"strcit": True}}, "strcit.*strict"),
        ({"mode": "lite"}, "no mode 'lite'.*reduce-overhead, max-autotune"),
        ({"options": {"mode": "max-autotune", "schedule": "grid", "reference": False}}, "cannot go with schedule"),
        ({"options": {"mode": "fast"}}, "no mode 'fast'"),
        ({"options": {"arch": "pentium"}}, "pentium"),
    ],
)
def test_refuses_an_unknown_option(settings: dict[str, Any], message: str) -> None:
    with pytest.raises(Exception, match=message):
        torch.compile(block(), backend="fusechain", **settings)(images())


def test_the_entry_point_alone_keeps_a_warning_from_breaking_the_graph() -> None:
    program = """if True:
        import torch
        norm, options = torch.nn.InstanceNorm2d(8), {"strict": True, "reference": True}
        run = torch.compile(lambda h: norm(h[:, None, None]), backend="fusechain", options=options, fullgraph=True)
        assert run(torch.randn(4, 8)).mean(-1).abs().max() < 1e-6
    """
    subprocess.run([sys.executable, "-c", program], check=True)
