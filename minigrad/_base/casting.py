"""Changing an array's dtype."""

from __future__ import annotations

import numpy as np

from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import FLOAT32, HALVES, Array, DType
from minigrad._base.large_arrays import copy

LARGE_CAST = 16384  # elements


@overridable
def _astype(x: Array, *, dtype: DType) -> Array:
    return x.astype(dtype)


def convert(x: Array, dtype: DType) -> Array:
    """`x.astype(dtype)`. NumPy converts 16-bit floats one by one, so many of them go to a kernel."""
    if type(x) is np.ndarray and x.size >= LARGE_CAST and (x.dtype in HALVES or dtype in HALVES):
        return _astype(x, dtype=dtype)
    return x.astype(dtype) if type(x) is not np.ndarray or x.size < LARGE_CAST else copy(x, "K", dtype)


def widen(x: Array) -> Array:
    """`x` in its accumulator dtype."""
    return x if (dtype := x.dtype) is FLOAT32 or dtype not in HALVES else convert(x, FLOAT32)


def cast(x: Array, dtype: DType) -> Array:
    """`x` as `dtype`, copied only if that changes it."""
    return x if x.dtype is dtype or x.dtype == dtype else convert(x, dtype)
