"""Which of a graph's integers vary, and for which of their values a trace holds."""

import collections
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic, ShapeEnv
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.printers import PythonPrinter

from fusechain._torch.steps import example_of
from fusechain._torch.symbolic import SYMBOLIC, Size, hint, simplified

Values = tuple[int, ...]
"""Those of a graph's symbols in one call."""

LEAST_VARYING = 2  # PyTorch broadcasts and lays out extents of 0 and 1 differently, so each gets a trace of its own
_MOST_PINS = 2  # one may be chance, as when a batch is as large as a layer is wide


class Symbols:
    """The integers that Dynamo has left open in a graph. It passes each as an argument."""

    def __init__(self, module: Any) -> None:
        examples = [example_of(node) for node in module.graph.find_nodes(op="placeholder")]
        integers: dict[int, Any] = {i: x for i, x in enumerate(examples) if isinstance(x, torch.SymInt | int)}
        self.positions = {x.node.expr: i for i, x in integers.items() if _is_a_symbol(x)}
        self._pins: collections.Counter[Any] = collections.Counter()
        tensors = {i: x for i, x in enumerate(examples) if _has_open_sizes(x)}
        self.open_tensors = list(tensors)
        self._other_integers = [i for i, x in integers.items() if type(x) is int or not self.settle(x)]
        self._other_tensors = [i for i, x in tensors.items() if not all(map(self.settle, (*x.shape, *x.stride())))]

    def settle(self, example: Any) -> bool:
        """Whether one of Dynamo's numbers follows from these symbols."""
        return not isinstance(example, SYMBOLIC) or example.node.expr.free_symbols <= self.positions.keys()

    def values(self, arguments: Sequence[Any]) -> Values:
        return tuple([arguments[i] for i in self.positions.values()])

    def remainder(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """What neither they nor Dynamo's guards settle about the arguments, but for addresses."""
        integers = [arguments[i] for i in self._other_integers]
        return *integers, *[(arguments[i].shape, arguments[i].stride()) for i in self._other_tensors]

    @property
    def varying(self) -> list[Any]:
        """Those that a new trace should try to vary, going by the earlier ones."""
        return [symbol for symbol in self.positions if self._pins[symbol] < _MOST_PINS]

    def note_pins(self, symbols: Collection[Any]) -> None:
        self._pins.update(symbols)

    def give_up(self, symbols: Collection[Any]) -> None:
        self._pins.update(dict.fromkeys(symbols, _MOST_PINS))


class Extents:
    """The symbols of one trace, which collect its guards. Dynamo's own take none once it has captured the graph."""

    def __init__(self, symbols: Symbols, arguments: Sequence[Any], varying: Collection[Any] = ()) -> None:
        self.shape_env = ShapeEnv()
        self._symbols = symbols
        self._values = {symbol: arguments[i] for symbol, i in symbols.positions.items()}
        self._ours = {
            symbol: self._new_symbol(str(symbol), value)
            for symbol, value in self._values.items()
            if symbol in varying and type(value) is int and value >= LEAST_VARYING
        }
        self.positions = {ours: symbols.positions[symbol] for symbol, ours in self._ours.items()}
        """Where each of its own symbols is among the arguments."""
        self._quotients: dict[Any, Any] = {}
        """The symbols from `new_quotient`, each with its formula in those of the arguments."""
        self._size = functools.cache(self._new_size)

    def _new_symbol(self, name: str, value: int) -> Any:
        return self.shape_env.create_symbol(value, ConstantSource(name), DimDynamic.DYNAMIC)

    @property
    def traced(self) -> Values:
        return tuple(self._values.values())

    @property
    def vary(self) -> bool:
        return bool(self._ours)

    def of(self, example: Size) -> Size | None:
        """One of Dynamo's integers in this trace, or None if it does not follow from the arguments."""
        if not isinstance(example, torch.SymInt):
            return example
        return self._size(example.node.expr) if self._symbols.settle(example) else None

    def _new_size(self, theirs: Any) -> Size:
        ours = theirs.xreplace(self._values | self._ours)
        value = int(theirs.xreplace(self._values))
        return value if isinstance(ours, int) or ours.is_number else self.shape_env.create_symintnode(ours, hint=value)

    def pin(self) -> None:
        """Holds every symbol to its value in this call."""
        for ours in self._ours.values():
            self.shape_env.evaluate_expr(ours)

    def pinned(self) -> list[Any]:
        """Those of Dynamo's symbols which were to vary, but which the guards leave one value."""
        return [symbol for symbol, ours in self._ours.items() if self.shape_env.replace(ours).is_number]

    def unsolved(self, among: Collection[Any]) -> list[Size]:
        """Those of its own symbols that the guards have not replaced by a number or a formula of others."""
        values = {ours: self._values[symbol] for symbol, ours in self._ours.items() if ours in among}
        sizes = {ours: self.shape_env.create_symintnode(ours, hint=value) for ours, value in values.items()}
        return [size for ours, size in sizes.items() if size.node.expr == ours]

    def shifted(self, sizes: Collection[Size], distance: int) -> Values:
        """The call in which these unsolved symbols are larger by `distance`, and those that follow them keep up."""
        call = {ours: self._values[symbol] for symbol, ours in self._ours.items()}
        call |= {size.node.expr: hint(size) + distance for size in sizes}
        solved = {symbol: int(self.shape_env.replace(ours).xreplace(call)) for symbol, ours in self._ours.items()}
        return tuple((self._values | solved).values())

    def new_quotient(self, size: Size, divisor: int) -> Size:
        """A new symbol for an unsolved one over `divisor`. No guard relates the two yet."""
        value = hint(size) // divisor
        quotient = self._new_symbol(f"{size}_over_{divisor}", value)
        self._quotients[quotient] = FloorDiv(size.node.expr, divisor)
        return self.shape_env.create_symintnode(quotient, hint=value)

    def guard(self) -> Callable[[Values], bool]:
        """Tells whether a call satisfies all that has been assumed so far."""
        traced = self.traced
        if not self.vary:
            return traced.__eq__
        conditions = [f"{x} == {n}" for x, n in zip(self._names, traced, strict=True) if isinstance(x, str)]
        for ours in *self.positions, *self._quotients:
            bounds, name = self.shape_env.var_to_range[ours], self._in_python(ours)
            conditions.append(f"{bounds.lower} <= {name}" + f" <= {bounds.upper}" * bounds.upper.is_Integer)
        conditions += [self._in_python(guard.expr) for guard in self.shape_env.guards]
        holds = _function(self._names, " and ".join(f"({condition})" for condition in dict.fromkeys(conditions)))
        return lambda values: values == traced or holds(*values)

    def predicate(self, condition: Any) -> Callable[[Values], bool]:
        """Tells whether a call satisfies one condition on its own symbols."""
        holds = _function(self._names, self._in_python(condition))
        return lambda values: holds(*values)

    @property
    def _names(self) -> list[Any]:
        """Its own symbol for each of a call's values, or a string for one that does not vary."""
        return [self._ours.get(symbol, f"fixed{i}") for i, symbol in enumerate(self._values)]

    def _in_python(self, expression: Any) -> str:
        return str(PythonPrinter().doprint(expression.xreplace(self._quotients)))

    def formula(self, number: Any) -> tuple[Callable[..., Any], list[int]]:
        """A function that computes a symbolic number, and the positions of the arguments that it takes."""
        function, names = _compiled(number.node.expr.xreplace(self._quotients))
        return function, [self.positions[name] for name in names]

    def evaluate(self, value: Any, arguments: Sequence[Any]) -> Any:
        """In any call that passes the guard."""
        if not isinstance(value := simplified(value), SYMBOLIC):
            return value
        formula, positions = self.formula(value)
        return formula(*[arguments[i] for i in positions])


def _is_a_symbol(example: Any) -> bool:
    return isinstance(example, torch.SymInt) and example.node.expr.is_Symbol


def _has_open_sizes(example: Any) -> bool:
    return getattr(example, "_has_symbolic_sizes_strides", False) and example.layout == torch.strided


@functools.lru_cache(1024)
def _compiled(expression: Any) -> tuple[Callable[..., Any], list[Any]]:
    """A function of its symbols, and their order."""
    names = sorted(expression.free_symbols, key=str)
    return _function(names, PythonPrinter().doprint(expression)), names


def _function(parameters: Sequence[Any], expression: str) -> Callable[..., Any]:
    scope = dict(SYMPY_INTERP)
    exec(f"def formula({', '.join(map(str, parameters))}): return {expression}", scope)
    function: Callable[..., Any] = scope["formula"]
    function.__module__ = __name__
    return function
