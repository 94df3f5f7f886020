"""Extents that vary."""

import pickle

import pytest
import torch
import torch.nn.functional as F

import fusechain

ROWS = {"x": {0: "rows"}}


def randn(*shape):
    return torch.randn(shape, device="cuda")


def test_a_program_says_which_values_share_its_kernels():
    fused = fusechain.jit("x -> softmax(1)", varying=ROWS)
    assert fused.plan("f32:100x64").extents == {"rows": range(65, 129)}
    assert fused.plan("f32:100x64").sources() == fused.plan("f32:65x64").sources()
    assert pickle.loads(pickle.dumps(fused)).plan("f32:3x64").extents == {"rows": range(3, 5)}


def test_ranges_compile_ahead_of_time(tmp_path):
    ahead = fusechain.jit("x -> mul(s) -> softmax(0)", varying=ROWS, cache_dir=tmp_path)
    assert len(ahead.specialize_ranges({"rows": range(5, 17)}, "f32:1x64", 2.0)) == 2
    deployed = fusechain.jit("x -> mul(s) -> softmax(0)", varying=ROWS, cache_dir=tmp_path, never_compile=True)
    for rows in range(5, 17):
        deployed.specialize(f"f32:{rows}x64", 0.5)
    with pytest.raises(fusechain.CompileError):
        deployed.specialize("f32:17x64", 0.5)


def test_bad_marks_and_ranges_name_their_cause():
    with pytest.raises(fusechain.InputError, match="no input 'z'"):
        fusechain.jit("x -> relu", varying={"z": {0: "rows"}})
    with pytest.raises(fusechain.InputError, match=r"4 in dimension 0 of 'x'.* 5 in dimension 0 of 'y'"):
        fusechain.jit("x -> add(y)", varying={"x": {0: "n"}, "y": {0: "n"}}).plan("f32:4x2", "f32:5x2")
    with pytest.raises(fusechain.InputError, match="must be a range"):
        fusechain.jit("x -> relu", varying=ROWS).specialize_ranges({"rows": (1, 8)}, "f32:4x2")


@pytest.mark.gpu
def test_one_compile_serves_a_range_and_a_mean_divides_by_the_value(tmp_path):
    runtime = fusechain.Runtime(cache_dir=tmp_path)
    fused = runtime.jit('x -> reshape("2 * rows", 32) -> mean(0)', varying=ROWS)
    compiled = set()
    for rows in (65, 128, 100, 127):
        x = randn(rows, 64)
        torch.testing.assert_close(fused(x), x.view(-1, 32).mean(0))
        compiled.add(runtime.counters().compiled)
    assert len(compiled) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [0, 1, 2, 3, 37, 64, 300])
def test_a_product_takes_any_row_count(rows):
    fused = fusechain.jit("x -> rms_norm([256]) -> linear(w) -> gelu", varying=ROWS)
    x, w = randn(rows, 256), randn(384, 256) / 16
    expected = F.gelu(F.linear(F.rms_norm(x.double(), [256], eps=1.1920929e-7), w.double()))
    torch.testing.assert_close(fused(x, w), expected.float(), atol=1e-4, rtol=1e-4)


@pytest.mark.gpu
def test_a_graph_replays_the_extent_that_it_captured():
    fused = fusechain.jit("x -> linear(w) -> softmax(0)", varying=ROWS)
    x, w, out = randn(128, 64), randn(64, 64) / 8, torch.zeros(128, 64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        fused(x[:70], w, out=out[:70])
    fused(x, w)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(out[:70], F.linear(x[:70], w).softmax(0), atol=1e-5, rtol=1e-4)
    assert not out[70:].any()
