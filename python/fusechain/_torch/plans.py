"""Plans and compiles chains: equal ones once, and different ones side by side."""

import concurrent.futures
import functools
import os
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import fusechain
from fusechain._torch.chain import Chain
from fusechain._torch.options import Options
from fusechain._torch.symbolic import Size, hint
from fusechain._torch.tensors import DTYPES, Tensor

_MOST_PLANS = 1024

Evaluate = Callable[[Size], int]
"""Gives the value that a size has in one call."""


class Plan(NamedTuple):
    function: fusechain.Function
    program: fusechain.Program
    backward: fusechain.Program | None = None


class _Request(NamedTuple):
    text: str
    inputs: tuple[Any, ...]
    """The spec of each, or a zero for a number."""
    outputs: tuple[fusechain.TensorSpec, ...]
    wanted: tuple[int, ...]
    options: Options

    @classmethod
    def of(cls, chain: Chain, options: Options, evaluate: Evaluate = hint) -> "_Request":
        def spec(x: Tensor, strides: tuple[Size, ...]) -> fusechain.TensorSpec:
            return fusechain.TensorSpec(DTYPES[x.dtype], list(map(evaluate, x.shape)), list(map(evaluate, strides)))

        text, inputs, carried, _ = chain.spelling
        specs = [
            0.0 if x.is_number or not isinstance(x.source, Tensor) else spec(x.source, x.source.strides) for x in inputs
        ]
        specs += [fusechain.TensorSpec("bool", [evaluate(size)], [0]) for size in carried]
        return cls(text, tuple(specs), tuple(spec(x, x.dense_strides) for x in chain.outputs), chain.wanted, options)


def problems_with(chains: Collection[Chain], options: Options, evaluate: Evaluate = hint) -> dict[Chain, str]:
    """The chains that have no kernels, each with the reason. By default their sizes are the traced ones."""
    requests = {chain: _Request.of(chain, options, evaluate) for chain in chains}
    distinct = list(dict.fromkeys(requests.values()))
    plans = dict(zip(distinct, _side_by_side(distinct), strict=True))
    return {chain: plan for chain, request in requests.items() if isinstance(plan := plans[request], str)}


def plan_of(chain: Chain, options: Options) -> Plan:
    """For the traced shapes. This needs no GPU."""
    plan = _planned(_Request.of(chain, options))
    if isinstance(plan, str):
        raise fusechain.UnsupportedError(plan)
    return plan


def forget() -> None:
    _planned.cache_clear()


def _side_by_side(requests: list[_Request]) -> list[Plan | str]:
    if len(requests) < 2:
        return list(map(_planned, requests))
    pool = concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        return list(pool.map(_planned, requests))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # an interrupt must not wait for the compiler


@functools.lru_cache(_MOST_PLANS)
def _planned(request: _Request) -> Plan | str:
    """Equal layers share this, in one graph or in several. A function keeps for its calls what `specialize` plans."""
    try:
        function = request.options.jit(request.text)
        if wanted := [function.inputs[i] for i in request.wanted]:
            plan_passes = function.plan_passes if request.options.reference else function.specialize_passes
            passes = plan_passes(wanted, *request.inputs, out=request.outputs)
            return Plan(function, passes.forward, passes.backward)
        plan = function.plan if request.options.reference else function.specialize
        return Plan(function, plan(*request.inputs, out=request.outputs))
    except (fusechain.InputError, fusechain.UnsupportedError) as error:
        return str(error)
