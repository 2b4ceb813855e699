"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, Self

import minigrad as mg
from minigrad.torch import _devices, _dtypes
from minigrad.torch._missing import module_getattr
from minigrad.torch._tensor import Parameter, Size, Tensor, wrap

__all__ = [
    "Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "UninitializedTensorMixin",
    "is_lazy",
]  # fmt: skip
__getattr__ = module_getattr(__name__)


def _empty(shape: Any, device: Any, dtype: Any) -> Tensor:
    kind = _dtypes.default_float() if dtype is None else dtype._native
    return wrap(mg.zeros(shape, kind, device=_devices.native_device(device)))


class Buffer(Tensor):
    """A tensor that becomes a buffer when it is assigned to a module."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        data = _empty(0, None, None) if data is None else data
        self: Any = Tensor._make_subclass(cls, data, data.requires_grad)
        self.persistent = persistent
        return self  # type: ignore[no-any-return]


class UninitializedTensorMixin(Tensor):
    """A tensor that has no shape yet. It stays the same object, so an optimizer may already hold it."""

    cls_to_become: type[Tensor]

    def materialize(self, shape: Any, device: Any = None, dtype: Any = None) -> None:
        self.__class__ = self.cls_to_become  # type: ignore[assignment]
        self.data = _empty(shape, device or self.device, dtype or self.dtype)

    @property
    def shape(self) -> Size:
        raise RuntimeError("a lazy layer's tensors have no shape yet; call the model once, or load its state")

    def numel(self) -> int:
        return self.shape.numel()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Self:
        return Parameter.__new__(cls, _empty(0, device, dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    cls_to_become = Buffer

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> Self:
        data = _empty(0, device, dtype).requires_grad_(requires_grad)
        return Buffer.__new__(cls, data, persistent=persistent)


def is_lazy(param: object) -> bool:
    return isinstance(param, UninitializedTensorMixin)
