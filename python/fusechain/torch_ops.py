"""The operators that stand for a `fusechain.Function` in the graphs of `torch.compile` and `torch.export`.

Importing this registers them, which a process must do before it loads an exported program that has one.

    fusechain::call    a call as it was written. It is a composite, so it sees which tensors need a gradient
    fusechain::launch  one program: the whole chain, or one of its passes. It changes copies, and returns them too
"""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

import fusechain
from fusechain import _core
from fusechain._autograd import jit
from fusechain._autograd.node import record
from fusechain._autograd.passes import refuse_changed_inputs
from fusechain._autograd.slot import Slot
from fusechain._frameworks import framework_of

_MOST_PLANS = 1024
_FAKE_MODE = torch._C._TorchDispatchModeKey.FAKE

_library = torch.library.Library("fusechain", "FRAGMENT")
_library.define("call(str recipe, Tensor(a!)[] tensors, Scalar[] numbers, int[] numbered, str keywords) -> Tensor[]")


def is_tracing() -> bool:
    """Whether this thread is. `torch.compiler.is_compiling()` may be true because of another."""
    return torch.compiler.is_dynamo_compiling() or torch._C._get_dispatch_mode(_FAKE_MODE) is not None


def traced_call(recipe: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What a call of a function does while PyTorch traces it."""
    if kwargs.get("out") is not None:
        raise fusechain.InputError("argument 'out': under torch.compile and torch.export a call allocates its results")
    keywords = [name for name in kwargs if name != "out"]
    given = [*args, *[kwargs[name] for name in keywords]]
    numbered = [i for i, x in enumerate(given) if not isinstance(x, torch.Tensor)]
    tensors, numbers = _separated(given)
    results = torch.ops.fusechain.call(recipe, tensors, numbers, numbered, "\n".join(keywords))
    return results[0] if len(results) == 1 else tuple(results)


@torch.library.impl(_library, "call", "CompositeImplicitAutograd")  # type: ignore[untyped-decorator]
def _call(recipe: str, tensors: list[Any], numbers: list[Any], numbered: list[int], keywords: str) -> list[Any]:
    function, given = _function(recipe), list(tensors)
    for i, number in zip(numbered, numbers, strict=True):
        given.insert(i, number)
    arguments = _bound(function, given, keywords.splitlines())
    if not tensors:
        raise fusechain.InputError("under torch.compile and torch.export a call needs a tensor, for its device")
    wanted = [i for i, x in enumerate(arguments) if getattr(x, "requires_grad", False) and torch.is_grad_enabled()]
    if wanted and not is_tracing() and all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in tensors):
        return list(jit.recorded(function, tuple(wanted), arguments))  # which has second derivatives
    launches = _Launches(recipe, wanted, arguments, tensors[0].device)
    return list(record(launches, arguments) if wanted else launches.forward(arguments, None)[0])


def _bound(function: fusechain.Function, given: list[Any], keywords: list[str]) -> list[Any]:
    """In the order of its inputs. The last of `given` go by keyword."""
    by_position = len(given) - len(keywords)
    names = [*function.inputs[:by_position], *keywords]
    if len(names) != len(given) or sorted(names) != sorted(function.inputs):
        raise fusechain.InputError(
            f"the chain takes {', '.join(function.inputs)}, got {by_position} by position and {keywords} by keyword"
        )
    return [given[names.index(name)] for name in function.inputs]


class _Launches:
    """The passes of one call, or the whole chain if no gradient is wanted, as calls of `launch`."""

    def __init__(self, recipe: str, wanted: Sequence[int], arguments: Sequence[Any], device: Any) -> None:
        inputs = _function(recipe).inputs
        fields = list(map(_fields, inputs, arguments))
        self._plan, self._device = json.dumps([recipe, [inputs[i] for i in wanted], fields]), device
        planned = _planned(self._plan, device)
        self.wanted, self.kept, self.seeded = wanted, planned.kept, planned.seeded
        self.unkept: list[int] = []  # a trace takes no second derivative, so nothing is held for one
        self._updated, self._gradients = planned.updated, planned.gradients
        self._results = list(planned.programs[0].outputs.values())[: len(planned.function.outputs)]

    def forward(self, arguments: Sequence[Any], out: Sequence[Any] | None) -> tuple[Sequence[Any], list[Any]]:
        made = _launch(self._plan, False, *_separated(arguments), self._device)
        for i, value in zip(self._updated, made[len(made) - len(self._updated) :], strict=True):
            arguments[i].copy_(value)
        slots = [*arguments, *made]
        return made[: len(self._results)], [slots[i] for i in self.kept]

    def backward(self, kept: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
        given = [
            Slot(self._results[i], self._device).holding(None) if seeds[i] is None else seeds[i] for i in self.seeded
        ]
        made = _launch(self._plan, True, *_separated([*kept, *given]), self._device)
        return [made[i] for i in self._gradients]


@torch.library.custom_op(  # type: ignore[untyped-decorator]
    "fusechain::launch",
    mutates_args=(),
    schema="(str plan, bool is_backward, Tensor[] tensors, Scalar[] numbers, Device device) -> Tensor[]",
)
def _launch(plan: str, is_backward: bool, tensors: list[Any], numbers: list[Any], device: Any) -> list[Any]:
    """A compiler may pass tensors with other strides than it has traced."""
    run, slots, updated = _prepared(plan, is_backward, device)
    next_tensor, next_number = iter(tensors).__next__, iter(numbers).__next__
    arguments = [
        (slot.copy_of if i in updated else slot.holding)(next_tensor()) if slot else next_number()
        for i, slot in enumerate(slots[: len(tensors) + len(numbers)])
    ]
    outputs = [slot.new() for slot in slots[len(arguments) :] if slot]
    run(*arguments, *outputs)
    return outputs + [arguments[i] for i in updated]


@_launch.register_fake  # type: ignore[untyped-decorator]
def _describe(plan: str, is_backward: bool, tensors: list[Any], numbers: list[Any], device: Any) -> list[Any]:
    program = _planned(plan, device).programs[is_backward]
    return [Slot(spec, device).new() for spec in (*program.outputs.values(), *program.updated.values())]


@functools.lru_cache(_MOST_PLANS)
def _prepared(plan: str, is_backward: bool, device: Any) -> tuple[Callable[..., Any], list[Slot | None], list[int]]:
    """What takes an argument for each slot, the slots, and the positions of those that are changed in place."""
    function, programs, updated, *_ = _planned(plan, device)
    launcher, count = _core.Launcher(programs[is_backward]), len(function.inputs)

    def with_constants(*slots: Any) -> Any:
        return function._launch(*slots[:count], out=slots[count:])

    run = launcher if len(programs) > 1 else with_constants
    return run, [x and Slot(x, device) for x in launcher.specs], [] if is_backward else updated


class _Planned(NamedTuple):
    function: fusechain.Function
    programs: list[fusechain.Program]
    """The whole chain, or its two passes."""
    updated: list[int]
    """The positions of the inputs that the first program changes."""
    kept: list[int]
    seeded: list[int]
    gradients: list[int]


@functools.lru_cache(_MOST_PLANS)
def _planned(plan: str, device: Any) -> _Planned:
    recipe, wanted, fields = json.loads(plan)
    function = _function(recipe)
    specs: list[Any] = [fusechain.TensorSpec(*each) if each else 0.0 for each in fields]
    exists = device.type == "cuda" and device.index < torch.cuda.device_count()  # that of a fake tensor need not
    with torch.cuda.device(device if exists else -1):
        if wanted:
            passes = function.plan_passes(wanted, *specs)
            refuse_changed_inputs(passes, wanted)
            programs, links = [passes.forward, passes.backward], [passes.kept, passes.seeded, passes.gradients]
        else:
            programs, links = [function.plan(*specs)], [[], [], []]
    return _Planned(function, programs, list(map(function.inputs.index, programs[0].updated)), *links)


def _fields(name: str, argument: Any) -> Any:
    """Those of a tensor's spec, or None for a number."""
    framework = framework_of(type(argument))
    try:
        spec = framework and framework.spec(argument)
    except fusechain.InputError as error:
        raise fusechain.InputError(f"argument '{name}': {error}") from None
    return spec and (spec.dtype, spec.shape, spec.strides)


@functools.lru_cache(_MOST_PLANS)
def _function(recipe: str) -> fusechain.Function:
    text, options = json.loads(recipe)
    return fusechain.jit(text, **options)


def _separated(arguments: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The tensors, and the numbers."""
    return [x for x in arguments if isinstance(x, torch.Tensor)], [
        x for x in arguments if not isinstance(x, torch.Tensor)
    ]
