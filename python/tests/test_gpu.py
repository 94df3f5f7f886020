"""Launches on PyTorch, CuPy and plain DLPack tensors."""

import functools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
import torch
import torch.nn.functional as F

import fusechain

pytestmark = pytest.mark.gpu

NORM_ADD_MUL = "x -> instance_norm -> add(y) -> mul(y)"
MEAN_SQUARE = "x -> square -> mean"  # needs a workspace at MANY elements
MANY = 1 << 22
DELAY_CYCLES = 100_000_000  # about 50 ms: ample time for a launch on the wrong stream to overtake

assert_close = functools.partial(torch.testing.assert_close, atol=1e-4, rtol=1e-4)


def randn(*shape: int) -> Any:
    return torch.randn(shape, device="cuda")


def norm_add_mul(x: Any, y: Any) -> Any:
    return (F.layer_norm(x, x.shape[-1:]) + y) * y


class Anonymous:
    """A tensor of a library that fusechain knows nothing about."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __dlpack__(self, *, stream: int | None = None) -> Any:
        return self.tensor.__dlpack__(stream=stream)

    def __dlpack_device__(self) -> Any:
        return self.tensor.__dlpack_device__()


@pytest.fixture
def cupy() -> Any:
    return pytest.importorskip("cupy")


def test_binds_by_position_and_by_keyword() -> None:
    fused, x, y = fusechain.jit(NORM_ADD_MUL), randn(32, 256), randn(32, 256)
    for result in (fused(x, y), fused(y=y, x=x), fused(x, y=y)):
        assert type(result) is torch.Tensor
        assert_close(result, norm_add_mul(x, y))


def test_specialises_for_each_shape() -> None:
    fused = fusechain.jit(NORM_ADD_MUL)
    for shape in [(32, 256), (7, 33), (32, 256), (0, 8)]:
        x, y = randn(*shape), randn(*shape)
        assert_close(fused(x, y), norm_add_mul(x, y))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_keeps_the_dtype(dtype: Any) -> None:
    x = randn(16, 64).to(dtype)
    rectified, positive = fusechain.jit("r = x -> relu; p = x -> gt(0); return r, p")(x)
    torch.testing.assert_close(rectified, x.relu(), atol=0, rtol=0)
    torch.testing.assert_close(positive, x > 0)


def test_follows_the_layout() -> None:
    fused = fusechain.jit("x -> relu")
    x = randn(2, 8, 5, 5).to(memory_format=torch.channels_last)
    assert fused(x).stride() == x.stride()
    for view in (x, x[:, 1:, ::2], x[:1].expand(3, 8, 5, 5)):
        assert_close(fused(view), view.relu())


def test_a_number_is_passed_at_launch() -> None:
    runtime = fusechain.Runtime()
    fused, x = runtime.jit("x -> mul(a)"), randn(100)
    for a in (2, -0.5):
        assert_close(fused(x, a), x * a)
    assert runtime.counters().misses + runtime.counters().disk_hits == 1
    assert_close(fused(x, x), x * x)


def test_writes_into_out() -> None:
    fused = fusechain.jit("h = x -> add(r); y = h -> relu; return y, h")
    x, r, wide = randn(8, 64), randn(8, 64), torch.zeros(8, 128, device="cuda")
    left = wide[:, :64]
    y, h = fused(x, r, out=(None, left))
    assert h is left
    assert_close(y, (x + r).relu())
    assert_close(wide, torch.cat([x + r, torch.zeros_like(x)], 1))
    with pytest.raises(fusechain.InputError, match="'h'"):
        fused(x, r, out=(None, wide))


def test_updates_running_statistics() -> None:
    x, ours = randn(16, 8, 6, 6), [torch.zeros(8, device="cuda"), torch.ones(8, device="cuda")]
    theirs, version = [statistic.clone() for statistic in ours], ours[0]._version
    result = fusechain.jit("x -> batch_norm(mean, var, training=true)")(x, *ours)
    assert_close([result, *ours], [F.batch_norm(x, *theirs, training=True), *theirs])
    assert ours[0]._version > version


def test_takes_parameters_without_gradients() -> None:
    layer, x = torch.nn.Linear(64, 32).cuda(), randn(16, 64)
    with torch.no_grad():
        assert_close(fusechain.jit("x -> linear(w, b) -> relu")(x, layer.weight, layer.bias), layer(x).relu())


def test_the_workspace_is_pytorchs() -> None:
    fused, x = fusechain.jit(MEAN_SQUARE), randn(MANY)
    assert fused.plan(x).workspace_bytes > 0
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    result = fused(x)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 2
    assert_close(result, x.square().mean())


def test_follows_pytorchs_current_stream() -> None:
    fused, x, y = fusechain.jit(NORM_ADD_MUL), randn(32, 256), randn(32, 256)
    late, stream = torch.zeros_like(x), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        fused(late, y)  # loading a kernel and growing the stream's pool both wait for the GPU
        torch.cuda.synchronize()
        torch.cuda._sleep(DELAY_CYCLES)
        late.copy_(x)
        result = fused(late, y)
        assert not stream.query(), "the call waited for the GPU"
        assert_close(result, norm_add_mul(x, y))


@pytest.mark.parametrize("warm", [True, False])
def test_can_be_captured_in_a_graph(warm: bool) -> None:
    fused, x = fusechain.jit(MEAN_SQUARE), randn(MANY)
    if warm:
        fused(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fused(x)
    del fused
    for scale in (2, 3):
        x *= scale
        graph.replay()
        assert_close(result, x.square().mean())


def test_can_be_called_from_new_threads() -> None:
    fused = fusechain.jit(NORM_ADD_MUL)
    xs = [randn(8 + i % 2, 256) for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fused, xs, xs))
    assert_close(results, [norm_add_mul(x, x) for x in xs])


def test_runs_on_the_tensors_gpu() -> None:
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    fused, x = fusechain.jit("x -> add(y)"), randn(64).to("cuda:1")
    assert_close(fused(x, x), x + x)
    with pytest.raises(fusechain.InputError, match="'y': expected a tensor on GPU 1"):
        fused(x, randn(64))


def test_takes_and_returns_cupy_arrays(cupy: Any) -> None:
    x = randn(2, 5, 6, 8).permute(0, 3, 1, 2)
    array = cupy.asarray(x.cpu().permute(0, 2, 3, 1).numpy()).transpose(0, 3, 1, 2)
    result, total = fusechain.jit("y = x -> mul(a); t = y -> sum; return y, t")(array, 2.0)
    assert isinstance(result, cupy.ndarray)
    assert result.strides == array.strides
    assert_close([torch.tensor(result.get()), torch.tensor(total.get())], [2 * x.cpu(), 2 * x.cpu().sum()])


def test_follows_cupys_current_stream(cupy: Any) -> None:
    source = 'extern "C" __global__ void spin(long long n) { for (auto t = clock64(); clock64() - t < n;) {} }'
    spin, fused = cupy.RawKernel(source, "spin"), fusechain.jit(MEAN_SQUARE)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        late = cupy.zeros(MANY, "float32")
        for value in (2, 3):  # the first round loads the kernels, which waits for the GPU
            spin((1,), (1,), (cupy.int64(DELAY_CYCLES),))
            late.fill(value)
            result = fused(late)
            was_asynchronous = not stream.done
            assert float(result) == pytest.approx(value**2)
            del result
    assert was_asynchronous


@pytest.mark.parametrize("warm", [True, False])
def test_a_graph_of_cupy_calls_owns_its_memory(cupy: Any, warm: bool) -> None:
    double, mean_square, pool = fusechain.jit("x -> mul(2)"), fusechain.jit(MEAN_SQUARE), cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc), cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.ones(MANY, "float32")
        if warm:
            mean_square(double(x))
        stream.synchronize()
        stream.begin_capture()
        result = mean_square(double(x))  # nobody holds the doubled array, or the workspace
        graph = stream.end_capture()

        sizes = [4 * MANY, mean_square.plan(x).workspace_bytes, 512]
        later = [cupy.full(size, 7, "uint8") for size in 2 * sizes]
        for value in (2, 3):
            x.fill(value)
            graph.launch(stream)
            assert float(result) == pytest.approx((2 * value) ** 2)
            assert all((array.get() == 7).all() for array in later)

        held = pool.used_bytes()
        del graph
        for _ in range(500):  # the driver lets go on a thread of its own, and the next call notices
            cupy.cuda.Device().synchronize()
            double(result)
            if pool.used_bytes() < held:
                break
            time.sleep(0.01)
        assert pool.used_bytes() <= held - 4 * MANY


def test_refuses_a_tensor_whose_storage_was_freed() -> None:
    whole = randn(1024)
    views = whole, whole[512:]
    whole.untyped_storage().resize_(0)
    for view in views:
        with pytest.raises(fusechain.InputError, match="argument 'x'"):
            fusechain.jit("x -> relu")(view)


@pytest.mark.parametrize("entered", ["stream", "context"])
def test_runs_on_the_share_of_a_green_context(entered: str) -> None:
    """In a process of its own, which can be killed: blocks that cannot all be resident would wait for ever."""
    pytest.importorskip("cuda.bindings.driver")
    program = """if True:
        import contextlib, sys, torch, fusechain
        from cuda.bindings import driver as cu

        def checked(status, *results):
            assert status == cu.CUresult.CUDA_SUCCESS, status
            return results[0] if results else None

        torch.zeros(1, device="cuda")
        device = checked(*cu.cuDeviceGet(0))
        sms = checked(*cu.cuDeviceGetDevResource(device, cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM))
        share = checked(*cu.cuDevSmResourceSplitByCount(1, sms, 0, 16))[0]
        default = cu.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
        green = checked(*cu.cuGreenCtxCreate(checked(*cu.cuDevResourceGenerateDesc([share], 1)), device, default))

        @contextlib.contextmanager
        def in_stream():
            stream = checked(*cu.cuGreenCtxStreamCreate(green, cu.CUstream_flags.CU_STREAM_NON_BLOCKING, 0))
            with torch.cuda.stream(torch.cuda.ExternalStream(int(stream))):
                yield

        @contextlib.contextmanager
        def in_context():
            checked(*cu.cuCtxPushCurrent(checked(*cu.cuCtxFromGreenCtx(green))))
            yield
            checked(*cu.cuCtxPopCurrent())

        for schedule, shape in ("grid", (1, 1 << 22)), ("cluster", (256, 1 << 18)):
            fused, x = fusechain.jit("x -> instance_norm", schedule=schedule), torch.randn(shape, device="cuda")
            launch = fused.plan(x).launches()[0]
            print(launch.schedule, flush=True)
            assert launch.cooperative or launch.cluster_size > 1 or torch.cuda.get_device_capability() < (9, 0)
            before = fused(x)
            torch.cuda.synchronize()
            with in_stream() if sys.argv[1] == "stream" else in_context():
                shared = fused(x)
                torch.cuda.current_stream().synchronize()
            for result in before, shared, fused(x):
                torch.testing.assert_close(result, torch.layer_norm(x, shape[1:]), atol=1e-4, rtol=1e-4)
    """
    subprocess.run([sys.executable, "-c", program, entered], check=True, timeout=120)


def test_division_and_square_root_are_correctly_rounded() -> None:
    """Over all bit patterns, and for divisors of all ones, whose reciprocals are the hardest to round."""
    torch.manual_seed(0)
    x, y = torch.randint(-(2**31), 2**31, (2, 1 << 26), dtype=torch.int32, device="cuda")
    y[: 1 << 24] |= 0x7FFFFF
    x, y = x.view(torch.float32), y.view(torch.float32)
    special = torch.tensor([0.0, -0.0, 1.0, -3.0, 1e-45, 3e38, torch.inf, -torch.inf, torch.nan], device="cuda")
    x[-81:], y[-81:] = torch.cartesian_prod(special, special).T
    quotients = {"div(y)": y, "div(x)": x} | {f"div({c})": torch.full_like(x, c) for c in (3, -7, 49, 65535, 0.1, 0.75)}
    for call, expected in {**{call: x / divisor for call, divisor in quotients.items()}, "sqrt": x.sqrt()}.items():
        actual = fusechain.jit(f"input x, y; x -> {call}")(x, y)
        is_same = (actual.view(torch.int32) == expected.view(torch.int32)) | (actual.isnan() & expected.isnan())
        is_extreme = (expected.abs() < 2**-100) | (expected.abs() > 2.0**127)
        is_near = (actual.view(torch.int32) - expected.view(torch.int32)).abs() <= 2
        assert (is_same | (is_extreme & is_near & (call != "sqrt"))).all(), call
        assert is_same[-81:][(x[-81:] == 0) | ~x[-81:].isfinite()].all(), call


def test_exits_cleanly_while_a_daemon_thread_launches() -> None:
    program = """if True:
        import threading, torch, fusechain
        fused, x, started = fusechain.jit("x -> relu"), torch.ones(64, device="cuda"), threading.Event()
        out = fused(x)

        def launch():
            while True:
                fused(x, out=out)
                started.set()

        threading.Thread(target=launch, daemon=True).start()
        started.wait()
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_orders_a_guest_of_another_library(cupy: Any) -> None:
    fused, ones, late = fusechain.jit("x -> add(y)"), cupy.ones(64, "float32"), torch.zeros(64, device="cuda")
    fused(ones, late)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (2, 3):
            torch.cuda._sleep(DELAY_CYCLES)
            late.fill_(value)
            assert fused(ones, late).get().tolist() == [1 + value] * 64


def test_takes_any_dlpack_producer() -> None:
    fused, x, y = fusechain.jit(NORM_ADD_MUL), randn(32, 256), randn(32, 256)
    once = fused(Anonymous(x), Anonymous(y))
    assert isinstance(once, fusechain.Tensor)
    twice = torch.from_dlpack(fused(once, Anonymous(y)))
    del once
    assert_close(twice, norm_add_mul(norm_add_mul(x, y), y))


def test_needs_no_pytorch(cupy: Any) -> None:
    program = """if True:
        import sys, cupy, numpy, fusechain
        result = fusechain.jit("x -> relu")(cupy.asarray(numpy.array([-1, 2], "float32")))
        assert result.get().tolist() == [0, 2] and "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("schedule", ["warp", "block", "split"])
def test_a_product_is_rounded_before_its_statistic_is_subtracted(schedule: str) -> None:
    x = torch.full((4, 4096), 1234.567, device="cuda")
    assert not fusechain.jit("x -> mul(0.3) -> instance_norm", schedule=schedule)(x).any()
    weights = fusechain.jit("x -> mul(3e27) -> softmax(1)", schedule=schedule)(x)
    torch.testing.assert_close(weights, torch.full_like(x, 1 / 4096))
