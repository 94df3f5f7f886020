"""Runs an assembled graph for the first time, and holds each result that PyTorch computes against the trace.

Everything after such a result was traced on its predicted strides: whether `reshape` copies, where a write lands, how a
chain lays out its outputs. At the first that differs, the rest of Dynamo's graph runs as written instead, and what that
shows corrects the next trace.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map

from fusechain._torch.assemble import Assembly
from fusechain._torch.chain import Chain
from fusechain._torch.partition import Part
from fusechain._torch.steps import Kind, Layout, Scalar, Step, Tensor


def try_out(
    module: Any, steps: list[Step], parts: list[Part], assembly: Assembly, arguments: Sequence[Any]
) -> tuple[Any, dict[Any, Layout]]:
    """The result of the call and, if the trace was wrong, the true layouts from the first wrong node on."""
    checker = _Checker(assembly)
    try:
        return checker.run(*arguments), {}
    except _Misprediction as misprediction:
        wrong = misprediction.step
    observer = _Observer(module)
    values = _values_for_the_rest(steps, _steps_until(wrong, parts), assembly, checker.env)
    layouts = {wrong.node: Layout.of(checker.env[assembly.copies[wrong.node]])}
    checker.env.clear()
    return observer.run(*arguments, initial_env=values), layouts | observer.layouts


class _Misprediction(Exception):
    def __init__(self, step: Step) -> None:
        self.step = step


class _Checker(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly.module)
        self.extra_traceback = False
        self._steps = assembly.kept

    def run_node(self, node: Any) -> Any:
        value = super().run_node(node)
        step = self._steps.get(node)
        if step is not None and step.predicts_a_layout and not Layout.of(value).describes(step.result):
            self.env[node] = value
            raise _Misprediction(step)
        return value


class _Observer(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.layouts: dict[Any, Layout] = {}

    def run_node(self, node: Any) -> Any:
        value = super().run_node(node)
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
            self.layouts[node] = Layout.of(value)
        return value


def _steps_until(last: Step, parts: list[Part]) -> list[Step]:
    """Those that have run once `last` has. It may have run ahead of a chain."""
    steps: list[Step] = []
    for part in parts:
        steps += part.steps if isinstance(part, Chain) else [part.step]
        if steps[-1] is last:
            break
    return steps


def _values_for_the_rest(
    steps: list[Step], done: list[Step], assembly: Assembly, computed: dict[Any, Any]
) -> dict[Any, Any]:
    """A value for each node of Dynamo's graph that must not run again, from what the assembled graph has computed."""
    done = [*done, *(step for step in steps[: done[-1].index] if step.kind is Kind.CONSTANT)]
    nodes = {step.node for step in done}
    held = {assembly.holds[node].identity: value for node, value in computed.items() if node in assembly.holds}

    def real(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return 0.0 if isinstance(leaf, Scalar) else leaf
        if leaf.identity in held:
            return held[leaf.identity]
        # Nothing holds a literal that chains spell out, nor a tensor of which only the shape is still needed.
        tensor = torch.empty_strided(leaf.shape, leaf.strides, dtype=leaf.dtype, device=leaf.device)
        return tensor.copy_(leaf.literal) if leaf.is_constant else tensor

    def value(step: Step) -> Any:
        if nodes.issuperset(step.node.users):
            return None
        copy = assembly.copies.get(step.node)
        return (
            computed[copy] if copy in computed and not isinstance(step.result, Tensor) else tree_map(real, step.result)
        )

    return {step.node: value(step) for step in done if step.node.op != "placeholder"}
