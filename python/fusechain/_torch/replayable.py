"""Whether the replay of a CUDA graph can stand for a call.

A replay repeats the work on the GPU and nothing else. It reads parameters and buffers where they are, and copies of the
other tensors. So the graph must leave no trace on the host, and no other argument may be changed or returned.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast

from fusechain._torch.rules import rule_for
from fusechain._torch.steps import Kind, Op, Step, operator_name, placeholders, written_arguments
from fusechain._torch.tensors import Scalar, Tensor, tensors_in

_MODE_SWITCHES = (_enter_autocast, _exit_autocast, torch._C._set_grad_enabled)


def obstacle_to_replay(steps: list[Step], arguments: Sequence[Any]) -> str | None:
    *body, output = steps
    devices = {x.device for step in body for x in tensors_in(step.result) if x.device.type != "cpu"}
    if [device.type for device in devices] != ["cuda"]:
        return "the graph does not run on exactly one GPU"
    for step in body:
        if reason := _obstacle_in_step(step):
            return f"{operator_name(step.node)}: {reason}"
    if not _restores_modes(body):
        return "the graph leaves autocast or the gradient mode changed"
    return _obstacle_in_results(body, output) or _obstacle_in_arguments(steps, arguments)


def is_read_in_place(placeholder: Step) -> bool:
    return placeholder.is_static and placeholder.result.device.type == "cuda"


def _obstacle_in_step(step: Step) -> str | None:
    if step.tracked and step.needs_gradient:
        return "it needs a gradient"
    if step.kind is Kind.OPAQUE:
        return None if step.node.target in _MODE_SWITCHES else step.obstacle
    if step.obstacle is not None and step.computes:
        return step.obstacle
    for op in step.ops:
        if not op.is_literal and _needs_the_host(op):
            return "it works on the CPU"
        if "linalg" in op.name and rule_for(op.schema) is None:
            return "its library may wait for the GPU"
    return None


def _needs_the_host(op: Op) -> bool:
    """Single numbers in CPU tensors do not count: they are recorded by value, with whatever follows from them alone."""
    operands, results = tensors_in(op.arguments), tensors_in(op.result)
    on_cpu = [x for x in (*operands, *results) if x.device.type == "cpu"]
    if any(x.shape != () for x in on_cpu) or (on_cpu and op.arguments.get("non_blocking")):
        return True
    if isinstance(op.result, Scalar) or any(x.device.type == "cpu" for x in results):
        is_deterministic = isinstance(op.result, Scalar) or rule_for(op.schema) is not None
        return not is_deterministic or any(x.device.type != "cpu" for x in operands)
    return False


def _restores_modes(body: list[Step]) -> bool:
    targets = [step.node.target for step in body]
    gradient_modes = [step.node.args[0] for step in body if step.node.target is torch._C._set_grad_enabled]
    restores_gradient_mode = gradient_modes[-1:] in ([], [torch.is_grad_enabled()])
    return restores_gradient_mode and targets.count(_enter_autocast) == targets.count(_exit_autocast)


def _obstacle_in_results(body: list[Step], output: Step) -> str | None:
    results = [output.inputs.get(node, node) for node in output.node.args[0]]
    if not all(type(x) in (int, torch.SymInt) or (isinstance(x, Tensor) and x.device.type == "cuda") for x in results):
        return "a result is neither an integer nor a tensor on the GPU"
    sources = [step for step in body if step.node.op in ("placeholder", "get_attr")]
    given = {x.storage.memory for step in sources for x in tensors_in(step.result)}
    if any(x.storage.memory in given for x in tensors_in(results)):
        return "a result may share memory with an argument"
    restriding = [op for step in body for op in step.ops if op.may_leave_its_operand or op.changes_shape]
    if any(x.storage.memory in given for op in restriding for x in tensors_in(op.arguments)):
        return "the graph reaches into the storage of an argument, or changes its shape"
    return None


def _obstacle_in_arguments(steps: list[Step], arguments: Sequence[Any]) -> str | None:
    written = set(written_arguments(steps))
    for i, (step, argument) in enumerate(zip(placeholders(steps), arguments, strict=True)):
        if not isinstance(step.result, Tensor) or is_read_in_place(step):
            continue
        if i in written:
            return f"the graph changes {step.node.name}, which is neither a parameter nor a buffer on the GPU"
        if _unexpanded(step.result).may_overlap_itself or (argument.requires_grad and torch.is_grad_enabled()):
            return f"no copy can stand for {step.node.name}"
    return None


def _unexpanded(tensor: Tensor) -> Tensor:
    shape = tuple(extent if stride else 1 for extent, stride in zip(tensor.shape, tensor.strides, strict=True))
    return dataclasses.replace(tensor, shape=shape)
