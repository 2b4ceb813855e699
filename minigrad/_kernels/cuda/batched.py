"""Stacks of 16-bit matrices multiplied on tensor cores, with sums in float32.

CuPy's own batched product rejects bfloat16 and copies float16 to float32, so this calls cuBLAS itself.
Raw addresses leave no room for a mistake, so the first use of each dtype is checked against CuPy's answer.
"""

from __future__ import annotations

import functools
import itertools
import math
import warnings
from typing import NamedTuple

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT16, FLOAT32, HALVES, Array, DType, Shape, bfloat16

# From library_types.h and cublas_api.h.
DATA_TYPES = {FLOAT32: 0, FLOAT16: 2, bfloat16(): 14}
COMPUTE_32F, GEMM_DEFAULT = 68, -1
DISALLOW_REDUCED_PRECISION_REDUCTION = 16
LARGEST_INT = 2**31 - 1


class _Stack(NamedTuple):
    """Matrices as cuBLAS takes them. Steps count elements."""

    array: Array
    transposed: bool  # whether it is the columns that are dense
    line_step: int
    matrix_step: int


def _stack(x: Array, batch: Shape) -> _Stack:
    """`x` broadcast to `batch`, copied only if cuBLAS cannot step through it."""
    transposed = x.strides[-1] != x.itemsize and x.strides[-2] == x.itemsize
    x = x.swapaxes(-1, -2) if transposed else x
    lines, length = x.shape[-2:]
    x = cupy().broadcast_to(x, (*batch, lines, length)).reshape(-1, lines, length)
    matrix_step, line_step, step = (stride // x.itemsize for stride in x.strides)
    if step == 1 and length <= line_step <= LARGEST_INT and matrix_step >= 0:
        return _Stack(x, transposed, line_step, matrix_step)
    return _Stack(x if x.flags.c_contiguous else x.copy("C"), transposed, length, lines * length)


def _by_cublas(a: Array, b: Array, batch: Shape, dtype: DType, scale: float) -> Array:
    (rows, depth), columns, kind = a.shape[-2:], b.shape[-1], DATA_TYPES[a.dtype]
    left, right, out = _stack(a, batch), _stack(b, batch), cupy().empty((*batch, rows, columns), dtype)
    alpha, beta = np.array(scale, np.float32), np.array(0, np.float32)
    cublas, handle = cupy().cuda.cublas, cupy().cuda.get_cublas_handle()
    # Otherwise cuBLAS may split a long sum, and add the parts in 16 bits.
    cublas.setMathMode(handle, (mode := cublas.getMathMode(handle)) | DISALLOW_REDUCED_PRECISION_REDUCTION)
    try:
        # cuBLAS is column-major, so it is asked for the transpose: out.T = b.T @ a.T.
        cublas.gemmStridedBatchedEx(
            handle, int(right.transposed), int(left.transposed), columns, rows, depth,
            alpha.ctypes.data,
            right.array.data.ptr, kind, right.line_step, right.matrix_step,
            left.array.data.ptr, kind, left.line_step, left.matrix_step,
            beta.ctypes.data,
            out.data.ptr, DATA_TYPES[dtype], columns, rows * columns,
            math.prod(batch), COMPUTE_32F, GEMM_DEFAULT,
        )  # fmt: skip
    finally:
        cublas.setMathMode(handle, mode)  # the handle is CuPy's
    return out


def _by_cupy(a: Array, b: Array, dtype: DType, scale: float) -> Array:
    a, b = widen(a), widen(b)
    if scale != 1:
        a, b = (a * scale, b) if a.size <= b.size else (a, b * scale)
    return cast(a @ b, dtype)


def _agrees(dtype: DType) -> bool:
    """Whether every kind of call is right. Small whole numbers make the answers exact."""
    values = (cupy().arange(3 * 8 * 9) ** 2 % 7 - 3).astype(FLOAT32).astype(dtype).reshape(3, 8, 9)
    lefts = values[:, :4, :5], values[:, 1:6, :4].swapaxes(1, 2)
    rights = values[:, 2:7, :6], values[0, :6, 3:8].T
    same = [
        (widen(_by_cublas(a, b, (3,), result, 0.5)) == _by_cupy(a, b, FLOAT32, 0.5)).all()
        for a, b, result in itertools.product(lefts, rights, (dtype, FLOAT32))
    ]
    return bool(cupy().stack(same).all())


@functools.cache
def _trusted(device: int, dtype: DType) -> bool:
    try:
        if _agrees(dtype):
            return True
        problem = "it gave a wrong answer in a test"
    except (ImportError, AttributeError, TypeError, RuntimeError) as error:
        problem = f"{type(error).__name__}: {error}"
    warnings.warn(
        f"minigrad is multiplying stacks of {dtype} matrices in float32 on cuda:{device}, which is slower, "
        f"because cuBLAS's batched product is unusable: {problem}",
        RuntimeWarning,
        stacklevel=2,
    )
    return False


def multiply(a: Array, b: Array, dtype: DType, scale: float = 1.0) -> Array:
    """`scale * a @ b` as `dtype`, for matrices or stacks of one float dtype. 16 bits may give float32."""
    if a.dtype in HALVES and a.size and b.size:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        fits = max(math.prod(batch), *a.shape[-2:], b.shape[-1]) <= LARGEST_INT
        if fits and _trusted(a.device.id, a.dtype):
            return _by_cublas(a, b, batch, dtype, scale)
    return _by_cupy(a, b, dtype, scale)


def product(x1: Array, x2: Array) -> Array:
    if x2.ndim == 2 and x1.flags.c_contiguous:  # one tall product is faster than many small ones
        return (x1.reshape(-1, len(x2)) @ x2).reshape(*x1.shape[:-1], x2.shape[1])
    return multiply(x1, x2, x1.dtype)
