"""Dynamo writes a `with` block as two nodes, so an exception between them would leave its mode switched on.

A checkpoint ends its recomputation with one.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.attention import _cur_sdpa_kernel_backends, _sdpa_kernel

from fusechain._torch.steps import operator_name

_ENTRIES = {"_set_grad_enabled", "_enter_autocast", "_sdpa_kernel"}


def unwinding(module: Any, run: Callable[..., Any]) -> Callable[..., Any]:
    """`run`, which stands for the graph `module`. One without such blocks pays nothing."""
    if _ENTRIES.isdisjoint(map(operator_name, module.graph.nodes)):
        return run

    def run_and_unwind(*arguments: Any) -> Any:
        with modes_restored_on_error():
            return run(*arguments)

    return run_and_unwind


@contextlib.contextmanager
def modes_restored_on_error() -> Iterator[None]:
    has_gradients, caches, depth = torch.is_grad_enabled(), torch.is_autocast_cache_enabled(), _autocast_depth()
    autocasts = [(each, torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in ("cuda", "cpu")]
    attention_kernels, their_order = _cur_sdpa_kernel_backends(), torch._C._get_sdp_priority_order()
    try:
        yield
    except BaseException:
        _sdpa_kernel(attention_kernels)
        torch._C._set_sdp_priority_order(their_order)
        torch.set_grad_enabled(has_gradients)
        torch.set_autocast_cache_enabled(caches)
        for device, is_enabled, dtype in autocasts:
            torch.set_autocast_enabled(device, is_enabled)
            torch.set_autocast_dtype(device, dtype)
        for _ in range(_autocast_depth() - depth):
            if torch.autocast_decrement_nesting() == 0:
                torch.clear_autocast_cache()
        raise


def _autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return int(torch.autocast_decrement_nesting())
