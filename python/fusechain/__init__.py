"""Fused CUDA kernels, generated for exact shapes.

fused = fusechain.jit("x -> linear(w, b) -> instance_norm -> add(y) -> mul(y)")
out = fused(x, w, b, y)
"""

import functools
import os
from collections.abc import Callable

from fusechain import _core, _nvrtc
from fusechain._core import (
    CacheCounters,
    Environment,
    Evaluator,
    Function,
    LaunchInfo,
    Program,
    Runtime,
    Tensor,
    TensorSpec,
    add_nvrtc_search_path,
    environment,
    gpu_available,
)
from fusechain._errors import CompileError, DeviceError, Error, InputError, UnsupportedError
from fusechain._reference import Evaluation, HostTensor, evaluate

__all__ = [
    "CacheCounters",
    "CompileError",
    "DeviceError",
    "Environment",
    "Error",
    "Evaluation",
    "Evaluator",
    "Function",
    "HostTensor",
    "InputError",
    "LaunchInfo",
    "Program",
    "Runtime",
    "Tensor",
    "TensorSpec",
    "UnsupportedError",
    "add_nvrtc_search_path",
    "environment",
    "evaluate",
    "gpu_available",
    "jit",
]
__version__ = _core.version

for _folder in _nvrtc.wheel_folders():
    add_nvrtc_search_path(_folder)

_shared_runtime: Callable[..., Runtime] = functools.lru_cache(maxsize=16)(Runtime)


def jit(
    text: str,
    *,
    matmul: str = "split",
    schedule: str = "",
    arch: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    never_compile: bool = False,
) -> Function:
    """Reads chain text, and returns a callable that compiles it for each new set of shapes.

    The options are those of `Runtime`. Functions with the same options share one memory cache.
    """
    runtime = _shared_runtime(
        matmul=matmul, schedule=schedule, arch=arch, cache_dir=cache_dir, never_compile=never_compile
    )
    return runtime.jit(text)
