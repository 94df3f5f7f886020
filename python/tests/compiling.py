"""Holds a model under the `torch.compile` backend against eager PyTorch.

On the CPU the float64 interpreter runs each chain. All else, planning for an H100 included, is as on a GPU.
"""

import copy
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import fusechain


def compiled(model: Any, device: str = "cpu", *, strict: bool = True, freeze: bool = False, **settings: Any) -> Any:
    options = {"strict": strict, "freeze": freeze, "reference": device == "cpu"}
    return torch.compile(model, backend="fusechain", options=options, **{"fullgraph": True} | settings)


def check(model: Any, *inputs: Any, strict: bool = True, tolerance: float = 1e-4, **settings: Any) -> None:
    """Compares the results, the inputs and the model's state after a call: values, dtypes, strides and aliasing."""
    twin, twin_inputs = copy.deepcopy((model, inputs))
    torch.manual_seed(1)
    actual = _observed(compiled(model, inputs[0].device.type, strict=strict, **settings), model, inputs)
    torch.manual_seed(1)
    expected = _observed(twin, twin, twin_inputs)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance, equal_nan=True)
    assert layouts(actual) == layouts(expected)


def left(model: Any, *inputs: Any) -> dict[str, str]:
    """The reason for each operator that stays in PyTorch."""
    return {each.operator: each.reason for each in fusechain.explain(model, *inputs).left}


def fused(model: Any, *inputs: Any) -> list[list[str]]:
    """The operators of each chain."""
    return [each.operators for each in fusechain.explain(model, *inputs).fused]


def _observed(run: Any, model: Any, inputs: Any) -> list[Any]:
    state = list(model.state_dict().values()) if isinstance(model, torch.nn.Module) else []
    return [*tree_leaves(run(*inputs)), *inputs, *state]


def layouts(values: list[Any]) -> list[Any]:
    """The strides that matter of each tensor, and the first tensor with which it shares memory."""
    tensors = [value for value in values if isinstance(value, torch.Tensor) and value.numel() > 0]
    addresses = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [
        ([stride for stride, extent in zip(x.stride(), x.shape, strict=True) if extent > 1], addresses.index(address))
        for x, address in zip(tensors, addresses, strict=True)
    ]


def spy_on(monkeypatch: Any, owner: Any, name: str) -> list[tuple[Any, ...]]:
    """The positional arguments of each call of an attribute."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or original(*args, **kwargs))
    return calls
