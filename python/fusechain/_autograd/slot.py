"""A tensor as a program expects it."""

from typing import Any

import torch

from fusechain import _core
from fusechain._allocator import allocator


class Slot:
    def __init__(self, spec: _core.TensorSpec, device: Any) -> None:
        self._shape, self._strides = spec.shape, spec.strides
        self._allocate = allocator(getattr(torch, _core.dtype_names[spec.dtype]), device)

    def new(self) -> Any:
        return self._allocate(self._shape, self._strides)

    def holding(self, tensor: Any) -> Any:
        """A gradient may arrive in any layout, and so may a saved tensor that has been through a hook."""
        if tensor is None or tensor._is_zerotensor():
            return self.new().zero_()
        return tensor.resolve_neg() if self._has_strides(tensor.stride()) else self.copy_of(tensor)

    def copy_of(self, tensor: Any) -> Any:
        copy, distinct = self.new(), tuple([slice(None if stride else 1) for stride in self._strides])
        copy[distinct] = tensor[distinct]
        return copy

    def _has_strides(self, strides: tuple[int, ...]) -> bool:
        return strides == self._strides or all(
            ours == theirs or extent == 1
            for ours, theirs, extent in zip(self._strides, strides, self._shape, strict=True)
        )
