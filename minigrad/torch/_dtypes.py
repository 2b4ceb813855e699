"""PyTorch's dtypes, each standing for one of NumPy's, and the default one."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base import dtypes
from minigrad._base.dtypes import COMPLEXES, FLOAT32, FLOAT64, FLOATS, DType

BOOL, INT64, COMPLEX64, COMPLEX128 = map(np.dtype, (np.bool_, np.int64, np.complex64, np.complex128))


class dtype:
    """The type of a tensor's elements. There is one object for each."""

    def __init__(self, name: str, legacy_name: str) -> None:
        self._name, self._legacy_name = name, legacy_name
        self._native = dtypes.as_dtype(name)
        self.itemsize = self._native.itemsize
        self.is_floating_point, self.is_complex = self._native in FLOATS, self._native in COMPLEXES
        self.is_signed = self._native.kind not in "bu"

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_torch_dtype, (self._name,)

    def to_real(self) -> dtype:
        return BY_NATIVE[real_of(self._native)]

    def to_complex(self) -> dtype:
        return BY_NATIVE[complex_of(self._native)]


_LEGACY_NAMES = {
    "bool": "Bool", "uint8": "Byte", "uint16": "UInt16", "uint32": "UInt32", "uint64": "UInt64",
    "int8": "Char", "int16": "Short", "int32": "Int", "int64": "Long", "float16": "Half",
    "bfloat16": "BFloat16", "float32": "Float", "float64": "Double", "complex64": "ComplexFloat",
    "complex128": "ComplexDouble",
}  # fmt: skip
C_NAMES = {
    "short": "int16", "int": "int32", "long": "int64", "half": "float16", "float": "float32",
    "double": "float64", "cfloat": "complex64", "cdouble": "complex128",
}  # fmt: skip
BY_NAME = {name: dtype(name, legacy) for name, legacy in _LEGACY_NAMES.items()}
BY_NATIVE = {each._native: each for each in BY_NAME.values()}
BY_NAME |= {short: BY_NAME[name] for short, name in C_NAMES.items()}

_default = FLOAT32


def as_torch_dtype(native: Any) -> dtype:
    return BY_NATIVE[dtypes.as_dtype(native)]


def real_of(native: DType) -> DType:
    return FLOAT32 if native == COMPLEX64 else FLOAT64 if native == COMPLEX128 else native


def complex_of(native: DType) -> DType:
    return COMPLEX128 if real_of(native) == FLOAT64 else COMPLEX64


def default_float() -> DType:
    return _default


def get_default_dtype() -> dtype:
    """The dtype of new floating-point tensors: float32 at first."""
    return BY_NATIVE[_default]


def set_default_dtype(d: dtype, /) -> None:
    """Choose the dtype of new floating-point tensors, for the whole process."""
    global _default
    if not isinstance(d, dtype) or not d.is_floating_point:
        raise TypeError(f"set_default_dtype: needs a floating-point dtype, such as torch.float64, got {d!r}")
    _default = d._native


class finfo:
    """The limits of a floating-point dtype, as Python's numbers."""

    def __init__(self, type: dtype | None = None) -> None:
        type = get_default_dtype() if type is None else BY_NAME["float64"] if type is float else type  # type: ignore[comparison-overlap]
        if not isinstance(type, dtype) or not (type.is_floating_point or type.is_complex):
            raise TypeError(f"finfo: needs a floating-point dtype, got {type!r}; for integers use iinfo")
        limits = dtypes.finfo(type._native)
        self.bits, self.dtype = int(limits.bits), type.to_real()._name
        self.eps, self.min, self.max = float(limits.eps), float(limits.min), float(limits.max)
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.resolution = 10.0 ** -int(limits.precision)

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        type = BY_NAME["int64"] if type is int else type  # type: ignore[comparison-overlap]
        if not isinstance(type, dtype) or type._native.kind not in "iu":
            raise TypeError(f"iinfo: needs an integer dtype, got {type!r}; for floats use finfo")
        limits = np.iinfo(type._native)
        self.bits, self.min, self.max, self.dtype = limits.bits, limits.min, limits.max, type._name

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"
