"""Builds the graph that runs a partition: the kept nodes as Dynamo wrote them, and one call for each chain.

The graph holds each result that PyTorch lays out against the trace, and raises Misprediction at the first that differs.
"""

import itertools
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from fusechain._allocator import allocator
from fusechain._torch.chain import Chain
from fusechain._torch.expression import Input, Seed
from fusechain._torch.extents import Extents
from fusechain._torch.launch import Launch
from fusechain._torch.partition import Kept, Part
from fusechain._torch.steps import Kind, Op, Step
from fusechain._torch.symbolic import SYMBOLIC, Size, simplified
from fusechain._torch.tensors import Layout, Scalar, Storage, Tensor, map_leaves, tensors_in


@dataclass(frozen=True)
class Assembly:
    module: Any
    copies: dict[Any, Any]
    """Its node for each of Dynamo's that is kept."""
    holds: dict[Any, Tensor]
    """The tensor that a node stands for."""


class Misprediction(Exception):
    def __init__(self, step: Step, variables: dict[str, Any]) -> None:
        self.step = step
        self.variables = variables
        """What the graph has computed and still needs, by the names of its nodes."""


def assemble(module: Any, parts: list[Part], extents: Extents, launcher: Callable[[Chain], Launch]) -> Assembly:
    assembler = _Assembler(module.graph, extents)
    for are_increments, run in itertools.groupby(parts, _is_an_increment):
        group = list(run)
        counters = [part.step.result for part in group if are_increments and isinstance(part, Kept)]
        if 1 < len(counters) == len({counter.storage.memory for counter in counters}):
            assembler.increment(counters)
            continue
        for part in group:
            if isinstance(part, Chain):
                assembler.launch(part, launcher(part))
            else:
                assembler.keep(part.step)
    return assembler.finish(module)


def _is_an_increment(part: Part) -> bool:
    """Those of all the norms in a chain run ahead of it, one after another, and can share a launch."""
    if not isinstance(part, Kept) or not part.step.is_bookkeeping:
        return False
    node = part.step.node
    return node.target == "add_" and repr(node.args[1:]) == "(1,)" and not node.kwargs and not node.users


class _Assembler:
    def __init__(self, original: Any, extents: Extents) -> None:
        self._graph = torch.fx.Graph()
        self._copies = {node: self._graph.node_copy(node) for node in original.find_nodes(op="placeholder")}
        self._arguments = list(self._copies.values())
        self._extents = extents
        self._numbers: dict[Any, Any] = {}
        """The node that computes each symbolic number."""
        self._carriers: dict[Any, Any] = {}
        self._given: dict[Storage, Any] = {}
        """The placeholder behind each argument and its views."""
        self._holders: dict[Tensor | Scalar, Any] = {}
        self._holds: dict[Any, Tensor] = {}
        self._optional: list[Any] = []
        """Nodes without effects, which are dropped if only chains needed them."""

    def keep(self, step: Step) -> None:
        if step.node.op != "placeholder":
            self._require_data(step)
            arguments = {node: self._argument(node, value) for node, value in step.inputs.items()}
            self._copies[step.node] = self._graph.node_copy(step.node, arguments.__getitem__)
            if step.kind is Kind.TRACED and not step.computes and not any(op.changes_shape for op in step.ops):
                self._optional.append(self._copies[step.node])
        elif isinstance(step.result, Tensor):
            self._given[step.result.storage] = self._copies[step.node]
        if step.predicts_a_layout:
            expected = self._value((step.result.shape, step.result.strides))
            self._graph.call_function(_checker(step), (self._copies[step.node], *expected))
        if isinstance(step.result, Tensor | Scalar):
            self._hold(step.result, self._copies[step.node])

    def launch(self, chain: Chain, launch: Launch) -> None:
        arguments = tuple(map(self._input, chain.spelling.inputs))
        arguments += tuple(self._carrier(size, chain.device) for size in chain.spelling.carried)
        results = tuple(self._new(x.shape, x.dense_strides, x.dtype, x.device) for x in chain.outputs)
        self._graph.call_function(launch, arguments, {"out": results, **self._weights(chain)})
        for tensor, result in zip(chain.outputs, results, strict=True):
            if tensor in chain.overwritten:
                self._graph.call_method("copy_", (self._holders[tensor], result))
            else:
                self._hold(tensor, result)
        values = dict(zip(chain.outputs, chain.values, strict=True))
        for view, path in chain.views.items():
            base = tensors_in(path[0].arguments)[0]
            if values[base].needs_gradient:
                self._repeat_views(path)  # the gradient of `as_strided` is a copy, and it knows of no `detach`
            else:
                self._view_without_history(view, base, path)

    def increment(self, counters: list[Tensor]) -> None:
        self._graph.call_function(torch._foreach_add_, ([self._holders[counter] for counter in counters], 1))

    def finish(self, root: Any) -> Assembly:
        for node in reversed(self._optional):
            if not node.users:
                self._graph.erase_node(node)
        for i, node in enumerate(self._graph.nodes):
            node.name = f"{node.name}_n{i}"  # the code would rename a variable that has the name of a function
        return Assembly(torch.fx.GraphModule(root, self._graph), self._copies, self._holds)

    def _view_without_history(self, view: Tensor, base: Tensor, path: list[Op]) -> None:
        """A later write may give it one. Autograd must then take it for a view only if it does so in eager."""
        is_reshaped = any(op.changes_shape for op in path)  # which would change the base too, if it were repeated
        if view.storage.is_written and not is_reshaped and any(op.hides_its_base for op in path):
            self._repeat_views(path)
            return
        placement = self._value((view.shape, view.strides, view.offset))
        node = self._graph.call_method("as_strided", (self._holders[base], *placement))
        is_no_view = is_reshaped and all(op.changes_shape or op.hides_its_base for op in path)
        self._hold(view, self._graph.call_method("detach", (node,)) if is_no_view else node)

    def _repeat_views(self, path: list[Op]) -> None:
        for op in path:
            if tensors_in(op.result)[0] in self._holders:
                continue
            node = self._graph.call_function(op.overload, kwargs=self._value(op.arguments))
            if isinstance(op.result, Tensor):
                self._hold(op.result, node)
            else:
                for i, piece in enumerate(op.result):
                    self._hold(piece, self._graph.call_function(operator.getitem, (node, i)))

    def _weights(self, chain: Chain) -> dict[str, Any]:
        """The arguments behind a chain's constants: the largest, and then those that it takes through an alias."""
        constants = [x.source for x in chain.spelling.inputs if x.is_frozen and isinstance(x.source, Tensor)]
        if not constants:
            return {}
        aliased = [x for x in constants if self._holders[x] is not self._given[x.storage]]
        return {"weights": tuple(self._given[x.storage] for x in (max(constants, key=lambda x: x.elements), *aliased))}

    def _input(self, given: Input) -> Any:
        if isinstance(given, Seed) and isinstance(given.source, Tensor):
            return self._graph.call_function(torch.randint, (-(2**63), 2**63 - 1, ()), {"device": given.source.device})
        if isinstance(given.source, Scalar) and given.source.formula is not None:
            return self._number(given.source.formula)
        holder = self._holders[given.source]
        is_boxed = given.is_number and isinstance(given.source, Tensor)
        return self._graph.call_method("__float__", (holder,)) if is_boxed else holder

    def _carrier(self, size: Size, device: Any) -> Any:
        key = size.node.expr, device
        if key not in self._carriers:
            self._carriers[key] = self._new((size,), (0,), torch.bool, device)
        return self._carriers[key]

    def _new(self, shape: tuple[Size, ...], strides: tuple[Size, ...], dtype: Any, device: Any) -> Any:
        return self._graph.call_function(allocator(dtype, device), self._value((shape, strides)))

    def _value(self, described: Any) -> Any:
        """With a node for each tensor and symbolic number."""
        return map_leaves(
            lambda leaf: self._holder(leaf) if isinstance(leaf, Tensor) else self._number(leaf), described
        )

    def _number(self, number: Any) -> Any:
        if not isinstance(number := simplified(number), SYMBOLIC):
            return number
        expression = number.node.expr
        if expression not in self._numbers:
            formula, positions = self._extents.formula(number)
            symbols = tuple(self._arguments[i] for i in positions)
            is_an_argument = expression in self._extents.positions
            self._numbers[expression] = symbols[0] if is_an_argument else self._graph.call_function(formula, symbols)
        return self._numbers[expression]

    def _hold(self, value: Tensor | Scalar, node: Any) -> None:
        self._holders[value] = node
        if isinstance(value, Tensor):
            self._holds[node] = value

    def _require_data(self, step: Step) -> None:
        """An uninitialised stand-in must never become a result."""
        touched = {tensor.storage for tensor in (*step.reads, *tensors_in(step.result))}
        given = [value for value in step.inputs.values() if isinstance(value, Tensor)]
        if any(tensor.storage in touched and tensor not in self._holders for tensor in given):
            raise RuntimeError(f"a bug in fusechain: nothing computes an argument of {step.node.name}")

    def _argument(self, node: Any, value: Any) -> Any:
        if node in self._copies and not isinstance(value, Tensor):
            return self._copies[node]
        return self._value(value)

    def _holder(self, tensor: Tensor) -> Any:
        if tensor in self._holders:
            return self._holders[tensor]
        # A step runs ahead of the chain that makes its argument only if it needs no data, as in `w.expand_as(h)`.
        self._optional.append(self._new(tensor.shape, tensor.strides, tensor.dtype, tensor.device))
        return self._optional[-1]


def _checker(step: Step) -> Callable[..., None]:
    dtype = step.result.dtype

    def check(result: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
        if result.stride() == strides and result.shape == shape and result.dtype is dtype:
            return
        if not Layout.of(result).agrees_with(Layout(dtype, shape, strides)):
            raise Misprediction(step, dict(sys._getframe(1).f_locals))

    return check
