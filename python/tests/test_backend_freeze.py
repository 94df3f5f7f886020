"""`freeze`: which inputs are constant, what is then done once, and which changes to a weight are noticed."""

import copy
import re
import sys

import pytest
import torch
import torch.nn.functional as F
from compiling import check, compiled
from test_backend import block, images
from torch import nn

import fusechain
from bench import networks
from fusechain._torch import launch
from fusechain._torch.freezing import Prepared

pytestmark = pytest.mark.usefixtures("inference")


def constants(text):
    return re.findall(r"constant (\w+)", text)


@pytest.fixture
def functions(monkeypatch):
    """The function of each launch, which then computes nothing."""
    called = []
    monkeypatch.setattr(launch, "_interpreted", lambda function: function)
    monkeypatch.setattr(fusechain.Function, "__call__", lambda function, *_, out: called.append(function))
    return called


@pytest.mark.parametrize(("is_training", "count"), [(False, 8), (True, 6)])
def test_parameters_and_buffers_are_constant_unless_the_graph_writes_them(is_training, count, launches):
    check(block().train(is_training), images(), freeze=True)
    assert [len(constants(text)) for text in launches] == [count]


def test_nothing_is_constant_by_default(launches):
    check(block().eval(), images())
    assert [constants(text) for text in launches] == [[]]


def test_a_weight_that_overlaps_a_written_argument_is_not_constant(launches):
    layer = nn.Linear(4, 4, bias=False)
    run, expected = compiled(lambda x: layer(x.mul_(2)), freeze=True), 4 * layer.weight @ layer.weight.t()
    torch.testing.assert_close(run(layer.weight.data), expected)
    assert not any(map(constants, launches))


def test_work_on_weights_joins_the_chain_that_needs_it(launches):
    layer = nn.Linear(4, 4)

    def function(x):
        weight = F.normalize(layer.weight)
        return F.linear(x.exp().msort(), weight)

    check(function, torch.randn(3, 4), strict=False, freeze=True)
    assert [(len(constants(text)), "linear" in text) for text in launches] == [(0, False), (1, True)]


def test_a_part_of_a_weight_that_varies_is_not_constant(launches):
    layer = nn.Linear(4, 16)
    run = compiled(lambda x: x + layer.weight[: len(x)] + layer.weight[0], freeze=True, dynamic=True)
    for x in torch.randn(5, 4), torch.randn(7, 4):
        torch.testing.assert_close(run(x), x + layer.weight[: len(x)] + layer.weight[0])
    assert [len(constants(text)) for text in launches] == [1, 1]


def test_each_set_of_weights_has_a_function_of_its_own(functions):
    """Equal layers share a plan, and the two models share a graph."""

    def model(x, layers):
        for layer in layers:
            x = layer(x).renorm(2, 0, 3.0)
        return x

    models = [[nn.Linear(4, 4) for _ in range(2)] for _ in range(2)]
    run = compiled(model, strict=False, freeze=True)
    for layers in models * 2:
        run(torch.empty(3, 4), layers)
    assert len(set(functions)) == 4
    assert functions[:4] == functions[4:]


@pytest.mark.parametrize("alias", [lambda w: w.data, lambda w: w.unsafe_chunk(2)[0]], ids=["data", "unsafe_chunk"])
def test_a_change_to_a_weight_that_is_read_through_an_alias_is_noticed(alias, monkeypatch):
    refreshed, layer = [], nn.Linear(4, 4)
    monkeypatch.setattr(fusechain.Function, "refresh", lambda function: refreshed.append(function))
    run = compiled(lambda x: F.linear(x, alias(layer.weight)), freeze=True)
    counts = []
    for factor in None, None, 2, None:
        if factor:
            layer.weight.mul_(factor)
        run(torch.ones(3, 4))
        counts.append(len(refreshed))
    assert counts == [1, 1, 2, 2]


def test_a_frozen_weight_can_be_swapped():
    layer, x = nn.Linear(4, 4), torch.randn(3, 4)
    run = compiled(layer, freeze=True)
    run(x)
    torch.utils.swap_tensors(layer.weight, nn.Parameter(torch.randn(4, 4)))
    torch.testing.assert_close(run(x), layer(x))


def test_what_was_prepared_goes_with_its_weight():
    prepared, weight = Prepared(fusechain.jit("x -> linear(w)", constant="w")), torch.ones(2, 4, 4)
    first, second = (prepared.function_for(half) for half in weight)
    assert first is not second
    assert prepared.function_for(weight[0]) is first
    holders = sys.getrefcount(first)
    del weight
    assert sys.getrefcount(first) == holders - 1


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["nchw", "channels_last"])
@pytest.mark.usefixtures("functions")
def test_no_launch_of_resnet50_only_repacks(layout, monkeypatch):
    programs, plan = [], fusechain.Function.plan
    monkeypatch.setattr(fusechain.Function, "plan", lambda *args, out: programs.append(plan(*args, out=out)))
    model = networks.resnet50().eval().to(torch.bfloat16, memory_format=layout)
    # Its last planes are 8 x 8. Those of 7 x 7 would be worth a copy of their own, which is no weight's.
    compiled(model, freeze=True)(torch.empty(1, 3, 256, 256, dtype=torch.bfloat16, memory_format=layout))
    [program] = programs
    assert ["repack operand"] in [each.operators for each in program.preparations()]
    assert ["repack operand"] not in [each.operators for each in program.launches()]


CHANGES = {
    "in_place": lambda model: model[0].weight.mul_(2),
    "through_a_view": lambda model: model[1].running_var[1:].add_(1),
    "load_state_dict": lambda model: model.load_state_dict(block().state_dict()),
    "new_data": lambda model: setattr(model[0].weight, "data", torch.randn_like(model[0].weight)),
    "new_parameter": lambda model: setattr(model[1], "weight", nn.Parameter(model[1].weight + 1)),
    "swapped": lambda model: torch.utils.swap_tensors(model[0].weight, nn.Parameter(-model[0].weight)),
    "announced": lambda model: (model[1].bias.data.add_(1), torch.autograd.graph.increment_version(model[1].bias)),
}


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_changes_to_weights_are_noticed(mode):
    torch.backends.cudnn.allow_tf32 = False
    model, x = block().cuda().eval(), images().cuda()
    run = torch.compile(model, backend="fusechain", options={"freeze": True, "mode": mode})
    for name, change in {"none": lambda model: None, **CHANGES}.items():
        change(model)
        for _ in range(4):
            torch.testing.assert_close({name: run(x)}, {name: model(x)}, atol=1e-4, rtol=1e-4)


@pytest.mark.gpu
def test_a_weight_that_is_read_through_its_data_is_prepared_again():
    layer, x = nn.Linear(64, 64).cuda(), torch.randn(32, 64, device="cuda")
    run = compiled(lambda x: F.linear(x, layer.weight.data.tanh()), "cuda", freeze=True)
    for _ in range(2):
        torch.testing.assert_close(run(x), F.linear(x, layer.weight.tanh()), atol=1e-4, rtol=1e-4)
        layer.weight.neg_()


@pytest.mark.gpu
def test_two_models_of_one_kind_keep_their_own_weights():
    torch.backends.cudnn.allow_tf32 = False
    first, x = block().cuda().eval(), images().cuda()
    second = copy.deepcopy(first)
    second[1].running_mean += 1
    runs = {model: compiled(model, "cuda", freeze=True) for model in (first, second)}
    for model in [first, second] * 2:
        torch.testing.assert_close(runs[model](x), model(x), atol=1e-4, rtol=1e-4)
