"""Records the ATen calls that PyTorch code makes on fake tensors.

The dispatcher reduces every spelling of an operator to one call, and autocast to plain casts. With autograd out of the
way, it also hands over composite operators such as `linear` and `instance_norm` whole.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from fusechain._torch.probe import Probe
from fusechain._torch.rules import rule_for
from fusechain._torch.rules.attention import FAST_PATHS, parts_of
from fusechain._torch.rules.dropout import is_idle_dropout
from fusechain._torch.steps import Op
from fusechain._torch.symbolic import SYMBOLIC, Size, form, hint, pin, simplified
from fusechain._torch.tensors import Scalar, Storage, Tensor, leaves, map_leaves, signature, tensors_in

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# A fake tensor is asked these through the dispatcher if its sizes are symbolic, as it always is for its device.
_QUERIES = {"size", "stride", "dim", "numel", "storage_offset", "is_contiguous"}
_QUERIES |= {f"sym_{name}" for name in _QUERIES} | {"is_strides_like_format", "is_non_overlapping_and_dense"}
# The C++ of these composites asks for plain sizes, which would pin every extent: that of `matmul` in PyTorch 2.11.
_TAKE_NO_SYMBOLS = ("matmul", "upsample_", "_upsample_")
_AUTOCAST_KEYS = {"cuda": torch._C.DispatchKey.AutocastCUDA, "cpu": torch._C.DispatchKey.AutocastCPU}


class Untraceable(Exception):
    """A value or a call cannot be described."""


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, fake_mode: Any, extents_vary: bool, probe: Probe) -> None:
        """`probe` corrects the strides of what a chain could compute."""
        super().__init__()
        self._fake_mode = fake_mode
        self._extents_vary = extents_vary
        # Some of those in C++ take no symbolic sizes.
        self._meta_kernels = enable_python_dispatcher if extents_vary else contextlib.nullcontext
        self._probe = probe
        self._ops: list[Op] = []
        self._autocast: list[str] = []
        self._is_inside_an_op = False
        # Keeping each fake tensor keeps its id, and that of its storage, from being used again.
        self._tensors: dict[int, tuple[Any, Any, Tensor]] = {}
        self._storages: dict[int, tuple[Any, Storage]] = {}
        self._scalars: dict[Any, Scalar] = {}
        self._new_results: dict[Any, Any] = {}
        """By the signature of a call, the description of results that lie in memory of their own."""

    def run(self, function: Callable[[], Any]) -> tuple[Any, tuple[Op, ...]]:
        """The result and the calls."""
        self._ops = []
        self._autocast = [device for device in _AUTOCAST_KEYS if torch.is_autocast_enabled(device)]
        with torch._C._AutoDispatchBelowAutograd(), self:
            result = function()
        return result, tuple(self._ops)

    def describe(self, value: Any) -> Any:
        """`value` with each fake tensor, and each float from a tensor, replaced by its description as of now."""
        return map_leaves(self._describe_leaf, value)

    def fake(self, shape: Sequence[Size], strides: Sequence[Size], dtype: Any, device: Any) -> Any:
        """A new fake tensor, in a tenth of the time that the fake mode takes to make one."""
        with no_dispatch():
            meta = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        return self._fake_mode.fake_tensor_converter.from_meta_and_device(self._fake_mode, meta, device)

    def _describe_leaf(self, value: Any, literal: Any = None) -> Any:
        if isinstance(value, SYMBOLIC):
            return self._describe_number(value)
        if not isinstance(value, torch.Tensor):
            return value
        if not is_plain(value, FakeTensor):
            raise Untraceable("it has a tensor that is not a plain strided one")
        shape, strides, offset = tuple(value.shape), value.stride(), value.storage_offset()
        memory = value.untyped_storage()
        _, storage = self._storages.setdefault(memory._cdata, (memory, Storage()))
        placement = storage, *map(form, (*shape, *strides, offset))
        if id(value) not in self._tensors or self._tensors[id(value)][1] != placement:
            if None in map(hint, (*shape, *strides, offset)):
                raise Untraceable("a shape depends on the values in a tensor")
            shape, strides, offset = tuple(map(_extent, shape)), tuple(map(simplified, strides)), simplified(offset)
            tensor = Tensor(value.dtype, value.fake_device, shape, strides, offset, storage, id(value), literal)
            storage.dtypes.add(value.dtype)
            self._tensors[id(value)] = value, placement, tensor
        return self._tensors[id(value)][2]

    def _describe_number(self, value: Any) -> Any:
        if hint(value) is not None:
            return bool(value) if isinstance(value, torch.SymBool) else simplified(value)
        if isinstance(value, torch.SymFloat):
            return self._scalars.setdefault(value.node.expr, Scalar())
        raise Untraceable("it depends on the values in a tensor")

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function.namespace == "prim" or function.overloadpacket.__name__ in _QUERIES:
            return function(*args, **kwargs)
        if function.namespace != "aten":
            raise Untraceable(f"there is no rule for {function.name()}")
        if function is aten.lift_fresh.default and not self._is_inside_an_op:
            return self._record_literal(function, args[0])
        if function in FAST_PATHS:
            arguments = SimpleNamespace(**_by_name(function._schema, args, kwargs))
            if parts := parts_of(function.overloadpacket.__name__, arguments):
                with self._autocasting_the_parts_of(function), self:
                    return parts(arguments)
        has_rule = rule_for(function._schema) is not None and not is_idle_dropout(function._schema, args)
        if self._is_inside_an_op or (_has_kernel(function, _COMPOSITE) and not has_rule):
            return self._call(function, args, kwargs)
        return self._record(function, args, kwargs)

    def _call_whole(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Calls without recording the parts."""
        self._is_inside_an_op = True
        try:
            return self._call(function, args, kwargs)
        finally:
            self._is_inside_an_op = False

    def _call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Calls as eager would, so that the results have eager's dtypes, strides and aliasing."""
        if function is aten._local_scalar_dense.default and args[0].is_floating_point():
            return args[0].fake_mode.shape_env.create_unbacked_symfloat()  # not the one of an earlier `item()`
        if not _has_kernel(function, _COMPOSITE):
            with self._meta_kernels():
                return function(*args, **kwargs)
        with self._autocasting_the_parts_of(function), self:
            if self._extents_vary and function.__name__.startswith(_TAKE_NO_SYMBOLS):
                return function.decompose(*args, **kwargs)  # which prefers the form in Python
            return function._op_dk(_COMPOSITE, *args, **kwargs)

    @contextlib.contextmanager
    def _autocasting_the_parts_of(self, function: Any) -> Iterator[None]:
        """A mode runs with autocast off, but the parts of a composite are autocast unless the whole has been."""
        outer = self._autocast
        self._autocast = self._devices_left_to_autocast(function)
        try:
            for device in self._autocast:
                torch.set_autocast_enabled(device, True)
            yield
        finally:
            for device in self._autocast:
                torch.set_autocast_enabled(device, False)
            self._autocast = outer

    def _devices_left_to_autocast(self, function: Any) -> list[str]:
        return [device for device in self._autocast if not _has_kernel(function, _AUTOCAST_KEYS[device])]

    def _result(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """What a call returns, with real strides. Equal layers make equal calls, of which only the first is run."""
        given = self.describe(args), self.describe(kwargs)
        autocast = [(device, torch.get_autocast_dtype(device)) for device in self._autocast]
        key = signature((function, given, autocast))
        if key in self._new_results:
            return map_leaves(lambda x: self.fake(x.shape, x.strides, x.dtype, x.device), self._new_results[key])
        fake = self._call_whole(function, args, kwargs)
        results = [x for x in leaves(fake) if isinstance(x, FakeTensor)]
        memories = {x.untyped_storage()._cdata for x in results}
        if not memories.isdisjoint(self._storages):
            return fake
        fake = self._with_real_strides(function, *given, fake)
        if len(memories) == len(leaves(fake)) and not function._schema.is_mutable:
            self._new_results[key] = self.describe(fake)
        return fake

    def _with_real_strides(self, function: Any, args: Any, kwargs: dict[str, Any], fake: Any) -> Any:
        if rule_for(function._schema) is None:
            return fake
        predicted = tensors_in(self.describe(fake))
        try:
            with self._autocasting_the_parts_of(function):
                answers = iter(self._probe.corrections(function, args, kwargs, predicted))
        except (RuntimeError, ValueError, IndexError) as error:
            raise Untraceable(f"PyTorch could not show its strides: {str(error).splitlines()[0]}") from error

        def corrected(x: Any) -> Any:
            strides = next(answers)
            return x if strides is None else self.fake(x.shape, strides, x.dtype, x.fake_device)

        return tree_map_only(FakeTensor, corrected, fake)

    def _record_literal(self, function: Any, real: Any) -> Any:
        """What `torch.tensor(...)` makes."""
        if isinstance(real, FakeTensor):
            return real
        fake = torch.empty_strided(real.shape, real.stride(), dtype=real.dtype, device=real.device)
        with _disable_current_modes():
            literal = real.cpu()  # `_fold` may combine it with one that was written for another device
        self._ops.append(Op(function._schema, {}, self._describe_leaf(fake, literal), is_literal=True))
        return fake

    def _record(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        schema = function._schema
        arguments = self.describe(_by_name(schema, args, kwargs))
        changes_shape = torch.Tag.inplace_view in function.tags
        writes = [] if changes_shape else _written(schema, arguments)
        if writes or changes_shape or not _takes_only_literals(arguments):
            fake, literal = self._result(function, args, kwargs), None
        else:
            fake = self._call_whole(function, args, kwargs)
            literal = self._fold(function, args, kwargs, fake)
            fake = self._result(function, args, kwargs) if literal is None else fake
        result = self.describe(fake) if literal is None else self._describe_leaf(fake, literal)
        for tensor in writes:
            tensor.storage.is_written = True
        storages = {tensor.storage for tensor in tensors_in(arguments)}
        results = tensors_in(result)
        target = result if isinstance(result, Tensor) and result in writes else None
        op = Op(
            schema,
            arguments,
            result,
            target,
            updates=tuple(tensor for tensor in writes if tensor is not target),
            is_view=not writes and bool(results) and all(tensor.storage in storages for tensor in results),
            changes_shape=changes_shape,
            is_literal=literal is not None,
            is_autocast=_has_kernel(function, _COMPOSITE) and bool(self._devices_left_to_autocast(function)),
            had_gradients_on=torch.is_grad_enabled(),
        )
        if not (op.is_view and result is next(iter(arguments.values()))):
            self._ops.append(op)
        return fake

    def _fold(self, function: Any, args: Any, kwargs: dict[str, Any], fake: Any) -> Any:
        """The value of a call that moves a literal, or makes one number of literals: `torch.tensor(2.0).sqrt()`."""
        is_cheap = function is aten._to_copy.default or (isinstance(fake, FakeTensor) and fake.numel() == 1)
        if not is_cheap or torch.Tag.nondeterministic_seeded in function.tags:
            return None
        args, kwargs = map_leaves(
            lambda x: x.literal if isinstance(x, Tensor) else pin(x), self.describe((args, kwargs))
        )
        with _disable_current_modes():
            return function(*args, **(kwargs | {"device": "cpu"} if "device" in kwargs else kwargs))


def is_plain(tensor: Any, *types: type) -> bool:
    """Whether a tensor is one of `types` exactly, and its sizes and strides say all about its memory."""
    is_special = (
        tensor.is_nested or tensor.is_quantized or tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor()
    )
    return (
        type(tensor) in types
        and tensor.layout == torch.strided
        and not is_special
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


@functools.cache
def _has_kernel(function: Any, key: Any) -> bool:
    """In C++, that is. The decompositions in Python are not what eager runs, and alias differently."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(function.name(), key))


def _by_name(schema: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults = {parameter.name: parameter.default_value for parameter in schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def _extent(size: Size) -> Size:
    """A guard keeps it from 0 and 1, which rules and kernels treat apart."""
    return simplified(size) if size > 1 else int(size)


def _takes_only_literals(arguments: dict[str, Any]) -> bool:
    operands = [leaf for leaf in leaves(arguments) if isinstance(leaf, Tensor | Scalar)]
    return bool(operands) and all(isinstance(x, Tensor) and x.is_constant for x in operands)


def _written(schema: Any, arguments: dict[str, Any]) -> list[Tensor]:
    names = [each.name for each in schema.arguments if each.alias_info is not None and each.alias_info.is_write]
    if "running_mean" in arguments and arguments.get("training", arguments.get("use_input_stats", True)):
        names = list({*names, "running_mean", "running_var"})  # the norms' schemas do not admit to this
    return tensors_in([arguments.get(name) for name in names])
