"""Runs a chain on PyTorch tensors. This is all that differs between the GPU and the float64 reference."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

import fusechain
from fusechain._torch.chain import Chain
from fusechain._torch.freezing import Prepared
from fusechain._torch.options import Options
from fusechain._torch.plans import plan_of

Launch = Callable[..., None]
Allocate = Callable[[tuple[int, ...], tuple[int, ...]], Any]


def launcher(chain: Chain, options: Options) -> Launch:
    """Takes the chain's inputs, its outputs as `out`, and if it has constants, the `weights` that `Prepared` takes."""
    planned = plan_of(chain, options).function
    runnable = _interpreted if options.reference else lambda function: function
    shared, prepared = runnable(planned), Prepared(planned)
    updated = [i for i, x in enumerate(chain.spelling.inputs) if x.source in chain.statistics]
    is_grad_enabled = torch.is_grad_enabled

    def launch(*arguments: Any, out: tuple[Any, ...], weights: Sequence[Any] = ()) -> None:
        if is_grad_enabled():  # no result needs a gradient, but an input may have one, as in `weight > 0`
            arguments = tuple([x.detach() if getattr(x, "requires_grad", False) else x for x in arguments])
        function = runnable(prepared.function_for(*weights)) if weights else shared
        function(*arguments, out=out)

    def launch_with_updates(*given: Any, **others: Any) -> None:
        arguments = list(given)
        for i in updated:
            arguments[i] = arguments[i].data  # eager leaves the version alone, on which a pending backward pass relies
        launch(*arguments, **others)

    return launch_with_updates if updated else launch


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


def _interpreted(function: fusechain.Function) -> Launch:
    """Stands in for `function` on CPU tensors."""

    def interpret(*arguments: Any, out: tuple[Any, ...]) -> None:
        evaluation = fusechain.evaluate(function.text, *arguments)
        tensors = dict(zip(function.inputs + function.outputs, arguments + out, strict=True))
        for name, result in (evaluation.outputs | evaluation.updated).items():
            tensors[name].copy_(torch.from_numpy(result.values))

    return interpret
