"""Gives back their eager meaning to the higher-order operators that Dynamo writes for AOTAutograd.

Those that recompute their body in the backward pass count on a later compiler to keep its random numbers. Run as they
are, they draw new ones, and the gradients belong to another dropout mask.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint
from torch._dynamo.utils import get_static_address_type

from fusechain._torch.unwinding import unwinding

_STAND_IN = "fusechain"  # where the metadata of a checkpoint's body has what runs in its place


def checkpoint(body: Any, *operands: Any, use_reentrant: bool | None = None, **options: Any) -> Any:
    """Never reentrant, since Dynamo has captured what follows as if it were not. The gradients are the same."""
    # Dynamo passes the modules' buffers too. A checkpoint would save them, and then object to a norm's counter rising.
    saved = [i for i, x in enumerate(operands) if not get_static_address_type(x) or x.requires_grad]
    closed_over = {i: x for i, x in enumerate(operands) if i not in saved}

    def run(*given: Any) -> Any:
        values = closed_over | dict(zip(saved, given, strict=True))
        return body.meta[_STAND_IN](*[values[i] for i in range(len(values))])

    if "_checkpoint_context_fn" in body.meta:
        options["context_fn"] = body.meta["_checkpoint_context_fn"]
    if use_reentrant is not False:
        options["early_stop"] = False  # so that running statistics move as often as in eager
    return torch.utils.checkpoint.checkpoint(run, *[operands[i] for i in saved], use_reentrant=False, **options)


def nested_compile_region(body: Any, identifier: str, *operands: Any) -> Any:
    return body(*operands)


_EAGER_FORMS: dict[str, Callable[..., Any]] = {
    "tag_activation_checkpoint": checkpoint,
    "wrap_activation_checkpoint": checkpoint,
    "invoke_subgraph": nested_compile_region,
}


def is_higher_order(target: Any) -> bool:
    return isinstance(target, torch._ops.HigherOrderOperator) or any(target is x for x in _EAGER_FORMS.values())


def runs_a_compiled_body(node: Any) -> bool:
    return node.target is checkpoint and not _is_selective(node)


def restore_eager_forms(root: Any, compile_body: Callable[[Any], Callable[..., Any]]) -> None:
    """Rewrites a graph module and the bodies nested in it, and has those of its checkpoints compiled."""
    for module in root.modules():
        if isinstance(module, torch.fx.GraphModule):
            nodes = [x for x in module.graph.nodes if is_higher_order(x.target) and x.target.__name__ in _EAGER_FORMS]
            for node in nodes:
                # Through the graph, whose index of targets an assignment would leave behind.
                with module.graph.inserting_before(node):
                    eager = module.graph.call_function(_EAGER_FORMS[node.target.__name__], node.args, node.kwargs)
                node.replace_all_uses_with(eager, propagate_meta=True)
                module.graph.erase_node(node)
            if nodes:
                module.recompile()
            for body in map(_body_of, module.graph.find_nodes(op="call_function", target=checkpoint)):
                body.meta[_STAND_IN] = unwinding(body, body)
    _compile_checkpoints(root, compile_body)


def _compile_checkpoints(module: Any, compile_body: Callable[[Any], Callable[..., Any]]) -> None:
    for node in module.graph.find_nodes(op="call_function", target=checkpoint):
        if not _is_selective(node):
            body = _body_of(node)
            _compile_checkpoints(body, compile_body)
            body.meta[_STAND_IN] = torch.compiler.disable(compile_body(body))  # the backward pass calls it too


def _is_selective(node: Any) -> bool:
    """Its policy decides about operators, which a chain would hide from it."""
    return "_checkpoint_context_fn" in _body_of(node).meta or "context_fn" in node.kwargs


def _body_of(node: Any) -> Any:
    return node.graph.owning_module.get_submodule(node.args[0].target)
