"""Activation checkpoints, which run a function twice and count on the same draws and saved tensors both times."""

import inspect
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch

_has_forward_gradients, _backward_pass = torch._C._is_fwd_grad_enabled, torch._C._current_graph_task_id
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks

Choice = TypeVar("Choice")


@dataclass
class _Pledge(Generic[Choice]):
    choice: Choice


class Pledges(Generic[Choice]):
    """Holds equal calls to one choice, for as long as a checkpoint may repeat one of them."""

    def __init__(self) -> None:
        self._by_call: weakref.WeakValueDictionary[Hashable, _Pledge[Choice]] = weakref.WeakValueDictionary()
        self._by_checkpoint: weakref.WeakKeyDictionary[Any, list[_Pledge[Choice]]] = weakref.WeakKeyDictionary()

    def keep(self, checkpoint: Any, call: Hashable, choose: Callable[[], Choice]) -> Choice:
        # Dynamo would try its latest graph first, and one with symbolic sizes also takes the calls of an earlier one.
        torch._C._dynamo.eval_frame._set_lru_cache(False)
        pledge = self._by_call.get(call) or self._by_call.setdefault(call, _Pledge(choose()))
        self._by_checkpoint.setdefault(checkpoint, []).append(pledge)
        return pledge.choice


def present_checkpoint() -> Any:
    """Stands for the checkpoint that takes what this call saves, if there is one. It lives until those are freed."""
    hooks = _saved_tensor_hooks(True)
    return hooks[0] if hooks and getattr(hooks[0], "__module__", None) == "torch.utils.checkpoint" else None


def is_recomputing() -> bool:
    """Whether this call comes from a backward pass."""
    return bool(_backward_pass() >= 0)


def needs_eagers_draws() -> bool:
    """Whether this call is inside either run of a reentrant checkpoint, PyTorch's or that of another autograd function.

    Only the second needs gradients, so the two have different chains, and those would draw different numbers.
    """
    if not _has_forward_gradients():  # as in the forward pass of any autograd function
        return not torch.is_inference_mode_enabled()
    if not is_recomputing():
        return False
    # PyTorch has no flag for this. A checkpoint that is not reentrant repeats a first run, which was inside a reentrant
    # one if an autograd function has started this backward pass.
    callers = autograd_callers()
    starters = callers[callers.index("pass") :] if "pass" in callers else []
    return callers[:1] != ["recomputation"] or "function" in starters


def autograd_callers() -> list[str]:
    """Each `recomputation`, backward `pass` and autograd `function` on the stack, from the innermost."""
    callers, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        module, name = frame.f_globals.get("__name__"), frame.f_code.co_name
        if module == "torch.autograd.function":
            callers.append("function")
        elif (module, name) == ("torch.utils.checkpoint", "recompute_fn"):
            callers.append("recomputation")
        elif (module, name) == ("torch.autograd.graph", "_engine_run_backward"):
            callers.append("pass")
    return callers
