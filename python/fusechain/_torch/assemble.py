"""Builds the graph that runs a partition: the kept nodes as Dynamo wrote them, and one call for each chain."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from fusechain._torch.chain import Chain
from fusechain._torch.launch import Launch
from fusechain._torch.partition import Kept, Part
from fusechain._torch.steps import Kind, Scalar, Step, Tensor, tensors_in


@dataclass(frozen=True)
class Assembly:
    module: Any
    copies: dict[Any, Any]
    """Its node for each of Dynamo's that is kept."""
    kept: dict[Any, Step]
    """The step behind each of those."""
    holds: dict[Any, Tensor]
    """The tensor that a node stands for."""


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
        self._kept: dict[Any, Step] = {}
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
        self._kept[self._copies[step.node]] = step
        if isinstance(step.result, Tensor | Scalar):
            self._hold(step.result, self._copies[step.node])

    def launch(self, chain: Chain, launch: Launch) -> None:
        arguments = [self._holders[each.source] for each in chain.inputs]
        results = self._graph.call_function(launch, tuple(arguments))
        for i, tensor in enumerate(chain.outputs):
            result = self._graph.call_function(operator.getitem, (results, i))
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
        return Assembly(torch.fx.GraphModule(root, self._graph), self._copies, self._kept, self._holds)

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
        if isinstance(value, Tensor):
            return self._holder(value)
        return self._copies[node] if node in self._copies else tree_map_only(Tensor, self._holder, value)

    def _holder(self, tensor: Tensor) -> Any:
        if tensor in self._holders:
            return self._holders[tensor]
        # A step runs ahead of the chain that makes its argument only if it needs no data, as in `w.expand_as(h)`.
        options = {"dtype": tensor.dtype, "device": tensor.device}
        self._optional.append(self._graph.call_function(torch.empty_strided, (tensor.shape, tensor.strides), options))
        return self._optional[-1]
