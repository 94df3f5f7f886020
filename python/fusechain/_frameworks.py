"""How each tensor library exports, allocates and names its current stream.

The extension calls these. A library is looked up among the modules already imported, and is never
imported here.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from fusechain._core import Tensor, TensorSpec, dtype_names
from fusechain._errors import InputError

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

    def spec(self, tensor: Any) -> TensorSpec | None:
        """The spec of a tensor that need not have memory, or None if only `export` can tell."""
        return None

    def require_memory(self, tensor: Any, start: int, size: int) -> None:
        """Refuses `tensor` if the library knows that these bytes are not all its own."""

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
        self.require_plain(tensor)
        return super().export(tensor.detach(), stream)

    def require_plain(self, tensor: Any) -> None:
        if tensor.is_neg():
            raise InputError("DLPack cannot describe a lazily negated tensor; call resolve_neg() on it")

    def spec(self, tensor: Any) -> TensorSpec | None:
        if tensor.layout != self._torch.strided or tensor.is_nested:
            raise InputError(f"expected a strided tensor, got a {'nested' if tensor.is_nested else tensor.layout} one")
        name = str(tensor.dtype).removeprefix("torch.")
        dtype = next((ours for ours, theirs in dtype_names.items() if theirs == name), None)
        if dtype is None:
            raise InputError(f"expected one of {', '.join(dtype_names.values())}, got {name}")
        return TensorSpec(dtype, [int(extent) for extent in tensor.shape], [int(step) for step in tensor.stride()])

    def require_memory(self, tensor: Any, start: int, size: int) -> None:
        storage = tensor.untyped_storage()
        _require_within(start, size, storage.data_ptr(), storage.nbytes())

    def current_stream(self, device: int) -> int:
        return int(self._torch.cuda.current_stream(device).cuda_stream)

    def allocator(self, spec: TensorSpec, device: int) -> Callable[[], object]:
        torch = self._torch
        return functools.partial(
            torch.empty_strided,
            spec.shape,
            spec.strides,
            dtype=getattr(torch, dtype_names[spec.dtype]),
            device=torch.device("cuda", device),
        )


class TorchStandIn(Torch):
    """Subclasses that redefine the operators, as fake tensors do. Their memory need not hold their values."""

    def __init__(self, torch: Any) -> None:
        super().__init__(torch)
        self.exchange_api = None

    def export(self, tensor: Any, stream: int) -> object:
        raise InputError(f"expected a tensor with its values in memory, got a {type(tensor).__name__}")


class NumPy(Framework):
    def __init__(self, numpy: Any) -> None:
        self._array_type = numpy.ndarray

    def require_memory(self, tensor: Any, start: int, size: int) -> None:
        owner = tensor
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        if isinstance(owner, self._array_type) and owner.flags.owndata:
            _require_within(start, size, owner.ctypes.data, owner.nbytes)


class CuPy(Framework):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def current_stream(self, device: int) -> int:
        with self._cupy.cuda.Device(device):
            return int(self._cupy.cuda.get_current_stream().ptr)

    def allocator(self, spec: TensorSpec, device: int) -> Callable[[], object]:
        cupy = self._cupy
        name = dtype_names[spec.dtype]
        dtype = getattr(importlib.import_module("ml_dtypes"), name) if name.startswith(("bfloat", "float8")) else name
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

_adapter: Callable[..., Framework] = functools.cache(lambda kind, module: kind(module))
_KNOWN = (("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy), ("numpy", "ndarray", NumPy))


def framework_of(tensor_type: type[Any]) -> Framework | None:
    """The library of a type of tensor, or None if the type is no tensor."""
    for module_name, class_name, kind in _KNOWN:
        module = sys.modules.get(module_name)
        base: Any = getattr(module, class_name, ())
        if issubclass(tensor_type, base):
            stands_in = kind is Torch and tensor_type.__torch_dispatch__ is not base.__torch_dispatch__
            return _adapter(TorchStandIn if stands_in else kind, module)
    return GENERIC if hasattr(tensor_type, "__dlpack__") else None


def _require_within(start: int, size: int, memory: int, memory_size: int) -> None:
    if memory == 0:
        raise InputError("it has no memory: its storage was freed, or never allocated")
    if not memory <= start <= memory + memory_size - size:
        raise InputError(f"its {size} bytes do not lie within its memory, which has {memory_size}; was that resized?")
