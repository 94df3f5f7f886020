"""The backend that Dynamo calls, and the callable that it returns."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from fusechain._torch import plans
from fusechain._torch.extents import Symbols
from fusechain._torch.higher_order import restore_eager_forms
from fusechain._torch.options import Options, tf32_products
from fusechain._torch.specialization import Capture, Specializations

_MOST_SPECIALIZATIONS = 256  # of one graph, which bounds the memory of a process whose shapes keep changing


class Backend:
    __name__ = "fusechain"

    def __init__(self) -> None:
        self._has_warned = False

    def __call__(
        self,
        module: Any,
        example_inputs: Sequence[Any],
        *,
        options: Mapping[str, Any] | None = None,
        mode: str | None = None,
    ) -> Callable[..., Any]:
        parsed = Options.parse({"mode": mode, **(options or {})})
        restore_eager_forms(module)
        return _CompiledGraph(Capture(module, Symbols(module), parsed, self._warn_of_gradients))

    def reset(self) -> None:
        """`torch.compiler.reset()` calls this."""
        self._has_warned = False
        plans.forget()

    def _warn_of_gradients(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = "fusechain computes no gradients, so the operators that need them run in PyTorch. "
            warnings.warn(message + "For inference, call the model under torch.no_grad().", stacklevel=2)


backend = Backend()


class _CompiledGraph:
    """Specialises one of Dynamo's graphs for the extents and the tf32 switches that it is called with."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._specializations = Specializations(capture, _MOST_SPECIALIZATIONS)

    def __call__(self, *arguments: Any) -> Any:
        capture = self._capture
        if capture.has_nothing_to_gain:
            return capture.module(*arguments)
        key = tf32_products(), torch.autograd.forward_ad._current_level, capture.symbols.remainder(arguments)
        return self._specializations.run(key, arguments)
