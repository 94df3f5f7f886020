"""Activation checkpoints, which run a function twice and count on the same random numbers both times."""

import inspect
from typing import Any

import torch

_has_forward_gradients, _backward_pass = torch._C._is_fwd_grad_enabled, torch._C._current_graph_task_id
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks


def is_recomputing() -> bool:
    """Whether this call comes from a backward pass."""
    return bool(_backward_pass() >= 0)


def present_checkpoint() -> Any:
    """Stands for the checkpoint that takes what this call saves, if there is one. It lives until those are freed."""
    hooks = _saved_tensor_hooks(True)
    return hooks[0] if hooks and getattr(hooks[0], "__module__", None) == "torch.utils.checkpoint" else None


def needs_eagers_draws() -> bool:
    """Whether this call is either run of a reentrant checkpoint, PyTorch's or that of another autograd function.

    Only the second needs gradients, so the two have different chains, and those would draw different numbers.
    """
    if not _has_forward_gradients():  # as in the forward pass of any autograd function
        return not torch.is_inference_mode_enabled()
    if not is_recomputing():
        return False
    # PyTorch has no flag for this. `backward` is the method that makes a reentrant checkpoint's second run, and
    # `recompute_fn` makes that of the other kind. Without either, the caller is some other autograd function.
    callers = callers_in_checkpoint()
    return "backward" in callers or "recompute_fn" not in callers


def callers_in_checkpoint() -> set[str]:
    """The names of the functions of `torch.utils.checkpoint` that are on the stack."""
    callers, frame = set(), inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            callers.add(frame.f_code.co_name)
    return callers
