"""NumPy's dtypes plus bfloat16, and the questions the engine asks about them."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from typing import Any, TypeAlias

import numpy as np

from minigrad._base.interrupts import uninterrupted

# A NumPy or CuPy array. Gradient rules also receive Tensors under this name, so it stays duck-typed.
Array: TypeAlias = Any
DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]


@functools.cache
def bfloat16() -> DType:
    """ml_dtypes can take longer to import than everything else together, so it waits until it is needed."""
    with uninterrupted():
        import ml_dtypes

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat16(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind == "V" and dtype.type.__name__ == "bfloat16"


def as_dtype(dtype: DTypeLike) -> DType:
    """`np.dtype`, which knows the name "bfloat16" only after ml_dtypes is imported."""
    return bfloat16() if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)


def and_bfloat16(*dtypes: DTypeLike) -> Collection[DType]:
    """Some dtypes, and bfloat16. Every op asks what is in these, so the answers are cached."""
    others = frozenset(map(np.dtype, dtypes))

    class DTypes(Collection[DType]):
        @staticmethod
        @functools.lru_cache
        def __contains__(dtype: object) -> bool:
            return dtype in others or is_bfloat16(dtype)

        def __iter__(self) -> Iterator[DType]:
            return iter((*others, bfloat16()))

        def __len__(self) -> int:
            return len(others) + 1

    return DTypes()


FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, (np.float16, np.float32, np.float64))
COMPLEXES = frozenset(map(np.dtype, (np.complex64, np.complex128, np.clongdouble)))
HALVES = and_bfloat16(FLOAT16)
FLOATS = and_bfloat16(FLOAT16, FLOAT32, FLOAT64)
DIFFERENTIABLE = and_bfloat16(FLOAT16, FLOAT32, FLOAT64, np.longdouble, *COMPLEXES)


def finfo(dtype: DType) -> Any:
    if not is_bfloat16(dtype):
        return np.finfo(dtype)
    with uninterrupted():
        import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def require_numeric(dtype: DType, caller: str) -> None:
    if dtype.kind not in "biufc" and not is_bfloat16(dtype):
        raise TypeError(f"{caller}: a tensor holds booleans or numbers, got dtype {dtype}")


def accumulator(dtype: DType) -> DType:
    """The dtype to add up in: sums of 16-bit floats stall after a few hundred terms."""
    return FLOAT32 if dtype in HALVES else dtype
