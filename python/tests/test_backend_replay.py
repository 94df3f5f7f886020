"""`mode="reduce-overhead"` and `arch`. Which graphs may be replayed is decided on fake CUDA tensors, without a GPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
from compiling import layouts
from test_backend import block, images
from torch import nn
from torch._subclasses import FakeTensorMode

import fusechain
from fusechain._torch.replay import _copied_by_storage
from fusechain._torch.replayable import obstacle_to_replay
from fusechain._torch.trace import trace

pytestmark = pytest.mark.usefixtures("inference")


def obstacle(function, *inputs):
    obstacles = []

    def backend(module, examples):
        def run(*arguments):
            obstacles.append(obstacle_to_replay(trace(module, arguments, None, (), {}), arguments))
            return [None] * len(module.graph.output_node().args[0])

        return run

    torch.compile(function, backend=backend, fullgraph=True)(*inputs)
    [only] = obstacles
    return only


@pytest.fixture
def fake_gpu():
    with FakeTensorMode(allow_non_fake_inputs=True):
        yield


@torch.no_grad()
def without_gradients(x):
    return x.relu()


@pytest.mark.usefixtures("fake_gpu")
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: F.dropout(x.renorm(2, 0, 3.0)) * torch.tensor(2.0), None),
        (lambda x: ((h := x + 1).t(), h, x.shape[0]), None),
        (lambda x: x.mul_(2) + 1, "the graph changes"),
        (lambda x: x.t(), "may share memory with an argument"),
        (lambda x: x.as_strided([2], [1], 3) + 1, "reaches into the storage"),
        (lambda x: x * x.sum().item(), "on the CPU"),
        (lambda x: x * torch.rand(()), "on the CPU"),
        (lambda x: x.cpu() + 1, "on the CPU"),
        (lambda x: torch.linalg.inv_ex(x)[0], "may wait"),
        (lambda x: torch.masked_select(x, x > 0).sum(), "masked_select"),
    ],
)
def test_what_may_be_replayed(function, reason):
    found = obstacle(function, torch.empty(4, 4, device="cuda"))
    assert found is None if reason is None else reason in found


@pytest.mark.usefixtures("fake_gpu")
def test_buffers_may_change_and_gradients_may_be_switched_off():
    layer, x = nn.Module(), torch.empty(4, 4, device="cuda")
    layer.bias = nn.Parameter(torch.empty(4, device="cuda"))
    layer.register_buffer("total", torch.empty(4, 4, device="cuda"))
    assert obstacle(lambda x: layer.total.add_(x + layer.bias) * 2, x) is None
    with torch.enable_grad():
        assert obstacle(without_gradients, x) is None
        assert "no copy" in obstacle(without_gradients, torch.empty(4, device="cuda", requires_grad=True))


@pytest.mark.usefixtures("fake_gpu")
def test_hands_the_trees_their_inputs_and_returns_copies(monkeypatch):
    """With stand-ins for all that needs a GPU."""
    from torch._inductor import cudagraph_trees

    recordings, pool, streams = [], [], [0]

    def cudagraphify(model, inputs, static, **options):
        recordings.append([tuple(inputs[i].shape) for i in static])
        pool.extend(model(inputs))
        assert inputs == []
        return lambda inputs: pool, pool

    monkeypatch.setattr(cudagraph_trees, "cudagraphify", cudagraphify)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: streams[-1], raising=False)
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: 0)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda mode: None)
    launches = []
    monkeypatch.setattr(fusechain.Function, "__call__", lambda *_, out: launches.append(None))

    layer, x = nn.Module(), torch.empty(3, 4, device="cuda")
    layer.bias = nn.Parameter(torch.empty(4, device="cuda"))
    run = torch.compile(lambda x: (x + layer.bias).relu(), backend="fusechain", mode="reduce-overhead", dynamic=True)
    results = [run(x) for _ in range(4)]
    assert (recordings, len(launches)) == ([[(4,)]], 2)
    assert all(result is not pool[0] and result.shape == (3, 4) for result in results)
    streams.append(1)
    run(x)
    assert len(launches) == 3


def test_copies_of_results_keep_their_strides_and_their_sharing():
    h = torch.randn(4, 6)
    results = [h, h[1:, ::2].t(), 3, torch.randn(1).expand(5), h.view(torch.bfloat16)]
    copies = _copied_by_storage(results)
    torch.testing.assert_close(list(copies), results, equal_nan=True)
    assert layouts(copies) == layouts(results)
    assert copies[0].data_ptr() != h.data_ptr()


@pytest.mark.parametrize(
    "settings", [{"mode": "default"}, {"mode": "reduce-overhead"}, {"options": {"mode": "reduce-overhead"}}]
)
def test_cpu_tensors_run_as_usual_in_each_mode(settings):
    model, x = block().eval(), images()
    run = torch.compile(model, backend="fusechain", **settings)
    assert all(torch.equal(run(x), model(x)) for _ in range(3))


def test_plans_for_the_arch_that_it_is_given(monkeypatch):
    programs, plan = [], fusechain.Function.plan
    monkeypatch.setattr(fusechain.Function, "plan", lambda *args, out: programs.append(plan(*args, out=out)))
    torch.compile(torch.relu, backend="fusechain", options={"reference": True, "arch": "sm_80"})(images())
    assert [program.arch for program in programs] == ["sm_80"]


# On a GPU


@pytest.fixture
def replays(monkeypatch):
    torch.backends.cudnn.allow_tf32 = False
    graphs, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: graphs.append(None) or replay(graph))
    return graphs


def check_calls(model, calls, tolerance=1e-4, **settings):
    """Every result is compared only at the end, when later replays have reused the memory."""
    twin, twin_calls = copy.deepcopy((model, calls))
    run = torch.compile(model, backend="fusechain", mode="reduce-overhead", **settings)
    actual, expected = [run(*each) for each in calls], [twin(*each) for each in twin_calls]
    states = [each.state_dict() if isinstance(each, nn.Module) else {} for each in (model, twin)]
    torch.testing.assert_close(
        [actual, calls, states[0]], [expected, twin_calls, states[1]], atol=tolerance, rtol=tolerance
    )


@pytest.mark.gpu
@pytest.mark.parametrize("is_training", [False, True])
def test_replays_a_model_and_its_statistics(is_training, replays):
    check_calls(block().cuda().train(is_training), [(images(batch).cuda(),) for batch in [2] * 5 + [3] * 5 + [2]])
    assert len(replays) >= 6


@pytest.mark.gpu
def test_replays_kept_operators_and_results_that_share_memory(replays):
    check_calls(lambda x: ((h := x.relu().renorm(2, 0, 3.0) + 1), h[1:, ::2]), [(images().cuda(),) for _ in range(5)])
    assert len(replays) >= 3


@pytest.mark.gpu
def test_a_replay_follows_parameters_that_change_or_move(replays):
    model, x = nn.Linear(8, 8).cuda(), torch.randn(4, 8).cuda()
    run = torch.compile(model, backend="fusechain", mode="reduce-overhead")
    for step in range(8):
        model.bias += 1
        if step == 5:
            model.weight.data = torch.randn(8, 8).cuda()
        torch.testing.assert_close(run(x), model(x), atol=1e-4, rtol=1e-4)
    assert len(replays) >= 5


@pytest.mark.gpu
def test_a_replay_draws_new_random_numbers(replays):
    run, x = (
        torch.compile(lambda x: F.dropout(x + 1), backend="fusechain", mode="reduce-overhead"),
        torch.ones(256).cuda(),
    )
    assert len({tuple(run(x).tolist()) for _ in range(6)}) == 6
    assert replays


@pytest.mark.gpu
def test_a_replay_casts_its_own_weights(replays):
    """`addbmm` stays in PyTorch, whose autocast would give it a cast from its cache."""
    model = nn.Linear(8, 8).cuda()
    x = torch.randn(2, 8, 8).cuda()

    def function(x):
        return torch.addbmm(model.weight, x, x).float() + 1

    run = torch.compile(function, backend="fusechain", mode="reduce-overhead")
    for _ in range(5):
        model.weight += 1
        with torch.autocast("cuda"):
            torch.testing.assert_close(function(x), run(x), atol=2e-2, rtol=2e-3)
    assert replays


@pytest.mark.gpu
def test_a_number_that_changes_is_not_replayed_with_its_old_value(replays):
    gains = [0.5] * 4 + [1.5] * 4 + [2.5, 1.5, 3.5]
    check_calls(lambda x, gain: x.relu() * gain, [(images().cuda(), gain) for gain in gains])
    assert replays


def assigns_under_a_mask(x):
    h = x + 1
    h[h > 100] = x.new_empty(0)
    return h


@pytest.mark.gpu
@pytest.mark.parametrize(
    "function", [lambda x: x.mul_(2) + 1, lambda x: x + torch.tensor([1.0] * 6, device="cuda"), assigns_under_a_mask]
)
def test_what_a_recording_cannot_hold_runs_as_usual(function, replays):
    check_calls(function, [(images().cuda(),) for _ in range(4)])
    assert not replays


@pytest.mark.gpu
def test_training_runs_as_usual(replays):
    model = block().cuda()
    twin, run = copy.deepcopy(model), torch.compile(model, backend="fusechain", mode="reduce-overhead")
    as_usual = torch.compile(twin, backend="fusechain")
    with torch.enable_grad():
        for x in [images().cuda() for _ in range(4)]:
            (run(x).square().sum() + as_usual(x).square().sum()).backward()
    torch.testing.assert_close(model[3].weight.grad, twin[3].weight.grad)
    assert not replays
