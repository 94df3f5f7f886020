"""The backend that Dynamo calls, and the callable that it returns."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

import fusechain
from fusechain._torch import launch
from fusechain._torch.assemble import assemble
from fusechain._torch.chain import Chain, Target
from fusechain._torch.partition import Kept, partition
from fusechain._torch.report import Left
from fusechain._torch.trace import NEEDS_GRADIENT, trace

_MOST_SPECIALIZATIONS = 256  # of one graph, which bounds the memory of a process whose shapes keep changing


@dataclasses.dataclass(frozen=True)
class Options:
    strict: bool = False
    reference: bool = False
    schedule: str = ""
    cache_dir: str | os.PathLike[str] | None = None
    never_compile: bool = False

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "Options":
        names = [field.name for field in dataclasses.fields(cls)]
        if unknown := [name for name in options if name not in names]:
            raise fusechain.InputError(f"the backend has no option '{unknown[0]}'; it takes {', '.join(names)}")
        return cls(**options)


def tf32_products() -> tuple[str, ...]:
    """Which of `matmul` and `conv` PyTorch's switches now allow to use tf32."""
    matmul = torch.backends.cuda.matmul.fp32_precision
    conv = torch.backends.cudnn.conv.fp32_precision if torch.backends.cudnn.enabled else matmul
    return tuple([kind for kind, precision in (("matmul", matmul), ("conv", conv)) if precision == "tf32"])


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
        if mode is not None:
            raise fusechain.InputError(f"the backend has no modes, got mode='{mode}'")
        return _CompiledGraph(module, Options.parse(options or {}), self._warn_of_gradients)

    def reset(self) -> None:
        """`torch.compiler.reset()` calls this."""
        self._has_warned = False

    def _warn_of_gradients(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = "fusechain computes no gradients, so the operators that need them run in PyTorch. "
            warnings.warn(message + "For inference, call the model under torch.no_grad().", stacklevel=2)


backend = Backend()


class _CompiledGraph:
    """Specialises one of Dynamo's graphs for each set of shapes and tf32 switches that it is called with."""

    def __init__(self, module: Any, options: Options, warn_of_gradients: Callable[[], None]) -> None:
        self._module = module
        self._options = options
        self._warn_of_gradients = warn_of_gradients
        self._specializations: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self._has_nothing_to_fuse = False
        # Dynamo's guards fix everything else about the arguments.
        examples = [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]
        self._free_integers = [i for i, example in enumerate(examples) if isinstance(example, torch.SymInt | int)]
        self._free_tensors = [
            i
            for i, x in enumerate(examples)
            if getattr(x, "_has_symbolic_sizes_strides", False) and x.layout == torch.strided
        ]

    def __call__(self, *arguments: Any) -> Any:
        if self._has_nothing_to_fuse:
            return self._module(*arguments)
        key = (
            tf32_products(),
            torch.autograd.forward_ad._current_level,
            *[arguments[i] for i in self._free_integers],
            *[(arguments[i].shape, arguments[i].stride()) for i in self._free_tensors],
        )
        run = self._specializations.get(key)
        if run is None:
            if len(self._specializations) >= _MOST_SPECIALIZATIONS:
                self._specializations.clear()
            with _disable_current_modes():
                run = self._specializations[key] = self._specialize(arguments)
        return run(*arguments)

    def _specialize(self, arguments: Sequence[Any]) -> Callable[..., Any]:
        options = self._options
        jit = functools.cache(
            functools.partial(
                fusechain.jit,
                schedule=options.schedule,
                cache_dir=options.cache_dir,
                never_compile=options.never_compile,
            )
        )
        target = Target("cpu" if options.reference else "cuda", tf32_products())
        parts = partition(trace(self._module, arguments), target, lambda chain: launch.plan(chain, jit(chain.text)))

        left = [Left.of(part.step, part.reason) for part in parts if isinstance(part, Kept) and part.reason]
        if left and options.strict:
            raise fusechain.UnsupportedError("\n  ".join(["strict: these would run in PyTorch:", *map(str, left)]))
        if any(each.reason == NEEDS_GRADIENT for each in left):
            self._warn_of_gradients()
        if not any(isinstance(part, Chain) for part in parts):
            self._has_nothing_to_fuse = True  # as in training, where tracing each new shape would only cost time
            return self._module  # type: ignore[no-any-return]

        def launcher(chain: Chain) -> launch.Launch:
            function = jit(chain.text)
            return launch.launcher(chain, launch.interpreted(function) if options.reference else function)

        return assemble(self._module, parts, launcher)
