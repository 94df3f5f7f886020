"""What a rule sees of an ATen call."""

from collections.abc import Callable, Collection
from typing import Any

from fusechain._torch.expression import Expr
from fusechain._torch.steps import DTYPES, Op, Scalar, Tensor, tensors_in

# The traced result already shows what these arguments do.
_SETTLED = {"dtype", "layout", "device", "pin_memory", "non_blocking", "memory_format", "implicit", "generator"}
_SETTLED |= {"cudnn_enable", "cudnn_enabled"}


class Refusal(Exception):
    """A step cannot join a chain. The message says why."""


class Call:
    """Each argument is an attribute, named as in the operator's schema. Tensors arrive as values of the chain."""

    def __init__(self, op: Op, read: Callable[[Tensor | Scalar], Any], tf32: Collection[str]) -> None:
        self.op = op
        self.read = read
        self._tf32 = tf32
        self._seen = set(_SETTLED)
        self._first = next(iter(op.arguments))

    def __getattr__(self, name: str) -> Any:
        value = self.traced(name)
        return self.read(value) if isinstance(value, Tensor | Scalar) else value

    def traced(self, name: str) -> Any:
        """An argument as the trace describes it, or None if this overload has no such argument."""
        self._seen.add(name)
        return self.op.arguments.get(name)

    def operand(self, name: str) -> Any:
        """An argument that may be a number, as which a flag counts."""
        value = getattr(self, name)
        if isinstance(value, complex):
            raise Refusal("there are no kernels for complex numbers")
        return int(value) if isinstance(value, bool) else value

    @property
    def x(self) -> Expr:
        """The first argument."""
        value = self.operand(self._first)
        return value if isinstance(value, Expr) else Expr("mul", value, 1)

    @property
    def source(self) -> Tensor:
        """The description of the first argument."""
        return tensors_in(self.op.arguments[self._first])[0]

    @property
    def result(self) -> Tensor:
        """The description of the first result."""
        return tensors_in(self.op.result)[0]

    @property
    def dtype(self) -> str:
        return DTYPES[self.result.dtype]

    def converted(self, name: str | None = None) -> Expr:
        """An argument, by default the first, in the dtype of the result."""
        name = name or self._first
        value: Expr = self.operand(name)
        is_same = getattr(self.traced(name), "dtype", None) == self.result.dtype and isinstance(value, Expr)
        return value if is_same else Expr("cast", value, self.dtype)

    def mode(self, kind: str) -> str | None:
        """How PyTorch's switch for `kind`, which is `matmul` or `conv`, wants a product computed."""
        return "tf32" if kind in self._tf32 and self.dtype == "f32" else None

    def refuse_ignored_options(self) -> None:
        """Guards against a rule that does not know an option, which a later PyTorch may have added."""
        for parameter in self.op.schema.arguments:
            value = self.op.arguments[parameter.name]
            is_optional = parameter.has_default_value() or parameter.type.kind() == "OptionalType"
            if is_optional and parameter.name not in self._seen and value != parameter.default_value:
                raise Refusal(f"there is no rule for {self.op.name} with {parameter.name}={value!r:.40}")
