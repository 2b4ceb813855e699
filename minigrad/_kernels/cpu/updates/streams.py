"""Vectors from and to arrays that a kernel knows only by their addresses, in a table of `_kernels.tables`.

Numba has no 16-bit floats, so a pointer to uint16 means float16 here and one to int16 means bfloat16. Both
are read as float32 and rounded to nearest even, by integer arithmetic that any CPU has.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from minigrad._base.dtypes import FLOAT16, HALVES, Array, DType
from minigrad._kernels.cpu.runtime.jit import inline
from minigrad._kernels.cpu.runtime.memory import CACHE_LINE
from minigrad._kernels.cpu.runtime.simd import VectorType, _call, _first_lanes, _intrinsic, _vector_of
from minigrad._kernels.tables import Lists, Table, flat_table

CHUNK = 8192  # elements in an item
AHEAD = 2048  # bytes to prefetch ahead, since the CPU's own prefetcher pauses at every page
_I16, _I32, _I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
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


@_intrinsic
def pointer_to(_: Any, like: Any, address: Any) -> Any:
    kind = types.CPointer(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[1], context.get_value_type(kind))

    return kind(like, address), emit


def _widen(builder: Any, stored: Any, element: Any) -> Any:
    if element.bitwidth > 16:
        return stored
    words, floats = (ir.VectorType(kind, stored.type.count) for kind in (_I32, ir.FloatType()))
    bits = builder.zext(stored, words)
    if element.signed:
        return builder.bitcast(builder.shl(bits, words(16)), floats)
    size, sign = builder.and_(bits, words(0x7FFF)), builder.shl(builder.and_(bits, words(0x8000)), words(16))
    rebias = builder.select(builder.icmp_signed("<", size, words(0x7C00)), words(_REBIAS), words(2 * _REBIAS))
    normal = builder.add(builder.shl(size, words(13)), rebias)
    subnormal = builder.bitcast(builder.fmul(builder.sitofp(size, floats), floats(2.0**-24)), words)
    size = builder.select(builder.icmp_signed("<", size, words(0x400)), subnormal, normal)
    return builder.bitcast(builder.or_(size, sign), floats)


def _narrow(builder: Any, value: Any, element: Any) -> Any:
    if element.bitwidth > 16:
        return value
    words, halves = (ir.VectorType(kind, value.type.count) for kind in (_I32, _I16))
    bits = builder.bitcast(value, words)
    size = builder.and_(bits, words(0x7FFFFFFF))

    def nearest(x: Any, dropped: int) -> Any:
        odd = builder.and_(builder.lshr(x, words(dropped)), words(1))
        return builder.lshr(builder.add(builder.add(x, words(2 ** (dropped - 1) - 1)), odd), words(dropped))

    def below(bound: int, yes: Any, no: Any) -> Any:
        return builder.select(builder.icmp_signed("<", size, words(bound)), yes, no)

    if element.signed:
        return builder.trunc(below(_INFINITY + 1, nearest(bits, 16), words(0x7FC0)), halves)
    # The floats from 0.5 up are spaced like float16's subnormals, so the addition does the rounding.
    shifted = builder.bitcast(builder.fadd(builder.bitcast(size, value.type), value.type(0.5)), words)
    finite = below(
        0x38800000, builder.and_(shifted, words(0x7FF)), nearest(builder.sub(size, words(_REBIAS)), 13)
    )
    rounded = below(0x477FF000, finite, below(_INFINITY + 1, words(0x7C00), words(0x7E00)))  # from 65520 up
    sign = builder.and_(builder.lshr(bits, words(16)), words(0x8000))
    return builder.trunc(builder.or_(rounded, sign), halves)


def _prefetch(builder: Any, start: Any, size: int) -> None:
    """The bytes need not exist."""
    for offset in range(0, size, CACHE_LINE):
        values = [builder.gep(start, [_I64(offset)]), _I32(0), _I32(3), _I32(1)]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), values)


@_intrinsic
def read(_: Any, pointer: Any, i: Any, end: Any) -> Any:
    """The vector at `pointer[i]`, at any alignment, with zeros for the lanes from `end` on."""
    vector = _vector_of(types.float32 if pointer.dtype.bitwidth == 16 else pointer.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(context.get_data_type(pointer.dtype), vector.lanes)
        start, count = builder.gep(values[0], [values[1]]), builder.sub(values[2], values[1])
        _prefetch(
            builder,
            builder.gep(builder.bitcast(start, cgutils.voidptr_t), [_I64(AHEAD)]),
            vector.lanes * pointer.dtype.bitwidth // 8,
        )
        result, spare = cgutils.alloca_once(builder, kind), cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", count, _I64(vector.lanes)), True) as (whole, part):
            with whole:
                builder.store(builder.load(builder.bitcast(start, kind.as_pointer()), align=1), result)
            with part:
                builder.store(kind(None), spare)
                cgutils.raw_memcpy(
                    builder, builder.bitcast(spare, start.type), start, count, pointer.dtype.bitwidth // 8
                )
                builder.store(builder.load(spare), result)
        return _widen(builder, builder.load(result), pointer.dtype)

    return vector(pointer, types.intp, types.intp), emit


@_intrinsic
def write(_: Any, pointer: Any, i: Any, end: Any, vector: Any) -> Any:
    """Store `vector` at `pointer[i]`, without the lanes from `end` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = _narrow(builder, values[3], pointer.dtype)
        start, count = builder.gep(values[0], [values[1]]), builder.sub(values[2], values[1])
        spare = cgutils.alloca_once(builder, stored.type)
        with builder.if_else(builder.icmp_signed(">=", count, _I64(vector.lanes)), True) as (whole, part):
            with whole:
                builder.store(stored, builder.bitcast(start, stored.type.as_pointer()), align=1)
            with part:
                builder.store(stored, spare)
                cgutils.raw_memcpy(
                    builder, start, builder.bitcast(spare, start.type), count, pointer.dtype.bitwidth // 8
                )

    return types.void(pointer, types.intp, types.intp, vector), emit


@_intrinsic
def as_stored(_: Any, pointer: Any, vector: Any) -> Any:
    """What would be read after writing `vector` at `pointer`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _widen(builder, _narrow(builder, values[1], pointer.dtype), pointer.dtype)

    return vector(pointer, vector), emit


@_intrinsic
def cast_like(_: Any, like: Any, vector: Any) -> Any:
    """`vector` with the same lanes, in the float dtype of the array or vector `like`."""
    result = VectorType(like.dtype, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convert = builder.fpext if like.dtype.bitwidth > vector.dtype.bitwidth else builder.fptrunc
        return values[1] if result == vector else convert(values[1], context.get_value_type(result))

    return result(like, vector), emit


@_intrinsic
def first_lanes(_: Any, vector: Any, count: Any) -> Any:
    """`vector`, with zeros from lane `count` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(_first_lanes(builder, values[1], vector.lanes), values[0], values[0].type(None))

    return vector(vector, types.intp), emit


def _elementwise(name: str) -> Any:
    def apply(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _call(builder, f"llvm.{name}.{{}}", values[0].type, values[0].type, *values)

        return vector(vector), emit

    return _intrinsic(apply)


root, magnitude = _elementwise("sqrt"), _elementwise("fabs")
