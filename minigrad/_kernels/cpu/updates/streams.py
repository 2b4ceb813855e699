"""Vectors from and to arrays that a kernel knows only by their addresses, in a table of `_kernels.tables`.

Kernels have no 16-bit floats, so a pointer to uint16 means float16 here and one to int16 means bfloat16. Both
are read as float32 and rounded to nearest even, by integer arithmetic that any CPU has.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import AbstractContextManager

import numpy as np

from minigrad._base.dtypes import FLOAT16, HALVES, Array, DType
from minigrad._kernels.cpu.runtime.jit import inline
from minigrad._kernels.cpu.runtime.memory import CACHE_LINE
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    Vector,
    advance,
    below,
    copy,
    elements,
    itemsize,
    lanes,
    length,
    likely,
    load,
    prefetch,
    reinterpret,
    scratch,
    store,
    where,
    zeros,
)
from minigrad._kernels.tables import Lists, Table, flat_table

CHUNK = 8192  # elements in an item
AHEAD = 2048  # bytes to prefetch ahead, since the CPU's own prefetcher pauses at every page
_INFINITY, _REBIAS = 0x7F800000, (127 - 15) << 23  # as float32 bits; the gap between the two exponents


def _copy(targets: list[Array], sources: list[Array]) -> None:
    for target, source in zip(targets, sources, strict=True):
        np.copyto(target, source)


def table_of(lists: Lists, *, read_only: Collection[int]) -> AbstractContextManager[Table]:
    return flat_table(lists, CHUNK, _copy, read_only=read_only)


def like(dtype: DType) -> Array:
    """An empty array that tells a kernel the type of some others."""
    return np.empty(0, (np.uint16 if dtype == FLOAT16 else np.int16) if dtype in HALVES else dtype)


@inline
def locate(table: Array, item: int) -> tuple[int, int, int]:
    """The row that has chunk `item`, and where in its arrays that begins and ends."""
    row, count = 0, len(table)
    while count > 1:
        if np.intp(table[row + count // 2, 0]) <= item:
            row += count // 2
        count -= count // 2
    begin = (item - np.intp(table[row, 0])) * CHUNK
    return row, begin, min(begin + CHUNK, np.intp(table[row, 1]))  # type: ignore[return-value]


@inline
def _widen(stored: Vector) -> Vector:
    if itemsize(stored) > 2:
        return stored
    bits = stored.view(np.uint16).astype(np.int32)
    if stored.dtype == np.int16:
        return (bits << 16).view(np.float32)
    size = bits & 0x7FFF
    normal = (size << 13) + where(size < 0x7C00, _REBIAS, 2 * _REBIAS).astype(np.int32)
    subnormal = (size.astype(np.float32) * 2.0**-24).view(np.int32)
    return (where(size < 0x400, subnormal, normal) | (bits & 0x8000) << 16).view(np.float32)


@inline
def _nearest(bits: Vector, dropped: int) -> Vector:
    return bits + (2 ** (dropped - 1) - 1) + (bits >> dropped & 1) >> dropped


@inline
def _narrow(value: Vector, to: Pointer) -> Vector:
    if itemsize(to) > 2:
        return value
    bits = value.view(np.int32)
    size = bits & 0x7FFFFFFF
    if to.dtype == np.int16:
        return where(size <= _INFINITY, _nearest(bits, 16), 0x7FC0).astype(np.int16)
    # The floats from 0.5 up are spaced like float16's subnormals, so the addition does the rounding.
    subnormal = (size.view(np.float32) + 0.5).view(np.int32) & 0x7FF
    finite = where(size < 0x38800000, subnormal, _nearest(size - _REBIAS, 13))
    rounded = where(size <= _INFINITY, where(size < 0x477FF000, finite, 0x7C00), 0x7E00)  # from 65520 up
    return (rounded | bits >> 16 & 0x8000).astype(np.uint16)


@inline
def read(pointer: Pointer, i: int, end: int) -> Vector:
    """The vector at `pointer[i]`, at any alignment, with zeros for the lanes from `end` on."""
    zero, start = (
        zeros(pointer.dtype, lanes(pointer) // (2 if itemsize(pointer) == 2 else 1)),
        advance(pointer, i),
    )
    for offset in range(AHEAD, AHEAD + length(zero) * itemsize(zero), CACHE_LINE):
        prefetch(advance(reinterpret(start, np.uint8), offset))
    if likely(end - i >= length(zero)):
        return _widen(load(start, length(zero), zero))
    spare = scratch(zero, 1)
    spare[0] = zero
    copy(elements(spare), start, end - i)
    return _widen(spare[0])


@inline
def write(pointer: Pointer, i: int, end: int, vector: Vector) -> None:
    """Store `vector` at `pointer[i]`, without the lanes from `end` on."""
    stored = _narrow(vector, pointer)
    if likely(end - i >= length(stored)):
        store(advance(pointer, i), length(stored), stored)
    else:
        spare = scratch(stored, 1)
        spare[0] = stored
        copy(advance(pointer, i), elements(spare), end - i)


@inline
def as_stored(pointer: Pointer, vector: Vector) -> Vector:
    """What would be read after writing `vector` at `pointer`."""
    return _widen(_narrow(vector, pointer))


@inline
def first_lanes(vector: Vector, count: int) -> Vector:
    """`vector`, with zeros from lane `count` on."""
    return where(below(vector, count), vector, 0)
