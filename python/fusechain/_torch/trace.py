"""Runs Dynamo's graph on fake tensors with the shapes of one call, and describes each node as a step."""

import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.node import map_arg
from torch.utils._pytree import tree_map

from fusechain._torch.extents import Extents, Symbols
from fusechain._torch.higher_order import is_higher_order
from fusechain._torch.overlaps import Groups, merge_storages
from fusechain._torch.probe import Probe
from fusechain._torch.recorder import Recorder, Untraceable, is_plain
from fusechain._torch.steps import Kind, Op, Step, example_of, operator_name
from fusechain._torch.symbolic import SYMBOLIC, Size, hint, pin
from fusechain._torch.tensors import Layout, Scalar, Tensor, as_traced, leaves, tensors_in
from fusechain._torch.unwinding import unwinding

_UNKNOWN = object()
# The trace knows no addresses.
_ADDRESSES = {"data_ptr", "storage_offset", "sym_storage_offset"}
# These change, unseen by the dispatcher, what every other node means.
_TRANSFORMS = {"_add_batch_dim", "_wrap_for_grad", "_make_dual", "make_dual"}
# The trace holds these as they are when the graph starts.
_SWITCHES = re.compile(r"set_(autocast|.*tf32|.*precision|cudnn_enabled)")
# After these, Dynamo's examples no longer tell which earlier nodes needed gradients.
_GRADIENT_EDITS = {"detach_", "requires_grad_"}
# These look at the gradient of a value, which it does not have inside a chain.
_GRADIENT_QUERIES = {"grad", "backward", "register_hook", "retain_grad"}
_DATA_DEPENDENT = (DataDependentOutputException, DynamicOutputShapeException, GuardOnDataDependentSymNode)


class NeedsExactExtents(Exception):
    """A new trace may get further if it does not vary the symbols that this one has pinned."""


def trace(
    module: Any,
    arguments: Sequence[Any],
    probed_device: str | None,
    overlaps: Groups,
    true_layouts: Mapping[Any, Layout],
    extents: Extents | None = None,
) -> list[Step]:
    """Real kernels on the type of device `probed_device`, and `true_layouts` of nodes, overrule fake tensors.

    Without `extents`, none varies.
    """
    are_fake = any(isinstance(argument, FakeTensor) for argument in arguments)  # their device may not exist
    extents = extents or Extents(Symbols(module), arguments)
    tracer = _Tracer(module, arguments, Probe(None if are_fake else probed_device), true_layouts, extents)
    with tracer.fake_mode, torch.enable_grad():
        steps = unwinding(module, tracer.steps)()
    merge_storages(steps, overlaps)
    return steps


class _Tracer:
    def __init__(
        self, module: Any, arguments: Sequence[Any], probe: Probe, true_layouts: Mapping[Any, Layout], extents: Extents
    ) -> None:
        self.fake_mode = FakeTensorMode(shape_env=extents.shape_env)
        self._extents = extents
        self._module = module
        self._true_layouts = true_layouts
        self._recorder = Recorder(self.fake_mode, extents.vary, probe)
        self._values: dict[Any, Any] = {}
        self._autocasts: list[Any] = []
        self._arguments = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        names = {operator_name(node) for node in module.graph.nodes}
        self._may_need_gradients = torch.is_grad_enabled() or bool(
            names & {"_set_grad_enabled", "_enter_inference_mode"}
        )
        self._grad_modes = [torch.is_grad_enabled()]
        """The present one is the last. Those before it wait for the end of an inference mode."""
        self._obstacle = self._obstacle_to_all(names)

    def _obstacle_to_all(self, names: set[str]) -> str | None:
        tensors = [value for value in self._arguments.values() if isinstance(value, torch.Tensor)]
        if any(type(tensor) not in (torch.Tensor, torch.nn.Parameter, FakeTensor) for tensor in tensors):
            return "the graph takes a subclass of Tensor"
        if "_efficientzerotensor" in names or any(tensor._is_zerotensor() for tensor in tensors):
            return "the graph has a zero tensor without memory"  # fake tensors do not show which results are such too
        is_transformed = names & _TRANSFORMS or any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors))
        if is_transformed or torch.autograd.forward_ad._current_level >= 0:
            return "the graph is under a transform of torch.func, or forward-mode differentiation"
        if any(map(_SWITCHES.search, names)):
            return "the graph changes a switch of PyTorch's precision"
        if self._may_need_gradients and (found := names & (_GRADIENT_EDITS | _GRADIENT_QUERIES)):
            return f"the graph calls {min(found)} while gradients are on"
        return None

    def steps(self) -> list[Step]:
        return [self._step(node, index) for index, node in enumerate(self._module.graph.nodes)]

    def _step(self, node: Any, index: int) -> Step:
        inputs = {each: self._describe(self._taken(node, each)) for each in node.all_input_nodes}
        tracked = _with_history(inputs) if self._grad_modes[-1] else ()
        self._follow_grad_mode(node)
        try:
            return self._traced_step(node, index, inputs, tracked)
        except NeedsExactExtents:
            raise
        except Exception as error:  # whatever fake tensors cannot do, PyTorch will
            if not isinstance(error, (Untraceable, *_DATA_DEPENDENT)):
                self._retry_with_exact(inputs)
            reason = str(error) if isinstance(error, Untraceable) else f"it cannot be traced ({type(error).__name__})"
        self._values[node] = self._from_example(example_of(node), self._true_layouts.get(node))
        result = self._describe(self._values[node])
        for tensor in tensors_in([*inputs.values(), result]):
            tensor.storage.is_shared = tensor.storage.is_written = True
        return Step(node, index, Kind.OPAQUE, inputs, result, obstacle=reason, tracked=tracked)

    def _traced_step(self, node: Any, index: int, inputs: dict[Any, Any], tracked: tuple[Tensor, ...]) -> Step:
        self._values[node], ops = self._run(node)
        result = self._recorder.describe(self._values[node])
        obstacle = "it makes a leaf that requires a gradient" if node.kwargs.get("requires_grad") else None
        kind = Kind.CONSTANT if not ops and _is_constant(result) else Kind.TRACED
        untracked = () if tracked else _with_history(inputs)
        step = Step(node, index, kind, inputs, result, ops, obstacle, tracked, _needs_gradient(node), untracked)
        if step.predicts_a_layout and self._is_known_to_differ(node, as_traced(result)):
            raise Untraceable(obstacle or "its result has other strides than PyTorch's fake tensors predict")
        if obstacle or node.op in ("placeholder", "get_attr"):  # autograd or the caller holds them
            for tensor in tensors_in([*inputs.values(), result]):
                tensor.storage.is_shared = True
        is_inference = len(self._grad_modes) > 1
        for storage in (x.storage for x in step.writes):  # a new tensor in its place would be another to autograd
            storage.is_shared |= is_inference or any(x.storage is storage for x in untracked)
        return step

    def _is_known_to_differ(self, node: Any, predicted: Tensor) -> bool:
        truth = self._true_layouts.get(node)
        return truth is not None and not self._fitted(truth, predicted.shape).agrees_with(predicted)

    def _fitted(self, truth: Layout, shape: tuple[Size, ...]) -> Layout:
        """Where extents vary, it may be that of another call."""
        return truth.like(shape) if self._extents.vary else truth

    def _retry_with_exact(self, values: Any) -> None:
        """Gives up this trace if symbolic numbers among the descriptions `values` may be to blame for a failure."""
        for leaf in leaves(values):
            for number in (*leaf.shape, *leaf.strides, leaf.offset) if isinstance(leaf, Tensor) else [leaf]:
                pin(number)
        if self._extents.pinned():
            raise NeedsExactExtents

    def _taken(self, node: Any, source: Any) -> Any:
        """What `node` takes of `source`. The other items of a tuple may be unknown, or very many."""
        value = self._values[source]
        picks = node.target is operator.getitem and isinstance(value, tuple | list) and type(node.args[1]) is int
        return {node.args[1]: value[node.args[1]]} if picks else value

    def _run(self, node: Any) -> tuple[Any, tuple[Op, ...]]:
        if node.op == "placeholder":
            return self._fake_argument(self._arguments[node], example_of(node)), ()
        if node.op == "get_attr":
            return self._fake_like(operator.attrgetter(node.target)(self._module)), ()
        if self._obstacle is not None:
            raise Untraceable(self._obstacle)
        if operator_name(node) == "_log_api_usage_once":  # torchvision's layers have it, and it would cut chains
            return True, ()
        example = example_of(node)
        if isinstance(example, torch.SymFloat) and example.node.expr.is_number:
            return float(example.node.expr), ()  # Dynamo guards on this value

        args, kwargs = map_arg((node.args, node.kwargs), lambda source: self._taken(node, source))
        if node.target is _enter_autocast:
            self._autocasts.append(_enter_autocast(*args))
        elif node.target is _exit_autocast:
            _exit_autocast(self._autocasts.pop())
        if not _is_safe_to_run(node):
            raise Untraceable(f"there is no rule for {operator_name(node)}")
        if any(leaf is _UNKNOWN for leaf in leaves((args, kwargs))):
            raise Untraceable("it takes a value whose shape or meaning is known only when the graph runs")
        function = getattr(args[0], node.target) if node.op == "call_method" else node.target
        return self._recorder.run(lambda: function(*args[node.op == "call_method" :], **kwargs))

    def _fake_argument(self, value: Any, example: Any) -> Any:
        fake = self._fake_like(value)
        if not self._extents.vary:
            return fake
        if type(value) is int:
            return self._sizes([example], [value])[0]
        shape, strides = self._sizes(example.shape, value.shape), self._sizes(example.stride(), value.stride())
        return self._recorder.fake(shape, strides, value.dtype, value.device)

    def _sizes(self, examples: Sequence[Any], actual: Sequence[int]) -> list[Size]:
        sizes = [
            value if (size := self._extents.of(x)) is None else size for x, value in zip(examples, actual, strict=False)
        ]
        if len(examples) != len(actual) or list(map(hint, sizes)) != list(actual):
            self._extents.pin()  # the graph has reshaped the example in place
            raise NeedsExactExtents
        return sizes

    def _fake_like(self, value: Any) -> Any:
        if type(value) is int:
            return value
        if not isinstance(value, torch.Tensor) or not is_plain(value, torch.Tensor, torch.nn.Parameter, FakeTensor):
            raise Untraceable("it is not a plain strided tensor")
        return self._recorder.fake(value.shape, value.stride(), value.dtype, value.device)

    def _describe(self, value: Any) -> Any:
        return None if any(leaf is _UNKNOWN for leaf in leaves(value)) else self._recorder.describe(value)

    def _from_example(self, example: Any, truth: Layout | None) -> Any:
        """Dynamo's example of a result, with the sizes of this trace."""

        def fake(leaf: Any) -> Any:
            if not isinstance(leaf, FakeTensor) or not is_plain(leaf, FakeTensor):
                return _UNKNOWN
            shape: tuple[Size, ...] = tuple(map(self._extents.of, leaf.shape))
            strides: tuple[Size, ...] = tuple(map(self._extents.of, leaf.stride()))
            if any(size is None for size in (*shape, *strides)):  # it depends on data
                return _UNKNOWN
            layout = self._fitted(truth, shape) if truth and leaf is example else Layout(leaf.dtype, shape, strides)
            return self._recorder.fake(layout.shape, layout.strides, layout.dtype, leaf.fake_device)

        return tree_map(fake, example)

    def _follow_grad_mode(self, node: Any) -> None:
        name = operator_name(node)
        if name == "_set_grad_enabled":
            self._grad_modes[-1] = node.args[0]
        elif name == "_enter_inference_mode":
            self._grad_modes.append(not node.args[0])
        elif name == "_exit_inference_mode":
            self._grad_modes.pop()


def _with_history(inputs: dict[Any, Any]) -> tuple[Tensor, ...]:
    taken = [value for node, value in inputs.items() if _any_requires_grad(_example_of_taken(node, value))]
    return tuple(x for x in tensors_in(taken) if x.dtype.is_floating_point or x.dtype.is_complex)


def _example_of_taken(node: Any, taken: Any) -> Any:
    """Of a tuple, which may be long, only the item that is picked."""
    example = example_of(node)
    return [example[i] for i in taken] if isinstance(taken, dict) and isinstance(example, tuple | list) else example


def _needs_gradient(node: Any) -> bool:
    """By Dynamo's examples, which show how each tensor is at the graph's end. An assignment stands for its target."""
    return _any_requires_grad(example_of(node.args[0] if node.target is operator.setitem else node))


def _any_requires_grad(example: Any) -> bool:
    return any(getattr(leaf, "requires_grad", False) for leaf in leaves(example))


def _is_safe_to_run(node: Any) -> bool:
    """Whether Dynamo has run the node for its value, rather than kept it for an effect such as changing the stream."""
    if node.op not in ("call_function", "call_method") or is_higher_order(node.target):
        return False
    if operator_name(node) in _ADDRESSES | _GRADIENT_EDITS:
        return False
    values = [leaf for leaf in leaves(example_of(node)) if leaf is not None]
    has_value = bool(values) and all(isinstance(value, (FakeTensor, *SYMBOLIC, int, float)) for value in values)
    return has_value or node.target is operator.setitem


def _is_constant(result: Any) -> bool:
    return result is not None and not any(isinstance(leaf, Tensor | Scalar) for leaf in leaves(result))
