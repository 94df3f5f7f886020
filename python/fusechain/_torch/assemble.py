"""Builds the graph that runs a partition: the kept nodes as Dynamo wrote them, and one call for each chain.

The graph holds each result that PyTorch lays out against the trace, and raises Misprediction at the first that differs.
"""

import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from fusechain._torch.chain import Chain
from fusechain._torch.expression import Input
from fusechain._torch.launch import Launch, allocator
from fusechain._torch.partition import Kept, Part
from fusechain._torch.steps import Kind, Layout, Scalar, Step, Tensor, map_leaves, tensors_in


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


def assemble(module: Any, parts: list[Part], launcher: Callable[[Chain], Launch]) -> Assembly:
    assembler = _Assembler(module.graph)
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
    def __init__(self, original: Any) -> None:
        self._graph = torch.fx.Graph()
        self._copies = {node: self._graph.node_copy(node) for node in original.find_nodes(op="placeholder")}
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
        if step.predicts_a_layout:
            expected = step.result.shape, step.result.strides
            self._graph.call_function(_checker(step), (self._copies[step.node], *expected))
        if isinstance(step.result, Tensor | Scalar):
            self._hold(step.result, self._copies[step.node])

    def launch(self, chain: Chain, launch: Launch) -> None:
        arguments = tuple(map(self._input, chain.inputs))
        results = tuple(self._new(tensor, tensor.dense_strides) for tensor in chain.outputs)
        self._graph.call_function(launch, arguments, {"out": results})
        for tensor, result in zip(chain.outputs, results, strict=True):
            if tensor in chain.overwritten:
                self._graph.call_method("copy_", (self._holders[tensor], result))
            else:
                self._hold(tensor, result)
        for view, base in chain.views.items():
            placement = view.shape, view.strides, view.offset
            self._hold(view, self._graph.call_method("as_strided", (self._holders[base], *placement)))

    def increment(self, counters: list[Tensor]) -> None:
        self._graph.call_function(torch._foreach_add_, ([self._holders[counter] for counter in counters], 1))

    def finish(self, root: Any) -> Assembly:
        for node in reversed(self._optional):
            if not node.users:
                self._graph.erase_node(node)
        for i, node in enumerate(self._graph.nodes):
            node.name = f"{node.name}_n{i}"  # the code would rename a variable that has the name of a function
        return Assembly(torch.fx.GraphModule(root, self._graph), self._copies, self._holds)

    def _input(self, given: Input) -> Any:
        holder = self._holders[given.source]
        is_boxed = given.is_number and isinstance(given.source, Tensor)
        return self._graph.call_method("__float__", (holder,)) if is_boxed else holder

    def _new(self, like: Tensor, strides: tuple[int, ...]) -> Any:
        return self._graph.call_function(allocator(like.dtype, like.device), (like.shape, strides))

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
        return map_leaves(lambda leaf: self._holder(leaf) if isinstance(leaf, Tensor) else leaf, value)

    def _holder(self, tensor: Tensor) -> Any:
        if tensor in self._holders:
            return self._holders[tensor]
        # A step runs ahead of the chain that makes its argument only if it needs no data, as in `w.expand_as(h)`.
        self._optional.append(self._new(tensor, tensor.strides))
        return self._optional[-1]


def _checker(step: Step) -> Callable[..., None]:
    dtype = step.result.dtype

    def check(result: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
        if result.stride() == strides and result.shape == shape and result.dtype is dtype:
            return
        if not Layout.of(result).agrees_with(Layout(dtype, shape, strides)):
            raise Misprediction(step, dict(sys._getframe(1).f_locals))

    return check
