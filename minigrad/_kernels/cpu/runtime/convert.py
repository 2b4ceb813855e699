"""Conversions between float32 and the 16-bit floats, rounding to nearest even.

They work on the bits, without branches, so LLVM vectorises them on any CPU, with or without instructions
for 16-bit floats.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import float32, uint32

from minigrad._base.dtypes import FLOAT16, FLOAT32, Array, DType
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import address
from minigrad._kernels.strides import memory_order

BLOCK = 1024  # elements in an item, so that threads part on cache lines

# As the bits of a float32
INFINITY = 0x7F800000
SMALLEST_NORMAL, OVERFLOWS = 0x38800000, 0x477FF000  # 2**-14 and 65520, the limits of float16
REBIAS = (127 - 15) << 23  # between the two exponents


@inline
def _from_float16(half: Any) -> Any:
    size = uint32(half & 0x7FFF)
    bits = uint32((size << 13) + (2 * REBIAS if size >= 0x7C00 else REBIAS))
    subnormal = float32(float32(np.int32(size)) * float32(2.0**-24)).view(uint32)
    return uint32(subnormal if size < 0x400 else bits) | uint32((half & 0x8000) << 16)


@inline
def _to_float16(bits: Any) -> Any:
    size = uint32(bits & 0x7FFFFFFF)
    normal = uint32(uint32(size - REBIAS + 0xFFF + ((size >> 13) & 1)) >> 13)
    # The floats from 0.5 up are spaced like float16's subnormals, so the addition does the rounding.
    subnormal = uint32(float32(uint32(size).view(float32) + float32(0.5)).view(uint32) & 0x7FF)
    finite = subnormal if size < SMALLEST_NORMAL else normal
    beyond = uint32(0x7E00 if size > INFINITY else 0x7C00)
    return (finite if size < OVERFLOWS else beyond) | uint32((bits >> 16) & 0x8000)


@kernel(outputs=1)
def _widen(start: int, stop: int, out: Array, x: Array, is_float16: bool) -> None:
    first = start * BLOCK
    target, source, count = address(out, (first,)), address(x, (first,)), min(stop * BLOCK, x.size) - first
    if is_float16:
        for i in range(count):
            target[i] = _from_float16(source[i])
    else:
        for i in range(count):
            target[i] = uint32(source[i]) << 16


@kernel(outputs=2)
def _round(start: int, stop: int, out: Array, overflowed: Array, x: Array, is_float16: bool) -> None:
    first = start * BLOCK
    target, source, count = address(out, (first,)), address(x, (first,)), min(stop * BLOCK, x.size) - first
    if is_float16:
        largest = uint32(0)
        for i in range(count):
            size = uint32(source[i] & 0x7FFFFFFF)
            target[i], largest = _to_float16(source[i]), max(largest, size if size < INFINITY else uint32(0))
        if largest >= OVERFLOWS:
            overflowed[0] = True
    else:
        for i in range(count):
            bits = source[i]
            nearest, nan = uint32(bits + 0x7FFF + ((bits >> 16) & 1)), uint32(bits | 0x400000)
            target[i] = (nan if uint32(bits & 0x7FFFFFFF) > INFINITY else nearest) >> 16


def astype(x: Array, *, dtype: DType) -> Array:
    """The result keeps the order of `x` in memory."""
    order = memory_order(x)
    source = dense(x.transpose(order))
    out = memory.empty(source.shape, dtype)
    target, values = (array.ravel().view(f"u{array.itemsize}") for array in (out, source))
    work = {"count": ceil_div(x.size, BLOCK), "cost": x.size // 2}
    if dtype == FLOAT32:
        _widen.run(target, values, x.dtype == FLOAT16, **work)
    else:
        _round.run(target, overflowed := np.zeros(1, bool), values, dtype == FLOAT16, **work)
        if overflowed[0]:
            np.array(1e9, FLOAT32).astype(FLOAT16)  # NumPy warns or raises, as `np.errstate` says
    return out.transpose(np.argsort(order))
