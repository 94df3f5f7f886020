"""Dynamo writes a `with` block as two nodes, so an exception between them would leave its mode switched on.

A checkpoint ends its recomputation with one.
"""

import contextlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch._C import _autograd, _functorch
from torch.autograd import forward_ad
from torch.nn.attention import _cur_sdpa_kernel_backends, _sdpa_kernel

from fusechain._torch.steps import operator_name

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Restore = Callable[[], object]


def unwinding(module: Any, run: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`run`, which stands for the graph `module`. It pays only for the kinds of block that the graph has."""
    graphs = [each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule)]
    names = {operator_name(node) for graph in graphs for node in graph.nodes}
    savers = list(dict.fromkeys(save for entry, save in _SAVERS.items() if entry in names))

    def run_and_unwind(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        restorers = [save() for save in savers]
        try:
            return run(*args, **kwargs)
        except BaseException:
            for restore in restorers:
                restore()
            raise

    return run_and_unwind if savers else run


def _save_gradient_mode() -> Restore:
    is_enabled = torch.is_grad_enabled()
    return lambda: torch.set_grad_enabled(is_enabled)


def _save_autocast() -> Restore:
    caches, depth = torch.is_autocast_cache_enabled(), _autocast_depth()
    states = [(each, torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in ("cuda", "cpu")]

    def restore() -> None:
        torch.set_autocast_cache_enabled(caches)
        for device, is_enabled, dtype in states:
            torch.set_autocast_enabled(device, is_enabled)
            torch.set_autocast_dtype(device, dtype)
        for _ in range(_autocast_depth() - depth):
            if torch.autocast_decrement_nesting() == 0:
                torch.clear_autocast_cache()

    return restore


def _autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return int(torch.autocast_decrement_nesting())


def _save_attention_kernels() -> Restore:
    kernels, order = _cur_sdpa_kernel_backends(), torch._C._get_sdp_priority_order()
    return lambda: (_sdpa_kernel(kernels), torch._C._set_sdp_priority_order(order))


def _save_transforms() -> Restore:
    """Dynamo unwinds those of `torch.func` too, but not in a backward pass, and in PyTorch 2.11 it fails at that."""
    depth = _functorch.get_dynamic_layer_stack_depth()

    def restore() -> None:
        while _functorch.get_dynamic_layer_stack_depth() > depth:
            transform = _functorch.peek_interpreter_stack().key().name.lower()
            getattr(_functorch, f"_{transform}_decrement_nesting")()

    return restore


def _save_ban_on_hooks() -> Restore:
    """`torch.func.grad` bans the hooks on saved tensors, which checkpoints need."""
    reason = _autograd._saved_tensors_hooks_get_disabled_error_message()

    def restore() -> None:
        if reason is None:
            _autograd._saved_tensors_hooks_enable()
        else:
            _autograd._saved_tensors_hooks_disable(reason)

    return restore


def _save_dual_level() -> Restore:
    """PyTorch has only one, and does not tell whether a graph has entered it."""
    is_the_callers = forward_ad._current_level >= 0

    def restore() -> None:
        if not is_the_callers:
            with contextlib.suppress(RuntimeError):
                torch._C._exit_dual_level(level=0)

    return restore


# By the node that enters the block.
_SAVERS: dict[str, Callable[[], Restore]] = {
    "_set_grad_enabled": _save_gradient_mode,
    "_enter_autocast": _save_autocast,
    "_sdpa_kernel": _save_attention_kernels,
    "_saved_tensors_hooks_disable": _save_ban_on_hooks,
    "_enter_dual_level": _save_dual_level,
    **{f"_{transform}_increment_nesting": _save_transforms for transform in ("vmap", "jvp", "grad")},
}
