"""Calls made from PyTorch's own OpInfo samples, as they are and with the changes that find faults."""

import copy
import dataclasses
import math
import random
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

with getattr(torch.backends, "__allow_nonbracketed_mutation")():  # or the import would lock the tf32 switches
    from torch.testing._internal.common_methods_invocations import op_db

OPINFOS = {info.full_name: info for info in op_db}
DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.bool, torch.int64, torch.int32, torch.int8, torch.uint8)


@dataclasses.dataclass(frozen=True)
class Case:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def tensors(self) -> list[Any]:
        return [leaf for leaf in tree_leaves((self.args, self.kwargs)) if isinstance(leaf, torch.Tensor)]

    def mapped(self, change: Callable[[Any], Any]) -> "Case":
        return Case(self.function, *tree_map_only(torch.Tensor, change, (self.args, self.kwargs)))

    def with_changed(self, tensor: Any, change: Callable[[Any], Any]) -> "Case":
        return self.mapped(lambda x: change(x) if x is tensor else x)

    def run(self, function: Callable[..., Any] | None = None) -> list[Any]:
        """The results of a call on copies of the tensors, and then those copies."""
        case = self.mapped(copy.deepcopy)
        torch.manual_seed(0)
        return [*tree_leaves((function or case.function)(*case.args, **case.kwargs)), *case.tensors]

    def __str__(self) -> str:
        described = self.mapped(lambda x: f"{x.dtype}{list(x.shape)}")
        return f"{described.args} {described.kwargs}".replace("torch.", "")


@dataclasses.dataclass(frozen=True)
class Source:
    """Makes the cases of one operator in one dtype. Each method is one kind of them."""

    info: Any
    function: Callable[..., Any]
    device: str
    dtype: Any
    is_elementwise: bool
    chance: random.Random

    def samples(self) -> Iterable[Case]:
        return self._shuffled(self.info.sample_inputs_func(self.info, self.device, self.dtype, False))

    def differentiable_samples(self) -> Iterable[Case]:
        return self._shuffled(self.info.sample_inputs_func(self.info, self.device, self.dtype, True))

    def references(self) -> Iterable[Case]:
        make = self.info.reference_inputs_func
        return self._shuffled(make(self.info, self.device, self.dtype, False)) if make else []

    def errors(self) -> Iterable[Case]:
        make = self.dtype == torch.float32 and self.info.error_inputs_func  # they choose their own dtypes
        return self._shuffled(each.sample_input for each in make(self.info, self.device)) if make else []

    def special_values(self) -> Iterable[Case]:
        """Whether padding times an infinite weight counts is up to each kernel, so filters keep their values.

        So do integers that may be indices. Eager's kernels for attention disagree on a NaN in a query or behind a mask.
        """
        cases = self.samples() if self.dtype != torch.bool else []
        if "attention" in self.info.name:
            unmasked = (case for case in cases if not case.kwargs.get("is_causal"))
            return (case.with_changed(x, self._with_special_values) for case in unmasked for x in case.args[1:3])
        if "conv" in self.info.name or not (self.dtype.is_floating_point or self.is_elementwise):
            return (case.with_changed(case.args[0], self._with_special_values) for case in cases)
        return (case.mapped(self._with_special_values) for case in cases)

    def mixed_dtypes(self) -> Iterable[Case]:
        return (self._with_another_dtype(case) for case in self.samples() if len(case.tensors) > 1)

    def in_place(self) -> Iterable[Case]:
        function = self.function is self.info.op and self.info.inplace_variant
        for case in self.samples() if function else []:
            for each in (case, self._with_another_dtype(case))[: len(case.tensors)]:
                yield dataclasses.replace(each, function=function)

    def with_out(self) -> Iterable[Case]:
        for case in self.samples() if self.function is self.info.op and self.info.supports_out else []:
            for out in self._outs(case):
                yield dataclasses.replace(case, kwargs=case.kwargs | {"out": out})

    def _shuffled(self, samples: Any) -> list[Case]:
        cases = [Case(self.function, (each.input, *each.args), each.kwargs) for each in samples]
        return self.chance.sample(cases, len(cases))

    def _with_special_values(self, x: Any) -> Any:
        """Whether a sum overflows depends on its order, so only elementwise operators get the edges of the range."""
        if not isinstance(x, torch.Tensor) or x.numel() == 0 or not (x.is_floating_point() or x.dtype == self.dtype):
            return x
        if not x.is_floating_point():
            limits = torch.iinfo(x.dtype)
            edges = x.new_tensor([limits.max, limits.max - 1, limits.max // 3, limits.min + 1, limits.min // 2 + 1])
            return torch.where(torch.rand_like(x, dtype=torch.float32) < 0.5, x, edges[torch.randint_like(x, 5).long()])
        values, count = [math.nan, math.inf, -math.inf, 0.0, -0.0], 1
        if self.is_elementwise:
            limits = torch.finfo(x.dtype)
            edges = [limits.max, limits.tiny, limits.eps, limits.max**0.5 * 1.5, math.log(limits.max) + 0.25, 0.5, 1]
            values, count = [*values, *edges, *(-edge for edge in edges)], min(x.numel(), 200)
        flat = x.flatten().clone()
        flat[self.chance.sample(range(x.numel()), count)] = flat.new_tensor(self.chance.choices(values, k=count))
        return flat.view(x.shape)

    def _with_another_dtype(self, case: Case) -> Case:
        chosen, dtype = self.chance.choice(case.tensors), self.chance.choice([x for x in DTYPES if x != self.dtype])
        return case.with_changed(chosen, lambda x: x.to(dtype))

    def _outs(self, case: Case) -> Iterable[Any]:
        """One of any dtype and one of the result's, unless the call fails or has several results."""
        try:
            result, *others = case.run()
        except (RuntimeError, IndexError, TypeError, ValueError):
            return
        if len(others) == len(case.tensors):
            yield from (torch.zeros_like(result, dtype=x) for x in (self.chance.choice(DTYPES), result.dtype))


KINDS = [
    Source.samples,
    Source.references,
    Source.errors,
    Source.special_values,
    Source.mixed_dtypes,
    Source.in_place,
    Source.with_out,
]
