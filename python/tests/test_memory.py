"""Tensors that lack the memory that they describe: what can be planned, and what is refused instead of read."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import fusechain
from fusechain import InputError, TensorSpec

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CHAIN = "weights -> exp"
READERS: list[Any] = [
    lambda x: fusechain.evaluate(CHAIN, x),
    lambda x: fusechain.Evaluator(CHAIN, x),
    fusechain.jit(CHAIN),
]


class Wrapper(torch.Tensor):  # type: ignore[misc]
    @classmethod
    def __torch_dispatch__(cls, *arguments: Any, **options: Any) -> Any:
        return NotImplemented


class Labelled(torch.Tensor):  # type: ignore[misc]
    """A subclass that changes nothing."""


class Altered:
    """Exports a small array, with a field of its DLTensor overwritten."""

    def __init__(self, *, data: int | None = None, extent: int = 4) -> None:
        self.data, self.extent = data, extent

    def __dlpack__(self) -> object:
        capsule = np.ones(4, "float32").__dlpack__()
        contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        words = (ctypes.c_uint64 * 4).from_address(
            contents(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        )
        words[0] = words[0] if self.data is None else self.data
        ctypes.c_int64.from_address(words[3]).value = self.extent
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


def resized(size: int, offset: int = 0) -> Any:
    view = torch.ones(1 << 20)[offset:]
    view.untyped_storage().resize_(size)
    return view


WITHOUT_VALUES: dict[str, Callable[[], Any]] = {
    "meta": lambda: torch.empty(4, device="meta"),
    "fake": lambda: FakeTensorMode().from_tensor(torch.ones(4)),
    "fake view": lambda: FakeTensorMode().from_tensor(torch.ones(8)[4:]),
    "zero": lambda: torch._efficientzerotensor(4),
    "wrapper": lambda: torch.Tensor._make_wrapper_subclass(Wrapper, [4], strides=[1], storage_offset=4),
    "redefined": lambda: torch.Tensor._make_subclass(Wrapper, torch.ones(4)),
    "functional": lambda: torch._to_functional_tensor(torch.ones(8)[4:]),
    "negated": lambda: torch._neg_view(torch.ones(4)),
    "freed": lambda: resized(0),
    "freed view": lambda: resized(0, offset=1000),
    "shrunk": lambda: resized(16),
}
UNREADABLE = WITHOUT_VALUES | {
    "sparse": lambda: torch.ones(2, 2).to_sparse_csr(),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
    "jagged": lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged),
    "conjugate": lambda: torch.ones(4, dtype=torch.complex64).conj(),
    "lazy": torch.nn.UninitializedBuffer,
    "overlong": lambda: np.lib.stride_tricks.as_strided(np.ones(4, "float32"), [64], [4]),
    "null": lambda: Altered(data=0),
    "unmapped": lambda: Altered(extent=1 << 40),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_tensor_without_its_values_is_refused_by_name(kind: str) -> None:
    for read in READERS:
        with pytest.raises(InputError, match="argument 'weights'"):
            read(UNREADABLE[kind]())


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.grad, torch.func.functionalize])
def test_the_wrapper_of_a_transform_is_refused_by_name(transform: Any) -> None:
    for read in READERS:
        with pytest.raises(InputError, match="argument 'weights'"):
            transform(read)(torch.ones(2, 4))


def test_an_evaluator_notices_that_its_memory_is_gone() -> None:
    x = torch.zeros(1 << 20)
    evaluator = fusechain.Evaluator(CHAIN, x)
    assert evaluator.at("out", [5]).tolist() == [1]
    x.untyped_storage().resize_(0)
    for read in (lambda: evaluator.at("out", [5]), lambda: evaluator.sample("out")):
        with pytest.raises(InputError, match="argument 'weights': it has no memory"):
            read()


def test_unusual_tensors_with_memory_are_read() -> None:
    zeros = torch.zeros(6)
    for x in (
        zeros.as_subclass(Labelled),
        torch.nn.Parameter(zeros),
        zeros[5].expand(6),
        zeros.numpy()[1::2],
        zeros[6:],
    ):
        assert fusechain.evaluate(CHAIN, x).outputs["out"].values.tolist() == [1] * len(x)


@pytest.mark.parametrize("kind", WITHOUT_VALUES)
def test_planning_needs_no_values(kind: str) -> None:
    x = WITHOUT_VALUES[kind]()
    assert fusechain.jit(CHAIN).plan(x).outputs == {"out": TensorSpec("f32", x.shape)}


def test_specialises_for_the_dtype_and_strides_of_meta_and_fake_tensors() -> None:
    fused, meta = fusechain.Runtime().jit(CHAIN), torch.empty(4, 8, dtype=torch.bfloat16, device="meta").t()
    spec = TensorSpec("bf16", (8, 4), (1, 8))
    with FakeTensorMode():
        fake = torch.empty_strided((8, 4), (1, 8), dtype=torch.bfloat16, device="cuda")
    for x in (meta, fake):
        assert fused.specialize(x, out=x).sources() == fused.plan(spec, out=spec).sources()
    with pytest.raises(InputError, match=r"argument 'weights': .*got int16"):
        fused.plan(meta.short())
