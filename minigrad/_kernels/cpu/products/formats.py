"""Reading weights that are stored in fewer bits than the float32 they are multiplied in.

Kernels have no 16-bit floats. To them a bfloat16 is a uint16, and a float16 an int16.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dtypes import FLOAT16, FLOAT32, HALVES, Array
from minigrad._kernels.cpu.language.blocks import Blocks
from minigrad._kernels.cpu.language.source import inline, intrinsic
from minigrad._kernels.cpu.llvm import target
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    Vector,
    address,
    itemsize,
    length,
    load,
    register,
    reinterpret,
    store,
    where,
    zeros,
)

# Elsewhere LLVM would call a library that may be missing.
CONVERTS_FLOAT16 = target.has("f16c") or target.has("neon")


def _stored(dtype: Any) -> Any:
    return np.int16 if dtype == FLOAT16 else np.uint16 if dtype in HALVES else dtype


@inline
def locate(array: Array, index: tuple[int, ...]) -> Pointer:
    """`address`, for an array of any format."""
    return reinterpret(address(array, index), _stored(array.dtype))


@inline
def step(array: Array, axis: int) -> int:
    """A stride in elements."""
    return int(array.strides[axis] // itemsize(array))


@inline
def unravel(index: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) < 2:
        return (index,) * len(shape)
    return (*unravel(index // shape[-1], shape[:-1]), index % shape[-1])


@intrinsic
def _extend(code: Blocks, bits: Vector) -> Vector:
    kind = f"<{bits.lanes} x half>"
    halves = code.read(f"bitcast {bits} to {kind}", None)
    return code.read(f"fpext {kind} {halves.name} to <{bits.lanes} x float>", FLOAT32, bits.lanes)


@inline
def _from_float16(halves: Vector) -> Vector:
    if CONVERTS_FLOAT16:
        return _extend(halves)
    bits, rebias = halves.astype(np.int32), 127 - 15 << 23
    size = bits & 0x7FFF
    normal = (size << 13) + where(size >= 0x7C00, 2 * rebias, rebias).astype(np.int32)
    subnormal = (size.astype(np.float32) * 2.0**-24).view(np.int32)
    return (where(size < 0x400, subnormal, normal) | bits >> 31 << 31).view(np.float32)


@inline
def read(pointer: Pointer, count: int, zero: Vector) -> Vector:
    """Up to `count` elements of any format, as a vector like `zero`."""
    if itemsize(pointer) != 2:
        return load(pointer, count, zero)
    bits = load(pointer, count, zeros(pointer.dtype, length(zero)))
    if pointer.dtype.kind == "i":
        return _from_float16(bits)
    return (bits.astype(np.uint32) << 16).view(np.float32)


@inline
def scale_and_shift(
    out: Array, top: int, bottom: int, left: int, right: int, scale: Array, bias: Array
) -> None:
    """Multiply a block of a result by its weights' `scale`, and add `bias`. Either may be empty."""
    zero = register(out)
    for i in range(top, bottom if scale.size + bias.size else top):
        for j in range(left, right, length(zero)):
            values = load(address(out, (i, j)), right - j, zero)
            if scale.size:
                values *= load(address(scale, (j,)), right - j, zero)
            if bias.size:
                values += load(address(bias, (j,)), right - j, zero)
            store(address(out, (i, j)), right - j, values)
