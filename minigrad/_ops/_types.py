"""Questions about dtypes and devices, as the Array API standard asks them."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base import dtypes
from minigrad._base.devices import CPU, Device, DeviceLike, as_device, available_devices
from minigrad._base.dtypes import FLOAT16, DType, DTypeLike, Shape, as_dtype, is_bfloat16
from minigrad._core.tensor import Tensor
from minigrad._ops._shape import as_shape

__all__ = ["broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "promote_types", "result_type"]

_STANDARD = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128"


def _dtype_of(x: Any) -> Any:
    return x.dtype if isinstance(x, Tensor) or hasattr(x, "__array_ufunc__") else x


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these promote to. Python numbers are weak."""
    return np.result_type(*map(_dtype_of, arrays_and_dtypes))


def promote_types(type1: DTypeLike, type2: DTypeLike, /) -> DType:
    """The smallest dtype that both can be cast to safely."""
    return np.promote_types(type1, type2)


def can_cast(from_: Any, to: DTypeLike, casting: Any = "safe") -> bool:
    """Whether the `casting` rule allows converting a dtype, or a tensor, to `to`."""
    return np.can_cast(_dtype_of(from_), to, casting)


def finfo(dtype: Any, /) -> Any:
    """The range and precision of a float or complex dtype, or of a tensor's."""
    return dtypes.finfo(dtypes.as_dtype(_dtype_of(dtype)))


def iinfo(dtype: Any, /) -> Any:
    """The range of an integer dtype, or of a tensor's."""
    return np.iinfo(_dtype_of(dtype))


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    """Whether `dtype` is `kind`: a dtype, a name such as "real floating", or a tuple of either."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str):
        return np.isdtype(FLOAT16 if is_bfloat16(as_dtype(dtype)) else dtype, kind)
    return bool(as_dtype(dtype) == np.dtype(kind))


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape that these broadcast to."""
    return np.broadcast_shapes(*map(as_shape, shapes))


class NamespaceInfo:
    """What `mg.__array_namespace_info__()` returns. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        return CPU

    def devices(self) -> list[Device]:
        return available_devices()

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, DType]:
        as_device(device)
        kinds = {"real floating": float, "complex floating": complex, "integral": int, "indexing": int}
        return {name: np.dtype(kind) for name, kind in kinds.items()}

    def dtypes(self, *, device: DeviceLike = None, kind: Any = None) -> dict[str, DType]:
        as_device(device)
        return {
            name: np.dtype(name)
            for name in _STANDARD.split()
            if kind is None or isdtype(np.dtype(name), kind)
        }
