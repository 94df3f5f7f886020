"""The backend does no work twice, and its first call grows as the graph does. Work is counted in calls, not timed."""

import sys

import pytest
import torch
import torch.nn.functional as F
from compiling import check, compiled, spy_on

import fusechain
from fusechain._torch import backend, plans, specialization

pytestmark = pytest.mark.usefixtures("inference")


def test_equal_layers_are_planned_once_even_across_graphs(monkeypatch, launches):
    def layers(x, weights):
        for weight in weights:
            x = F.linear(x, weight).tanh().msort()
        return x

    def model(x, weights):
        x = layers(x, weights[:3])
        torch._dynamo.graph_break()
        return layers(x, weights[3:])

    planned = spy_on(monkeypatch, fusechain.Function, "plan")
    compiled(model, strict=False, fullgraph=False)(torch.randn(2, 4), list(torch.randn(5, 4, 4)))
    assert (len(launches), len(planned)) == (5, 1)


def test_a_launch_takes_the_function_that_was_specialised(monkeypatch):
    called, specialized = [], spy_on(monkeypatch, fusechain.Function, "specialize")
    planned = spy_on(monkeypatch, fusechain.Function, "plan")
    monkeypatch.setattr(fusechain.Function, "__call__", lambda function, *_, out: called.append(function))
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        compiled(lambda x: x.relu(), "cuda")(torch.empty(4, device="cuda"))
    assert called == [function for function, *_ in specialized]
    assert (len(called), planned) == (1, [])


def test_strict_refuses_before_anything_is_planned(monkeypatch):
    planned = spy_on(monkeypatch, fusechain.Function, "plan")
    with pytest.raises(fusechain.UnsupportedError, match="sort"):
        compiled(lambda x: x.exp().msort())(torch.ones(4))
    assert planned == []


def test_the_least_recently_used_shape_is_dropped(monkeypatch):
    monkeypatch.setattr(backend, "_MOST_SPECIALIZATIONS", 3)
    traces = spy_on(monkeypatch, specialization, "trace")
    run = compiled(lambda x: x.roll(x.shape[1] // 2, 1), dynamic=True)  # a shift cannot vary
    for size in (2, 3, 4, 2, 5, 2, 4, 3):
        run(torch.ones(1, 2 * size, 1))
    assert [arguments[-1].shape[1] // 2 for _, arguments, *_ in traces] == [2, 3, 4, 5, 3]


def test_a_chain_that_is_too_much_is_halved(monkeypatch, launches):
    monkeypatch.setattr(plans, "problems_with", lambda chains, options: {x: "long" for x in chains if len(x.steps) > 2})
    check(lambda x: x.sin().cos().exp().tanh().relu().neg().abs().sqrt(), torch.randn(4))
    assert len(launches) == 4


def long_chain(xs):
    h = xs[0]
    for _ in xs:
        h = h.neg()
    return h


def many_inputs_and_outputs(xs):
    return [x.neg() for x in xs]


def kept_beside_a_chain(xs):
    return [(x.neg(), x.msort()) for x in xs]


def writes_to_inputs(xs):
    return [x.neg_() for x in xs]


def writes_behind_views(xs):
    h = xs[0].msort()
    return [h.neg_().view(-1) for _ in xs]


def many_pieces(xs):
    return [row.neg() for row in xs[0].repeat(len(xs), 1).unbind()]


@pytest.mark.parametrize(
    "function",
    [long_chain, many_inputs_and_outputs, kept_beside_a_chain, writes_to_inputs, writes_behind_views, many_pieces],
)
def test_the_first_call_is_linear_in_the_graph(function, monkeypatch):
    def calls(size):
        count = 0

        def counter(*_):
            nonlocal count
            count += 1

        def counting_backend(module, examples):
            graph = backend.backend(module, examples, options={"reference": True})

            def run(*arguments):
                sys.setprofile(counter)
                try:
                    return graph(*arguments)
                finally:
                    sys.setprofile(None)

            return run

        torch.compiler.reset()
        torch.compile(function, backend=counting_backend, fullgraph=True)([torch.ones(2) for _ in range(size)])
        return count

    calls(2)
    small, medium, large = calls(10), calls(30), calls(50)
    assert large - medium <= 1.03 * (medium - small)
