"""Sums whose error does not grow with their length.

NumPy adds pairwise only along the axis that is innermost in memory. Along the others it keeps one running
total, which in float32 drifts after some thousands of terms and stalls at 2**24 of them.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import normalize_axis_tuple

from minigrad._base.casting import cast, widen
from minigrad._base.devices import is_gpu_array
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import FLOAT64, FLOATS, HALVES, Array, DType, DTypeLike, Shape, accumulator
from minigrad._base.large_arrays import LARGE_MOVE, accumulate, reduce

# Running totals of up to this many terms are left as NumPy has them. Longer ones are cut into blocks.
LONGEST, BLOCK = 1024, 256
# The same for products and scattered sums, which cost more to cut up.
STRETCH = 4096
# With smaller operands, BLAS is done before a kernel has started.
SMALLEST_MATRIX = 16384
# From this many multiplications it wakes its own threads, which then spin against ours for a long while.
THREADED_PRODUCT = 1 << 19
_ON_HOST = (np.ndarray, np.generic)
_add_up: Any = np.add.reduce
_normalized = functools.lru_cache(maxsize=256)(normalize_axis_tuple)
SINGLES = frozenset(map(np.dtype, (np.float32, np.complex64)))


def double(dtype: DType) -> DType:
    return np.promote_types(dtype, FLOAT64)


@functools.lru_cache(maxsize=256)
def _split_axes(shape: Shape, strides: Shape, axes: Shape) -> tuple[Shape, Shape]:
    """Those of `axes` that NumPy adds pairwise, and those that it steps along, innermost first."""
    order = sorted((i for i in range(len(shape)) if shape[i] > 1), key=lambda i: abs(strides[i]))
    run: list[int] = []
    # NumPy is free to place a broadcast axis anywhere.
    for i in order if len(order) == 1 or all(strides[i] for i in order) else ():
        if i not in axes or (run and strides[i] != strides[run[-1]] * shape[run[-1]]):
            break
        run.append(i)
    return tuple(run), tuple([i for i in order if i in axes and i not in run])


def is_long(x: Array, axes: Shape) -> bool:
    """Whether a sum along `axes` has enough terms in single precision to drift, in some layout."""
    return (
        x.size > LONGEST
        and accumulator(x.dtype) in SINGLES
        and math.prod([x.shape[i] for i in axes]) > LONGEST
    )


def drifts(x: Array, axes: Shape) -> bool:
    """Whether NumPy's own sum of the raw array `x` would keep a long running total in single precision."""
    return (
        is_long(x, axes)
        and math.prod([x.shape[i] for i in _split_axes(x.shape, x.strides, axes)[1]]) > LONGEST
    )


def add_up(x: Array, axis: int | Shape | None, keepdims: bool = False, dtype: DTypeLike = None) -> Array:
    """`x.sum`, for raw arrays and Tensors."""
    if type(x) is ndarray and (
        x.size <= LONGEST or (type(axis) is int and x.shape[axis] <= LONGEST and x.size < LARGE_MOVE)
    ):
        return _add_up(x, axis, dtype, None, keepdims)
    if type(x) is not ndarray and not (is_gpu_array(x) and (x.size > LONGEST or x.dtype in HALVES)):
        return x.sum(axis=axis, dtype=dtype, keepdims=keepdims)
    axes = tuple(range(x.ndim)) if axis is None else _normalized(axis, x.ndim)
    own = x.dtype if dtype is None else np.dtype(dtype)
    if type(x) is not ndarray and x.dtype in FLOATS and own in FLOATS:
        total = _sum_axes(x, axes=axes, dtype=own)
    elif own in SINGLES and drifts(x, axes):
        total = _in_blocks(x, axes, own).astype(own)
    else:
        return _plain_sum(x, axes, dtype, keepdims)
    return total if keepdims else total.squeeze(axes)


@overridable
def _sum_axes(x: Array, *, axes: Shape, dtype: DType) -> Array:
    """A GPU's sum of floats, with `keepdims`. 16 bits are added up in float32."""
    x, wide = widen(x), accumulator(dtype)
    if wide in SINGLES and drifts(x, axes):
        return cast(_in_blocks(x, axes, wide), dtype)
    return cast(x.sum(axis=axes, dtype=wide, keepdims=True), dtype)


def add_up_as(x: Array, axes: Shape, dtype: DType) -> Array:
    """`add_up` in `x`'s accumulator dtype, rounded to `dtype`. A GPU does that without widening `x` first."""
    if type(x) is not ndarray and is_gpu_array(x) and x.dtype in FLOATS and dtype in FLOATS:
        return add_up(x, axes, dtype=dtype if x.dtype in HALVES else None).astype(dtype, copy=False)
    return cast(add_up(widen(x), axes), dtype)


def _plain_sum(x: Array, axes: Shape, dtype: DTypeLike, keepdims: bool) -> Array:
    if dtype is None or (dtype == x.dtype and x.dtype.kind == "f"):
        return reduce(np.add, x, axes, keepdims)
    return x.sum(axis=axes, dtype=dtype, keepdims=keepdims)


@functools.lru_cache(maxsize=256)
def filled(shape: int | Shape, value: float, dtype: DType) -> Array:
    """A small constant, made once. A product with ones is NumPy's quickest way to a short sum."""
    array = np.full(shape, value, dtype)
    array.flags.writeable = False
    return array


def spread(x: Array, shape: Shape) -> Array:
    """`np.broadcast_to`, for the gradient of a sum. Filling a small array is many times quicker."""
    if math.prod(shape) > LONGEST or not issubclass(type(x), _ON_HOST):
        return np.broadcast_to(x, shape)
    copies = np.empty(shape, x.dtype)
    copies[...] = x
    return copies


def _in_blocks(x: Array, axes: Shape, dtype: DType) -> Array:
    """Short sums in `dtype`, which are as fast as NumPy's, added up in double precision."""
    inner, outer = _split_axes(x.shape, x.strides, axes)
    size = BLOCK
    for cut in outer:
        if x.shape[cut] > size:
            break
        inner += (cut,)
        size //= x.shape[cut]
    blocks, before = x.shape[cut] // size, (slice(None),) * cut
    head, tail = x[(*before, slice(blocks * size))], x[(*before, slice(blocks * size, None))]
    head = head.reshape((*x.shape[:cut], blocks, size, *x.shape[cut + 1 :]))
    within = (cut + 1, *(i + (i > cut) for i in inner))
    parts = [_plain_sum(head, within, dtype, True).squeeze(cut + 1)]
    if tail.size:
        parts.append(tail.sum(axis=(cut, *inner), dtype=dtype, keepdims=True))
    first, *rest = (part.sum(axis=axes, dtype=double(dtype), keepdims=True) for part in parts)
    return sum(rest, first)


def running_sum(x: Array, axis: int, dtype: DTypeLike = None) -> Array:
    """`x.cumsum`, for raw arrays and Tensors."""
    own = x.dtype if dtype is None else dtype
    if x.shape[axis] <= LONGEST or own not in SINGLES or not (type(x) is np.ndarray or is_gpu_array(x)):
        return accumulate(np.add, x, axis, dtype)
    return cast(accumulate(np.add, cast(x, double(own)) if type(x) is ndarray else x, axis, double(own)), own)


def dots(x1: Array, x2: Array) -> Array:
    """`np.vecdot` of NumPy arrays. BLAS too keeps running totals, though several."""
    if not (x1.ndim and x1.shape[-1:] == x2.shape[-1:] and _long_product(x1, x2)):
        return np.vecdot(x1, x2)
    (a, rest_a), (b, rest_b) = _stretches(x1), _stretches(x2)
    parts = np.vecdot(a, b)
    return (parts.sum(-1, double(parts.dtype)) + np.vecdot(rest_a, rest_b)).astype(parts.dtype)


def matrix_product(x1: Array, x2: Array) -> Array:
    """`x1 @ x2`. BLAS works in blocks by itself, except where one operand is a single row or column."""
    if not (_long_product(x1, x2) and x1.ndim <= 2 and x2.ndim <= 2 and len(x2) in (x1.size, x2.size)):
        return x1 @ x2
    (a, rest_a), (b, rest_b) = _stretches(np.atleast_2d(x1)), _stretches(np.atleast_2d(x2.T))
    parts = a.transpose(1, 0, 2) @ b.transpose(1, 2, 0)
    total = parts.sum(0, double(parts.dtype)) + rest_a @ rest_b.T
    return total.astype(parts.dtype).reshape(x1.shape[:-1] + x2.shape[1:])


def _long_product(x1: Array, x2: Array) -> bool:
    return x1.shape[-1] > 4 * STRETCH and type(x1) is np.ndarray and np.result_type(x1, x2) in SINGLES


def _stretches(x: Array) -> tuple[Array, Array]:
    """The last axis cut into two, and what is left over."""
    count = x.shape[-1] // STRETCH
    return x[..., : count * STRETCH].reshape(*x.shape[:-1], count, STRETCH), x[..., count * STRETCH :]


def crowded(key: tuple[Any, ...]) -> bool:
    """Whether an index may name one element so often that its total would drift."""
    if len(key) == 1 and getattr(key[0], "size", 0) <= STRETCH:
        return False
    indices = [index for index in key if getattr(index, "ndim", 0) and index.dtype != bool]
    if math.prod([index.size for index in indices]) <= STRETCH:
        return False
    count = math.prod(np.broadcast_shapes(*(index.shape for index in indices)))
    if any(map(is_gpu_array, indices)):  # counting would wait for the GPU
        return count > 16 * STRETCH
    # Indices that agree in their low 16 bits are counted together, which errs on the safe side.
    return all(np.bincount(i.astype(np.uint16).ravel()).max() * (count // i.size) > STRETCH for i in indices)
