"""`tune` from Python, and the backend's modes that ask for it."""

import pickle
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fusechain
from fusechain._torch.options import Options

pytestmark = pytest.mark.usefixtures("inference")

LAYER = "x -> linear(w) -> batch_norm(mean, var, training=true) -> gelu"


def test_a_function_that_tunes_still_does_after_pickling(tmp_path):
    fused = pickle.loads(pickle.dumps(fusechain.jit("x -> relu", tune=True, never_compile=True, cache_dir=tmp_path)))
    with pytest.warns(match="cannot be timed.*never_compile"):
        assert fused.plan("f32:4096").tunings() == []


@pytest.mark.parametrize(
    ("mode", "tunes", "replays"),
    [("reduce-overhead", False, True), ("max-autotune", True, True), ("max-autotune-no-cudagraphs", True, False)],
)
def test_the_modes_mean_what_they_do_to_the_default_backend(mode, tunes, replays, tmp_path):
    options = Options.parse({"mode": mode, "never_compile": True, "cache_dir": tmp_path})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        options.jit("x -> relu").plan("f32:4096")
    assert (bool(caught), options.replays) == (tunes, replays)


@pytest.mark.gpu
@pytest.mark.parametrize("marks", [{}, {"varying": {"x": {0: "rows"}}, "constant": "w"}], ids=["exact", "marked"])
def test_a_tuned_call_is_right_and_updates_its_statistics_once(marks, tmp_path):
    x, w = torch.randn(300, 1024, device="cuda"), torch.randn(512, 1024, device="cuda") / 32
    ours, theirs = ([torch.zeros(512, device="cuda"), torch.ones(512, device="cuda")] for _ in range(2))
    fused = fusechain.jit(LAYER, tune=True, cache_dir=tmp_path, **marks)
    expected = F.gelu(F.batch_norm(F.linear(x, w), *theirs, training=True))
    torch.testing.assert_close([fused(x, w, *ours), ours], [expected, theirs], atol=1e-4, rtol=1e-4)

    [tuning] = pickle.loads(pickle.dumps(fused.plan(x, w, *ours).tunings()))
    assert len(tuning.trials) > 4
    assert 0 < tuning.trials[tuning.chosen].microseconds <= tuning.trials[0].microseconds


@pytest.mark.gpu
def test_a_model_is_right_under_max_autotune():
    model = nn.Sequential(nn.Conv2d(16, 32, 3), nn.GroupNorm(4, 32), nn.SiLU(), nn.Conv2d(32, 8, 1)).cuda().eval()
    x, run = torch.randn(8, 16, 32, 32, device="cuda"), torch.compile(model, backend="fusechain", mode="max-autotune")
    torch.backends.cudnn.allow_tf32 = False
    for _ in range(4):
        torch.testing.assert_close(run(x), model(x), atol=1e-4, rtol=1e-4)
