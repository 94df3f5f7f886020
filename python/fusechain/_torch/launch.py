"""Runs a chain on PyTorch tensors. This is all that differs between the GPU and the float64 reference."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import fusechain
from fusechain._torch.chain import Chain
from fusechain._torch.options import Options
from fusechain._torch.steps import DTYPES, Tensor, row_major_strides

Launch = Callable[..., tuple[Any, ...]]

_MOST_PLANS = 1024


class Plan(NamedTuple):
    function: fusechain.Function
    program: fusechain.Program


def problem_with(chain: Chain, options: Options) -> str | None:
    """Why the chain has no kernels."""
    plan = _planned(chain.text, *_specs(chain), options)
    return plan if isinstance(plan, str) else None


def plan_of(chain: Chain, options: Options) -> Plan:
    """For the traced shapes. This needs no GPU."""
    plan = _planned(chain.text, *_specs(chain), options)
    if isinstance(plan, str):
        raise fusechain.UnsupportedError(plan)
    return plan


def forget_plans() -> None:
    _planned.cache_clear()


@functools.lru_cache(_MOST_PLANS)
def _planned(text: str, inputs: tuple[Any, ...], outputs: tuple[Any, ...], options: Options) -> Plan | str:
    """Equal layers share this, in one graph or in several. A function keeps for its calls what `specialize` plans."""
    try:
        function = options.jit(text)
        return Plan(function, (function.plan if options.reference else function.specialize)(*inputs, out=outputs))
    except (fusechain.InputError, fusechain.UnsupportedError) as error:
        return str(error)


def launcher(chain: Chain, options: Options) -> Launch:
    """Takes the chain's inputs, and returns its outputs with eager's strides."""
    planned = plan_of(chain, options).function
    function = _interpreted(planned) if options.reference else planned
    allocators = [
        functools.partial(torch.empty_strided, x.shape, _output_strides(x), dtype=x.dtype, device=x.device)
        for x in chain.outputs
    ]
    numbers = [i for i, x in enumerate(chain.inputs) if x.is_number]
    updated = [i for i, x in enumerate(chain.inputs) if x.source in chain.updated]

    def launch(*given: Any) -> tuple[Any, ...]:
        arguments = list(given)
        for i in numbers:
            arguments[i] = float(arguments[i])
        for i in updated:
            arguments[i] = arguments[i].data  # eager leaves the version alone, on which a pending backward pass relies
        if torch.is_grad_enabled():  # no result needs a gradient, but an input may have one, as in `weight > 0`
            arguments = [x.detach() if isinstance(x, torch.Tensor) and x.requires_grad else x for x in arguments]
        outputs = tuple([allocate() for allocate in allocators])
        function(*arguments, out=outputs)
        return outputs

    return launch


def _interpreted(function: fusechain.Function) -> Callable[..., None]:
    """Stands in for `function` on CPU tensors."""

    def interpret(*arguments: Any, out: tuple[Any, ...]) -> None:
        evaluation = fusechain.evaluate(function.text, *arguments)
        tensors = dict(zip(function.inputs + function.outputs, arguments + out, strict=True))
        for name, result in (evaluation.outputs | evaluation.updated).items():
            tensors[name].copy_(torch.from_numpy(result.values))

    return interpret


def _specs(chain: Chain) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Those of the inputs and of the outputs, with a zero for each number."""
    inputs = [
        0.0 if x.is_number or not isinstance(x.source, Tensor) else _spec(x.source, x.source.strides)
        for x in chain.inputs
    ]
    return tuple(inputs), tuple(_spec(tensor, _output_strides(tensor)) for tensor in chain.outputs)


def _spec(tensor: Tensor, strides: tuple[int, ...]) -> fusechain.TensorSpec:
    return fusechain.TensorSpec(DTYPES[tensor.dtype], tensor.shape, strides)


def _output_strides(tensor: Tensor) -> tuple[int, ...]:
    """Only the next value of an old tensor can have gaps, and that is copied into place."""
    return tensor.strides if tensor.is_dense else row_major_strides(tensor.shape)
