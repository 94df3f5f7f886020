"""`fusechain.explain`, which runs a model and must leave it as it was."""

import copy
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from compiling import fused, left
from test_backend import block, images
from torch import nn

import fusechain

pytestmark = pytest.mark.usefixtures("inference")


def test_explains_and_changes_nothing() -> None:
    class Model(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.block = block()

        def forward(self, x: Any) -> Any:
            h = F.dropout(self.block(x.mul_(2))).msort()
            torch._dynamo.graph_break()
            return h.tanh()

    model, x = Model(), images()
    before = copy.deepcopy([x, model.state_dict(), torch.get_rng_state()])
    explanation = fusechain.explain(model, x)
    torch.testing.assert_close([x, model.state_dict(), torch.get_rng_state()], before, atol=0, rtol=0)
    assert [each.operators for each in explanation.fused] == [
        ["mul_", "conv2d", "batch_norm", "relu", "linear", "dropout"],
        ["tanh"],
    ]
    assert [each.operator for each in explanation.left] == ["msort"]
    assert [__file__ in each.place for each in explanation.graph_breaks] == [True]
    assert all(word in str(explanation) for word in ("tanh, in 1 launch", "msort at", "graph_break"))


def test_explains_a_model_without_data() -> None:
    with torch.device("meta"):
        model, x = block().eval(), images(1 << 20)
    assert left(model, x) == {}
    with torch.enable_grad():
        assert left(model, x) == {}


def test_restores_buffers_that_are_assigned_or_resized():
    class Observer(nn.Module):
        def __init__(self):
            super().__init__()
            self.mean, self.peaks = nn.Buffer(torch.zeros(5)), nn.Buffer(torch.empty(0))

        def forward(self, x):
            self.mean = self.mean.lerp(x.mean(0), 0.1)
            self.peaks.resize_(5).copy_(x.amax(0))
            return x - self.mean

    model = Observer()
    before = copy.deepcopy(model.state_dict())
    assert fused(model, torch.ones(3, 5))
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_restores_the_attributes_that_describe_a_buffer():
    class Table(nn.Module):
        def __init__(self):
            super().__init__()
            self.length, self.cosines = 0, nn.Buffer(torch.empty(0))

        def forward(self, x):
            if len(x) > self.length:
                self.length, self.cosines = len(x), torch.arange(len(x)).cos()
            return x * self.cosines[: len(x)]

    model, x = Table(), torch.ones(8)
    fusechain.explain(model, x)
    torch.testing.assert_close(model(x), Table()(x))


def test_explains_lazy_modules():
    assert left(nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d()).eval(), torch.ones(3, 5)) == {}
