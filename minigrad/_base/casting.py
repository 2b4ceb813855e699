"""Changing an array's dtype."""

from __future__ import annotations

import numpy as np

from minigrad._base.channels_last import elementwise, is_channels_last
from minigrad._base.devices import is_gpu_array
from minigrad._base.dispatch import multi_tensor, overridable
from minigrad._base.dtypes import FLOAT32, HALVES, Array, DType
from minigrad._base.large_arrays import copy

LARGE_CAST = 16384  # elements


@overridable
def _astype(x: Array, *, dtype: DType) -> Array:
    return x.astype(dtype)


def convert(x: Array, dtype: DType) -> Array:
    """`x.astype(dtype)`. NumPy converts 16-bit floats one by one, so many of them go to a kernel."""
    if type(x) is np.ndarray:
        if x.size >= LARGE_CAST:
            return _astype(x, dtype=dtype) if x.dtype in HALVES or dtype in HALVES else copy(x, "K", dtype)
    elif is_gpu_array(x) and is_channels_last(x):
        return elementwise(lambda images: images.astype(dtype), x)
    return x.astype(dtype)


def widen(x: Array) -> Array:
    """`x` in its accumulator dtype."""
    return x if (dtype := x.dtype) is FLOAT32 or dtype not in HALVES else convert(x, FLOAT32)


def cast(x: Array, dtype: DType) -> Array:
    """`x` as `dtype`, copied only if that changes it."""
    return x if x.dtype is dtype or x.dtype == dtype else convert(x, dtype)


@multi_tensor
def copy_all(targets: list[Array], sources: list[Array]) -> None:
    """Copy each source to its target, which has the same shape, and any dtype and layout."""
    for target, source in zip(targets, sources, strict=True):
        target[...] = widen(source)
