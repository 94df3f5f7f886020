"""Makes PyTorch tensors, in as little of the host's time as can be. Importing this imports PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

import torch

Allocate = Callable[[tuple[int, ...], tuple[int, ...]], Any]


def allocator(dtype: Any, device: Any) -> Allocate:
    """Makes a tensor of a shape and strides."""
    is_real = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is None
    return _gpu_allocator(dtype, device) if is_real and device.type == "cuda" else _allocator(dtype, device)


@functools.cache
def _allocator(dtype: Any, device: Any) -> Allocate:
    def allocate(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    return allocate


@functools.cache
def _gpu_allocator(dtype: Any, device: Any) -> Allocate:
    """Goes past the dispatcher, as Inductor's code does. That way knows only the current device."""
    index, current_device = device.index, torch._C._cuda_getDevice
    on_current_device, on_any_device = torch._C._dynamo.guards._empty_strided_cuda, _allocator(dtype, device)

    def allocate(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return on_current_device(shape, strides, dtype) if current_device() == index else on_any_device(shape, strides)

    return allocate
