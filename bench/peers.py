"""What fusechain is measured against."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F

from bench import tensors
from bench.to_torch import TorchChain, to_torch
from bench.workloads import Case

_PRODUCTS = (F.linear, F.conv1d, F.conv2d, F.conv3d, F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)


def configure(case: Case) -> None:
    """Sets PyTorch's global switches for a case. They are part of the key of inductor's cache."""
    torch.compiler.reset()  # every chain runs through one function, and Dynamo compiles a function only eight times
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = case.mode == "tf32"
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")  # inductor's advice, where tf32 is off on purpose


@contextlib.contextmanager
def inference_without_tf32() -> Iterator[None]:
    backends = torch.backends
    before = backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32
    backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = False
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "input's size at dim")  # InstanceNorm2d, of the first headline module
            yield
    finally:
        backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32 = before


@contextlib.contextmanager
def without_cudnn_tuning() -> Iterator[None]:
    """For convolutions that are not timed."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def eager(case: Case) -> TorchChain:
    return to_torch(case.workload.chain, list(case.workload.inputs))


def compiled(case: Case, **options: Any) -> TorchChain:
    chain: TorchChain = torch.compile(eager(case), fullgraph=True, dynamic=False, **options)
    return chain


class _Compiled(Exception):
    """Raised instead of running a graph."""


_is_compiling_only = False


def with_inductor(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`torch.compile` with its default backend, except that `compiling_only` can keep it from running."""

    def backend(graph: Any, example_inputs: Any) -> Callable[..., Any]:
        run = torch._dynamo.lookup_backend("inductor")(graph, example_inputs)

        def run_if_allowed(*arguments: Any) -> Any:
            if _is_compiling_only:
                raise _Compiled
            return run(*arguments)

        return run_if_allowed

    result: Callable[..., Any] = torch.compile(function, backend=backend, dynamic=False, **options)
    return result


@contextlib.contextmanager
def compiling_only() -> Iterator[None]:
    """Ends where inductor's code would run. Its first run tunes launch sizes, which needs a GPU that is not shared."""
    global _is_compiling_only
    _is_compiling_only = True
    try:
        with contextlib.suppress(_Compiled):
            yield
    finally:
        _is_compiling_only = False


def fill_inductor_cache(case: Case) -> None:
    configure(case)
    with compiling_only():
        with_inductor(eager(case), fullgraph=True)(*map(tensors.empty, case.specs().values()))
    torch.cuda.empty_cache()


def copy(bytes_moved: int) -> Callable[[], object]:
    """A device copy that reads half of `bytes_moved` and writes the other half."""
    source = torch.rand(max(bytes_moved // 8, 1), device=tensors.DEVICE)
    destination = torch.empty_like(source)
    return lambda: destination.copy_(source)


class _ProductRecorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any, dict[str, Any]]] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _PRODUCTS:
            without_bias = {name: value for name, value in kwargs.items() if name != "bias"}
            self.calls.append((function, (*args[:2], None, *args[3:]), without_bias))
        elif function is torch.matmul:
            self.calls.append((function, args, kwargs))
        return function(*args, **kwargs)


def bare_products(run_eager: Callable[[], object]) -> Callable[[], object]:
    """Only the cuBLAS or cuDNN calls of an eager run, on the same operands and without their biases."""
    with _ProductRecorder() as recorder:
        run_eager()
    return lambda: [function(*args, **kwargs) for function, args, kwargs in recorder.calls]
