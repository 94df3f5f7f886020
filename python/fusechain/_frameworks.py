"""How each tensor library exports, allocates and names its current stream.

The extension calls these. A library is looked up among the modules already imported, and is never
imported here.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from fusechain._core import Tensor, TensorSpec

_DTYPE_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "bool": "bool"}
_CUDA_DEVICE_TYPES = (2, 13)  # DLPack's numbers for device memory and managed memory
_UNORDERED = -1


class Framework:
    """A library of which only `__dlpack__` is known. Launches use the legacy default stream."""

    exchange_api: object = None
    """DLPack's table of C functions, which replaces unordered `export` and `current_stream`."""

    def export(self, tensor: Any, stream: int) -> object:
        """A DLPack capsule, with the work that produces `tensor` ordered before `stream`."""
        on_gpu = tensor.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES
        # Not every library accepts the number that asks for no ordering.
        ordering = {"stream": stream} if on_gpu and (stream != _UNORDERED or self is not GENERIC) else {}
        try:
            return tensor.__dlpack__(max_version=(1, 0), **ordering)
        except TypeError:  # a producer from before DLPack 1.0
            return tensor.__dlpack__(**ordering)

    def current_stream(self, device: int) -> int:
        return 0

    def allocator(self, spec: TensorSpec, device: int) -> Callable[[], object]:
        """A callable that returns a new tensor of the dense `spec` each time."""
        return functools.partial(Tensor, spec, device)


class Torch(Framework):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.exchange_api = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        self.is_grad_enabled = torch.is_grad_enabled
        self.increment_version = torch.autograd.graph.increment_version

    def export(self, tensor: Any, stream: int) -> object:
        return super().export(tensor.detach(), stream)

    def current_stream(self, device: int) -> int:
        return int(self._torch.cuda.current_stream(device).cuda_stream)

    def allocator(self, spec: TensorSpec, device: int) -> Callable[[], object]:
        torch = self._torch
        return functools.partial(
            torch.empty_strided,
            spec.shape,
            spec.strides,
            dtype=getattr(torch, _DTYPE_NAMES[spec.dtype]),
            device=torch.device("cuda", device),
        )


class CuPy(Framework):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def current_stream(self, device: int) -> int:
        with self._cupy.cuda.Device(device):
            return int(self._cupy.cuda.get_current_stream().ptr)

    def allocator(self, spec: TensorSpec, device: int) -> Callable[[], object]:
        cupy = self._cupy
        name = _DTYPE_NAMES[spec.dtype]
        dtype = importlib.import_module("ml_dtypes").bfloat16 if spec.dtype == "bf16" else name
        slowest_first = sorted(range(len(spec.shape)), key=lambda dim: -spec.strides[dim])
        stored_shape = tuple(spec.shape[dim] for dim in slowest_first)
        axes = tuple(slowest_first.index(dim) for dim in range(len(spec.shape)))
        is_permuted = axes != tuple(sorted(axes))

        def allocate() -> object:
            with cupy.cuda.Device(device):
                array = cupy.empty(stored_shape, dtype)
            return array.transpose(axes) if is_permuted else array

        return allocate


GENERIC = Framework()

_KNOWN = (("torch", "Tensor", functools.cache(Torch)), ("cupy", "ndarray", functools.cache(CuPy)))


def framework_of(tensor_type: type) -> Framework | None:
    """The library of a type of tensor, or None if the type is no tensor."""
    for module_name, class_name, adapter in _KNOWN:
        module = sys.modules.get(module_name)
        if issubclass(tensor_type, getattr(module, class_name, ())):
            return adapter(module)
    return GENERIC if hasattr(tensor_type, "__dlpack__") else None
