"""Two names for one memory: reads and writes through them keep their order, and nothing else loses its fusion."""

import pytest
import torch
import torch.nn.functional as F
from compiling import check, compiled, fused, layouts
from random_programs import mislaid
from torch import nn

pytestmark = pytest.mark.usefixtures("inference")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])

SECOND_NAMES = {
    "shifted": lambda memory: memory[2:10],
    "reversed_rows": lambda memory: memory[:8].view(2, 4).t(),
    "bfloat16": lambda memory: memory.view(torch.bfloat16)[1:17:2],
    "int32": lambda memory: memory.view(torch.int32)[:8],
    "complex": lambda memory: torch.view_as_complex(memory.view(-1, 2)).detach(),
    "conjugate": lambda memory: torch.view_as_complex(memory.view(-1, 2)).detach().conj(),
    "data": lambda memory: memory.data,
    "another_storage": lambda memory: torch.from_dlpack(memory[7:15]),
}


def check_calls(function, device, *makers):
    """Each maker gives the arguments of one call, from a new buffer."""
    run = compiled(function, device, strict=False, fullgraph=False)
    for make in makers:
        outcomes = []
        for each in (run, function):
            arguments = make(memory := torch.arange(1.0, 17.0, device=device))
            outcomes.append([*each(*arguments), memory])
        torch.testing.assert_close(*outcomes)
        assert layouts(outcomes[0]) == layouts(outcomes[1])


def writes_then_reads(x, other):
    before = other * 1
    x.mul_(-2)
    return before, other * 1, x + 1


def reads_then_writes(x, other):
    before = x + 1
    other.zero_()
    return before, before * x


@on_each_device
@pytest.mark.parametrize("name", SECOND_NAMES)
@pytest.mark.parametrize("function", [writes_then_reads, reads_then_writes])
def test_arguments_may_overlap_in_one_call_and_not_in_the_next(function, name, device):
    def apart(memory):
        return memory[:8], SECOND_NAMES[name](memory.clone())

    def together(memory):
        return memory[:8], SECOND_NAMES[name](memory)

    check_calls(function, device, apart, together, apart, together)


def through_set(x, y):
    h = y.msort()
    x.set_(h)
    return (h.mul_(2) + x,)


def through_as_strided(x, y):
    beyond = x.as_strided([4], [1], 6)
    before = beyond + 1
    y.zero_()
    return before, beyond + 1


def through_an_opaque_view(x, y):
    unknown = x[: (y > 0).sum().item() // 2][:2].as_strided([2], [1])
    before = unknown + 1
    x.mul_(3)
    return before, unknown + 1


def through_a_dtype(x, y):
    h = x * y
    halves = h.view(torch.bfloat16)
    before = h + 1
    halves.mul_(2)
    return before, h + 1


@on_each_device
@pytest.mark.parametrize("function", [through_set, through_as_strided, through_an_opaque_view, through_a_dtype])
def test_the_graph_may_make_the_second_name(function, device):
    check_calls(function, device, *[lambda memory: (memory[:8], memory[8:])] * 2)


@on_each_device
def test_running_statistics_may_have_a_second_name(device):
    def function(x, mean, variance, other):
        before = other + 1
        return before, F.batch_norm(x, mean, variance, training=True) + other

    def arguments(start):
        return lambda memory: (memory[8:].view(4, 2), memory[:2], memory[2:4], memory[start : start + 2])

    check_calls(function, device, arguments(4), arguments(1), arguments(4))


@pytest.mark.parametrize(
    "call", [lambda run, x: run(lambda a, b: a.add_(b))(x[1:], x[:-1]), lambda run, x: run(lambda a: a.mul_(a[0]))(x)]
)
def test_a_write_over_its_own_operand_raises_as_in_eager(call):
    for run in (lambda function: function, lambda function: compiled(function, strict=False)):
        with pytest.raises(RuntimeError, match="single memory location"):
            call(run, torch.ones(4, 4))


def test_training_norms_stay_in_one_chain():
    layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 4), nn.BatchNorm1d(4))
    whole = [["linear", "batch_norm", "relu", "linear", "batch_norm"]]
    assert fused(layers, torch.randn(8, 4)) == whole
    assert fused(lambda x: layers(mislaid(x)), torch.randn(8, 4)) == whole


@on_each_device
@pytest.mark.parametrize("order", [(0, 1), (0, 1, 0)])
def test_each_norm_counts_its_batches(order, device):
    norms = [nn.BatchNorm1d(4).to(device) for _ in range(2)]
    check(nn.Sequential(*[norms[i] for i in order]), torch.randn(8, 4, device=device))


def test_separate_parts_of_one_buffer_stay_in_one_chain():
    memory = torch.ones(8)
    assert fused(lambda x, y: x.mul_(2) + y, memory[:4], memory[4:]) == [["mul_", "add"]]
    assert fused(lambda x, y: x.mul_(2) + y, memory[:4], memory[3:7]) == [["mul_"], ["add"]]
