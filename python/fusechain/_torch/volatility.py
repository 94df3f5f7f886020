"""Finds the memory that may change between the end of a graph and its backward pass, where eager would not mind."""

from collections.abc import Collection

import torch

from fusechain._torch.steps import Kind, Step, example_of, operator_name, placeholders, written_arguments
from fusechain._torch.tensors import Storage, leaves, tensors_in

# Eager's gradients of these do not read their operands.
_SAVE_NOTHING = {"add", "sub", "rsub", "cat", "copy", "clone", "_to_copy"}


def changed_by_the_next_call(steps: list[Step]) -> set[Storage]:
    """The state that the graph writes, as a spectral norm does. An activation is another tensor at each call."""
    arguments = placeholders(steps)
    written = [arguments[i] for i in written_arguments(steps)]
    return {step.result.storage.memory for step in written if step.is_static or not step.needs_gradient}


def changed_by(step: Step) -> set[Storage]:
    """One that cannot be traced, such as an autograd function, is suspected of any write that Dynamo has seen."""
    if step.kind is not Kind.OPAQUE or not step.computes:
        return {x.storage.memory for x in step.writes}
    written = [value for node, value in step.inputs.items() if any(map(_was_written, leaves(example_of(node))))]
    return {x.storage.memory for x in tensors_in(written)}


def _was_written(example: object) -> bool:
    return isinstance(example, torch.Tensor) and not example.is_inference() and example._version > 0


def buffers_of(steps: list[Step]) -> set[Storage]:
    """The tensors that modules hold, other than parameters."""
    held = [step for step in placeholders(steps) if step.is_static]
    return {
        x.storage.memory
        for step in held
        if not isinstance(example_of(step.node), torch.nn.Parameter)
        for x in tensors_in(step.result)
    }


def free_to_change(steps: list[Step], buffers: Collection[Storage]) -> set[Storage]:
    """What the steps of one chain clone, and the buffers among their operands that eager does not save."""
    cloning = [step for step in steps if operator_name(step.node) == "clone"]
    cloned = {x.storage.memory for step in cloning for x in step.operands if x.storage.is_shared}
    saving = [op for step in steps if step.tracked for op in step.ops if op.name not in _SAVE_NOTHING]
    saved = {x.storage.memory for op in saving if not op.is_view for x in tensors_in(op.arguments)}
    read = {x.storage.memory for step in steps for x in step.operands}
    return cloned | {memory for memory in read - saved if memory in buffers}
