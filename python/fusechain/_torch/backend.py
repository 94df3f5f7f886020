"""The backend that Dynamo calls, and the callable that it returns."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from fusechain._torch import plans
from fusechain._torch.extents import Symbols
from fusechain._torch.higher_order import restore_eager_forms
from fusechain._torch.options import Options, tf32_products
from fusechain._torch.recomputation import needs_eagers_draws
from fusechain._torch.specialization import Capture, Specializations
from fusechain._torch.subclasses import compile_unwrapped, has_wrappers
from fusechain._torch.unwinding import unwinding

_MOST_SPECIALIZATIONS = 256  # of one graph, which bounds the memory of a process whose shapes keep changing


class Backend:
    __name__ = "fusechain"

    def __call__(
        self,
        module: Any,
        example_inputs: Sequence[Any],
        *,
        options: Mapping[str, Any] | None = None,
        mode: str | None = None,
    ) -> Callable[..., Any]:
        parsed = Options.parse({"mode": mode, **(options or {})})
        return compile_captured(module, example_inputs, functools.partial(_CompiledGraph, options=parsed))

    def reset(self) -> None:
        """`torch.compiler.reset()` calls this."""
        plans.forget()


backend = Backend()


def compile_captured(
    module: Any, example_inputs: Sequence[Any], compile_graph: Callable[[Any], Callable[..., Any]]
) -> Callable[..., Any]:
    """Hands `compile_graph` each graph of plain tensors that one of Dynamo's comes to."""
    if has_wrappers(module):
        return compile_unwrapped(module, example_inputs, compile_graph)

    def compile_with_unwinding(graph: Any) -> Callable[..., Any]:
        return unwinding(graph, compile_graph(graph))

    restore_eager_forms(module, compile_with_unwinding)
    return compile_with_unwinding(module)


class _CompiledGraph:
    """Specialises one of Dynamo's graphs for the extents and the tf32 switches that it is called with."""

    def __init__(self, module: Any, options: Options) -> None:
        self._capture = Capture(module, Symbols(module), options)
        self._specializations = Specializations(self._capture, _MOST_SPECIALIZATIONS)

    def __call__(self, *arguments: Any) -> Any:
        capture = self._capture
        if capture.has_nothing_to_gain:
            return capture.module(*arguments)
        modes = tf32_products(), torch.autograd.forward_ad._current_level, needs_eagers_draws()
        key = modes, capture.symbols.remainder(arguments)
        return self._specializations.run(key, arguments)
