"""Takes apart the tensors that wrap others, such as DTensor, with AOTAutograd.

What comes out is a forward and a backward graph of plain tensors and collectives, and each is compiled like any other.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from fusechain._torch.rules import rule_for
from fusechain._torch.steps import example_of
from fusechain._torch.tensors import leaves


def has_wrappers(module: Any) -> bool:
    examples = leaves([example_of(node) for node in module.graph.nodes])
    return any(is_traceable_wrapper_subclass(x) and not x.is_nested for x in examples)


def compile_unwrapped(
    module: Any, example_inputs: Sequence[Any], compile_graph: Callable[[Any], Callable[..., Any]]
) -> Callable[..., Any]:
    # These take a second to import.
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    def compile_pass(graph: Any, _: Sequence[Any]) -> Any:
        for node in graph.graph.nodes:
            node.meta["example_value"] = node.meta.get("val")
        compiled = compile_graph(graph)
        return make_boxed_func(lambda *arguments: compiled(*arguments))

    backend = aot_autograd(
        fw_compiler=compile_pass, decompositions=_decompositions(), partition_fn=min_cut_rematerialization_partition
    )
    compiled: Callable[..., Any] = backend(module, example_inputs)
    return compiled


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own, for the operators that autograd brings in and that have no rule."""
    from torch._decomp import core_aten_decompositions, get_decompositions

    aten = torch.ops.aten
    norms = [aten.native_layer_norm, aten.native_group_norm, aten._native_batch_norm_legit_functional]
    norms += [aten.native_layer_norm_backward, aten.native_group_norm_backward, aten.native_batch_norm_backward]
    table = {**core_aten_decompositions(), **get_decompositions(norms)}
    table = {op: parts for op, parts in table.items() if not rule_for(op._schema) and "attention" not in op.name()}
    return table | {torch.ops.prims.convert_element_type.default: lambda x, dtype: x.to(dtype)}
