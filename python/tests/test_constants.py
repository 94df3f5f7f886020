"""Constant inputs, and which changes to them are noticed."""

import copy
import weakref

import pytest
import torch
import torch.nn.functional as F

import fusechain

LAYER = "x -> linear(w -> mul(2) -> tanh)"


def layer(x, w):
    return F.linear(x, (w * 2).tanh())


def check(fused, x, w, expected_weight=None):
    expected = layer(x, w if expected_weight is None else expected_weight)
    torch.testing.assert_close(fused(x, w), expected, atol=1e-3, rtol=1e-4)


@pytest.fixture
def operands():
    return torch.randn(256, 512, device="cuda"), torch.randn(128, 512, device="cuda")


@pytest.mark.parametrize("constant", [["w"], "w"])
def test_what_follows_from_constants_is_no_launch(constant):
    specs = "bf16:256x512", "bf16:128x512"
    program = fusechain.jit(LAYER, constant=constant).plan(*specs)
    assert [launch.operators for launch in program.preparations()] == [["mul", "tanh"]]
    assert [launch.operators for launch in program.launches()] == [["linear"]]
    assert program.constant_bytes == 128 * 512 * 2


@pytest.mark.gpu
def test_a_change_in_place_is_noticed(operands):
    fused, (x, w) = fusechain.jit(LAYER, constant=["w"]), operands
    check(fused, x, w)
    assert fused.constant_bytes > 0
    w[3].neg_()
    check(fused, x, w)


@pytest.mark.gpu
def test_a_new_weight_is_noticed_even_if_the_old_one_was_freed(operands):
    fused = fusechain.jit(LAYER, constant=["w"])
    for _ in range(4):
        check(fused, operands[0], torch.randn(128, 512, device="cuda"))


@pytest.mark.gpu
def test_a_function_does_not_keep_its_weight_alive(operands):
    fused, x, w = fusechain.jit(LAYER, constant=["w"]), operands[0], operands[1].clone()
    memory = weakref.ref(w.untyped_storage())
    check(fused, x, w)
    assert memory() is not None
    del w
    assert memory() is None


@pytest.mark.gpu
def test_a_change_behind_the_version_counter_needs_a_refresh(operands):
    fused, (x, w) = fusechain.jit(LAYER, constant=["w"]), operands
    before = w.clone()
    check(fused, x, w)
    w.data.neg_()
    check(fused, x, w, before)
    check(copy.copy(fused), x, w)
    fused.refresh()
    check(fused, x, w)


@pytest.mark.gpu
def test_a_weight_made_in_inference_mode_is_taken(operands):
    with torch.inference_mode():
        check(fusechain.jit(LAYER, constant=["w"]), operands[0], operands[1].clone())


@pytest.mark.gpu
@pytest.mark.parametrize("is_warm", [True, False])
def test_a_graph_outlives_the_function_that_it_captured(operands, is_warm):
    fused, (x, w) = fusechain.jit(LAYER, constant=["w"]), operands
    if is_warm:
        fused(x, w)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = fused(x, w)
    check(fused, x, -w)
    del fused
    x.normal_()
    graph.replay()
    torch.testing.assert_close(out, layer(x, w), atol=1e-3, rtol=1e-4)
