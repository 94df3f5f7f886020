"""Runs a model in PyTorch, and notes what the backend would do with each graph that Dynamo captures."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.utils import counters, graph_break_reasons
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_leaves

from fusechain._torch import plans
from fusechain._torch.backend import compile_captured
from fusechain._torch.chain import Chain, Target
from fusechain._torch.options import Options, tf32_products
from fusechain._torch.overlaps import Overlaps
from fusechain._torch.partition import partition
from fusechain._torch.report import Explanation, Fused, GraphBreak, Left
from fusechain._torch.steps import Step, operator_name, placeholders
from fusechain._torch.tensors import tensors_in
from fusechain._torch.trace import trace

_OPTIONS = Options(reference=True)  # which compiles nothing


def explain(model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Explanation:
    explanation = Explanation()
    undo = contextlib.ExitStack()

    def backend(module: Any, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        return compile_captured(module, example_inputs, noting)

    def noting(module: Any) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            steps = trace(module, arguments, "cuda", Overlaps(arguments).among(arguments), {})
            _note(steps, explanation)
            inputs = [step.result for step in placeholders(steps)]
            for argument, described in zip(arguments, inputs, strict=True):
                if any(tensor.storage.is_written for tensor in tensors_in(described)):
                    undo.enter_context(_preserved(argument))
            return module(*arguments)

        return run

    with undo, torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()):
        modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
        for module in modules:
            if not isinstance(module, LazyModuleMixin):  # whose parameters cannot be taken back
                undo.enter_context(_with_its_entries(vars(module)))
                undo.enter_context(_with_its_entries(module._buffers))
        for value in tree_leaves([args, kwargs, [module._buffers for module in modules]]):
            undo.enter_context(_preserved(value))
        # Dynamo would not capture again what it has given up on, and this run must not count against its limits.
        torch.compiler.reset()
        undo.callback(torch.compiler.reset)
        undo.callback(plans.forget)
        abandoned_before = counters["unimplemented"].copy()
        torch.compile(model, backend=backend, dynamic=False)(*args, **kwargs)
        explanation.graph_breaks.extend(_graph_breaks(list(counters["unimplemented"] - abandoned_before)))
    return explanation


def _note(steps: list[Step], explanation: Explanation) -> None:
    present = {tensor.device.type for step in steps for tensor in tensors_in(step.result)}
    target = Target(next((each for each in ("cuda", "meta") if each in present), "cpu"), tf32_products())
    for part in partition(steps, target, functools.partial(plans.problems_with, options=_OPTIONS)):
        if isinstance(part, Chain):
            operators = [operator_name(step.node) for step in part.steps if step.computes]
            plan = plans.plan_of(part, _OPTIONS)
            explanation.fused.append(Fused(operators, part.spelling.text, plan.program, plan.backward))
        elif part.reason is not None:
            explanation.left.append(Left.of(part.step, part.reason))


def _graph_breaks(abandoned: list[str]) -> list[GraphBreak]:
    """Dynamo lists the breaks after which it resumes. Where it gives up a whole function, it only counts them."""
    breaks = []
    for each in graph_break_reasons:
        place = f"{each.user_stack[-1].filename}:{each.user_stack[-1].lineno}" if each.user_stack else ""
        breaks.append(GraphBreak(place, _headline(each.reason)))
    placed = {each.reason for each in breaks}
    breaks += [GraphBreak("", _headline(message)) for message in abandoned if _headline(message) not in placed]
    return list(dict.fromkeys(breaks))


def _headline(message: str) -> str:
    return message.strip().partition("\n")[0]


@contextlib.contextmanager
def _with_its_entries(table: dict[str, Any]) -> Iterator[None]:
    """A module may assign another tensor to a buffer, and note that one's length in an attribute."""
    before = dict(table)
    try:
        yield
    finally:
        table.clear()
        table.update(before)


@contextlib.contextmanager
def _preserved(value: Any) -> Iterator[None]:
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested
    before = value.detach().clone() if is_dense and not value.is_meta and not is_lazy(value) else None
    try:
        yield
    finally:
        if before is not None and value.shape != before.shape:
            value.data = before
        elif before is not None and not torch.isclose(value, before, rtol=0, atol=0, equal_nan=True).all():
            value.data.copy_(before)
