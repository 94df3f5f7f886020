"""The `torch.compile` backend on CUDA tensors. `python -m bench.models` checks the large models."""

import copy
import os
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from compiling import check, compiled
from layer_models import MODELS, LayerModel
from test_backend import FUSED_WHOLE, block, images, name_of, writes_around_pytorch
from test_gpu import DELAY_CYCLES, assert_close

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("inference", "without_tf32")]

# Each model costs a compile or several, so by default only every fifth runs.
EVERY = 1 if os.environ.get("FUSECHAIN_ALL_MODELS") else 5


@pytest.fixture
def without_tf32(inference: None) -> None:
    torch.backends.cudnn.allow_tf32 = False


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("index", range(1, len(MODELS), EVERY))
def test_a_layer_and_its_operators(index: int) -> None:
    layer, tail = MODELS[index]
    model = LayerModel(layer, tail).cuda()
    check(model, torch.randn(model.input_shape).cuda())


@pytest.mark.parametrize("function", [*FUSED_WHOLE, writes_around_pytorch], ids=name_of)
def test_memory_ends_as_in_eager(function: Any) -> None:
    check(function, torch.randn(4, 4).cuda(), torch.randn(4, 4).cuda(), strict=function in FUSED_WHOLE)


@pytest.mark.parametrize("order", [(0, 3, 1, 2), (0, 1, 3, 2)], ids=["channels_last", "transposed"])
def test_keeps_eagers_strides(order: tuple[int, ...]) -> None:
    weight, gain = torch.randn(4, 4, 3, 3).cuda(), torch.randn(4).cuda()

    def function(x: Any) -> Any:
        batch_norms = [F.batch_norm(x, None, None, each, each, training=True) for each in (gain, None)]
        return F.conv2d(x, weight).relu(), *batch_norms, F.instance_norm(x), F.group_norm(x, 2), F.max_pool2d(x, 2)

    check(function, torch.randn(2, 4, 4, 4).cuda().permute(order))


def test_follows_modes_and_batch_sizes() -> None:
    model = block().cuda()
    twin, run = copy.deepcopy(model), compiled(model, "cuda")
    for training, batch in [(True, 2), (True, 3), (False, 3)]:
        x = images(batch).cuda()
        model.train(training), twin.train(training)
        assert_close([run(x), model.state_dict()], [twin(x), twin.state_dict()])


def test_follows_the_tf32_switch() -> None:
    x, weight = torch.randn(256, 256).cuda(), torch.randn(256, 256).cuda()
    run, exact = compiled(lambda x: F.linear(x, weight), "cuda"), F.linear(x.double(), weight.double())
    errors = []
    for allowed in (False, True):
        torch.backends.cuda.matmul.allow_tf32 = allowed
        errors.append(float((run(x) - exact).norm() / exact.norm()))
    assert errors[0] < 1e-6
    assert 1e-5 < errors[1] < 2e-3


def test_follows_autocast() -> None:
    with torch.autocast("cuda"):
        check(torch.nn.Sequential(block(), torch.nn.Softmax(1)).cuda(), images().cuda(), tolerance=1e-2)


def test_runs_in_inference_mode() -> None:
    with torch.inference_mode():
        check(block().cuda(), images().cuda())


def test_follows_the_current_stream() -> None:
    model, x = block().cuda().eval(), images().cuda()
    run, late, stream = compiled(model, "cuda"), torch.zeros_like(x), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run(late)  # loading a kernel and growing the stream's pool both wait for the GPU
        torch.cuda.synchronize()
        torch.cuda._sleep(DELAY_CYCLES)
        late.copy_(x)
        result = run(late)
        assert not stream.query(), "the call waited for the GPU"
        assert_close(result, model(x))


def test_can_be_captured_in_a_graph() -> None:
    model, x = block().cuda().eval(), images().cuda()
    run, graph = compiled(model, "cuda"), torch.cuda.CUDAGraph()
    run(x)
    with torch.cuda.graph(graph):
        result = run(x)
    x *= 2
    graph.replay()
    assert_close(result, model(x))
