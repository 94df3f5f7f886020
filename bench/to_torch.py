"""Turns chain text into the PyTorch function that a person would have written.

The tests use it as an oracle, so it shares nothing with fusechain's own parser or operators. It assumes valid text,
and does not read backticks.
"""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "bool": torch.bool}

TorchChain = Callable[..., dict[str, Any]]
"""Takes the inputs by position, and returns the outputs by name."""

_TOKEN = re.compile(r"""->|[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|-?\w+|"[^"]*"|'[^']*'|\S|\n""")
_WORDS = {"true": "True", "false": "False", "none": "None", "inf": "math.inf", "-inf": "-math.inf", "nan": "math.nan"}


def to_torch(text: str, inputs: Sequence[str], *, exact: bool = False) -> TorchChain:
    """With `exact`, the function is meant for float64 inputs, and widens again whatever a `cast` has rounded."""
    translator = _Translator(text, exact)
    source = f"def chain({', '.join(map(_variable, inputs))}):\n"
    source += "".join(f"    {line}\n" for line in translator.statements())
    namespace: dict[str, Any] = {"math": math, "torch": torch, **translator.operators}
    exec(source, namespace)
    chain: TorchChain = namespace["chain"]
    return chain


def _variable(name: str) -> str:
    return f"v_{name}"


class _Translator:
    def __init__(self, text: str, exact: bool) -> None:
        text = re.sub(r"\s*(->|→)\s*", " -> ", re.sub("#.*", "", text))
        self._tokens = [*_TOKEN.findall(text), ""][::-1]
        self._exact = exact
        self.operators: dict[str, Callable[..., Any]] = {}

    def statements(self) -> list[str]:
        lines, outputs = [], []
        while self._tokens[-1]:
            if self._accept("return"):
                outputs = self._names()
            elif self._accept("input") or self._accept("scalar"):
                self._names()
            elif not (self._accept(";") or self._accept("\n")):
                outputs = [self._label() or "out"]
                lines.append(f"{_variable(outputs[0])} = {self._pipe()}")
        return [*lines, "return {" + ", ".join(f"{name!r}: {_variable(name)}" for name in outputs) + "}"]

    def _accept(self, token: str) -> bool:
        return self._tokens[-1] == token and bool(self._tokens.pop())

    def _names(self) -> list[str]:
        names = [self._tokens.pop()]
        while self._accept(","):
            names.append(self._tokens.pop())
        return names

    def _label(self) -> str | None:
        """Consumes `name =`."""
        if self._tokens[-2] != "=":
            return None
        name: str = self._tokens.pop()
        self._tokens.pop()
        return name

    def _pipe(self) -> str:
        value = self._atom()
        while self._accept("->"):
            name = _canonical(self._tokens.pop())
            self.operators[f"op_{name}"] = _operator(name, self._exact)
            arguments = self._items(")") if self._accept("(") else []
            value = f"op_{name}({', '.join([value, *arguments])})"
        return value

    def _atom(self) -> str:
        token: str = self._tokens.pop()
        if token in ("[", "("):
            return f"[{', '.join(self._items(']' if token == '[' else ')'))}]"
        return _WORDS.get(token.lower()) or (_variable(token) if token.isidentifier() else token)

    def _items(self, closing: str) -> list[str]:
        items = []
        while not self._accept(closing):
            if self._accept(",") or self._accept("\n"):
                continue
            label, value = self._label(), self._pipe()
            if label == "dtype":
                value = "torch.float64" if self._exact else str(DTYPES[value.strip("\"'")])
            if label != "mode":  # of a product, which PyTorch sets globally
                items.append(f"{label}={value}" if label else value)
        return items


def _canonical(name: str) -> str:
    return name.lower().replace("_", "")


@functools.cache
def _pytorch_functions() -> dict[str, Callable[..., Any]]:
    """By canonical name. `torch.nn.functional` goes before `torch`, and that before the methods of tensors."""
    return {
        _canonical(name): getattr(owner, name)
        for owner in (torch.Tensor, torch, F)
        for name in dir(owner)
        if name.islower() and name == name.strip("_") and callable(getattr(owner, name, None))
    }


def _operator(name: str, exact: bool) -> Callable[..., Any]:
    if name == "cast":
        return _round_to if exact else _cast
    if name in ("atan2", "minimum", "maximum", "lt", "le", "gt", "ge", "eq", "ne"):
        return functools.partial(_with_numbers_as_tensors, _pytorch_functions()[name])
    return _RELAXED.get(name) or _pytorch_functions()[name]


# Where chain text asks less of its arguments than PyTorch does.


def _with_numbers_as_tensors(function: Callable[..., Any], a: Any, other: Any) -> Any:
    like = a if torch.is_tensor(a) else other
    dtype = like.dtype if like.is_floating_point() else None
    return function(*(v if torch.is_tensor(v) else like.new_full((), v, dtype=dtype) for v in (a, other)))


def _cast(x: Any, dtype: str) -> Any:
    return x.to(DTYPES[dtype])


def _round_to(x: Any, dtype: str) -> Any:
    return x.bool() if dtype == "bool" else _cast(x, dtype).double()


def _batch_norm(x: Any, running_mean: Any = None, running_var: Any = None, *rest: Any, **named: Any) -> Any:
    return F.batch_norm(x, running_mean, running_var, *rest, **named)


def _instance_norm(x: Any, *rest: Any, **named: Any) -> Any:
    if x.ndim > 2:
        return F.instance_norm(x, *rest, **named)
    return F.instance_norm(x.unsqueeze(0), *rest, **named).squeeze(0)


def _rms_norm(x: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    return F.rms_norm(x, normalized_shape, weight, 2.0**-23 if eps is None else eps)


def _logsumexp(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return torch.logsumexp(x, list(range(x.ndim)) if dim is None else dim, keepdim)


_RELAXED: dict[str, Callable[..., Any]] = {
    "batchnorm": _batch_norm,
    "instancenorm": _instance_norm,
    "logsumexp": _logsumexp,
    "rmsnorm": _rms_norm,
    "swish": F.silu,
}
