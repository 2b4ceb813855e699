"""Explicit vectors and raw pointers, for kernels.

A vector takes Python's operators, `view` and `astype`, and a scalar beside it stands for every lane.
Arithmetic is strict IEEE apart from `fma`, so NaN and infinity behave as they do in NumPy.
"""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np

from minigrad._kernels.cpu.language import operations, values
from minigrad._kernels.cpu.language.blocks import Blocks
from minigrad._kernels.cpu.language.operations import address as address
from minigrad._kernels.cpu.language.source import inline, intrinsic
from minigrad._kernels.cpu.language.values import cast
from minigrad._kernels.cpu.llvm.code import BOOL, BYTE, INDEX, Register, literal, type_of
from minigrad._kernels.cpu.llvm.target import REGISTERS

# What kernels handle, as far as a type checker can tell.
Vector: TypeAlias = Any
Pointer: TypeAlias = Any

VECTOR_BYTES = REGISTERS.vector_bytes
LARGEST_SCRATCH = 8 << 10  # in bytes. A kernel runs on its caller's stack, which may be small.
_I32 = np.dtype(np.int32)


# Sizes, which are constants


def itemsize(like: Any) -> int:
    """The element size of an array, pointer or vector."""
    return int(like.dtype.itemsize)


def lanes(like: Any) -> int:
    """How many elements of `like`'s dtype make a vector."""
    return VECTOR_BYTES // itemsize(like)


def length(vector: Vector) -> int:
    """The lanes of this very vector or register."""
    return int(vector.lanes)


# Making vectors


@intrinsic
def full(code: Blocks, like: Any, value: Any) -> Vector:
    """`value` in every lane of a vector like that one, or of an array's or pointer's dtype."""
    return cast(code, value, like.dtype, like.lanes if isinstance(like, Register) else lanes(like))


def zeros(dtype: Any, count: int) -> Vector:
    return literal(0, np.dtype(dtype), count)


def register(like: Any) -> Vector:
    """Zeros in one register. It is narrower than a vector, and `load`, `store` and arithmetic follow suit."""
    return zeros(like.dtype, REGISTERS.size // itemsize(like))


def _lane_numbers(count: int) -> Vector:
    return Register(f"<{', '.join(f'i32 {lane}' for lane in range(count))}>", _I32, count)


@inline
def below(vector: Vector, count: int) -> Vector:
    """The mask of the first `count` lanes."""
    return _lane_numbers(length(vector)) < min(count, length(vector))


# Memory


@intrinsic
def advance(code: Blocks, pointer: Pointer, elements: Any) -> Pointer:
    return pointer.advance(code, elements)


@intrinsic
def scratch(code: Blocks, like: Any, count: int) -> Pointer:
    """Stack space for a constant `count` of values like `like`. With constant indices it is registers."""
    if isinstance(like, values.Pointer):
        pointer, size = values.Pointer(Register(""), like.dtype, like.lanes, like.depth + 1), 8
    else:
        pointer = values.Pointer(Register(""), *values.common([like]))
        size = pointer.dtype.itemsize * pointer.lanes
    if size * count > LARGEST_SCRATCH:
        raise ValueError("scratch: that is too much for the stack; carve it from the kernel's workspace")
    return values.combine(lambda _: code.allocate(pointer.element, count, min(size, 64)), [pointer])


@intrinsic
def carve(code: Blocks, workspace: Pointer, like: Any, vectors: Any) -> Pointer:
    """A pointer to elements of `like`'s dtype, that many `vectors` into a kernel's workspace."""
    return values.Pointer(workspace.advance(code, vectors, type_of(BYTE, VECTOR_BYTES)).register, like.dtype)


def elements(vectors: Pointer) -> Pointer:
    """A pointer to vectors as a pointer to their elements."""
    return values.Pointer(vectors.register, vectors.dtype)


def reinterpret(pointer: Pointer, dtype: Any) -> Pointer:
    return values.Pointer(pointer.register, np.dtype(dtype))


@intrinsic
def pointer_to(code: Blocks, like: Any, place: Register) -> Pointer:
    """An integer address as a pointer to `like`'s dtype."""
    return values.Pointer(code.read(f"inttoptr {place} to ptr", None), like.dtype)


@intrinsic
def take_number(code: Blocks, counter: Pointer) -> Any:
    """Add 1 to the int64 at `counter` and return what it was. No two threads get the same number."""
    return code.read(f"atomicrmw add {counter.register}, i64 1 monotonic", INDEX)


@intrinsic
def likely(code: Blocks, condition: bool | Register) -> Any:
    """`condition`, with the hint that it nearly always holds."""
    if not isinstance(condition, Register):
        return condition
    return code.read(f"call i1 @llvm.expect.i1({condition}, i1 1)", BOOL)


def _masked(name: str, vector: Register) -> str:
    return (
        f"@llvm.masked.{name}.v{vector.lanes}{vector.dtype.kind.replace('u', 'i')}{8 * itemsize(vector)}.p0"
    )


@intrinsic
def _load(code: Blocks, pointer: Pointer, count: int, mask: Register | None = None) -> Vector:
    if mask is None:
        return code.load(pointer.register, pointer.dtype, count, changes=True)
    zero = literal(0, BYTE if pointer.dtype == BOOL else pointer.dtype, count)
    text = (
        f"call {zero.type} {_masked('load', zero)}({pointer.register}, i32 {itemsize(zero)}, {mask}, {zero})"
    )
    return code.read(text, zero.dtype, count)


@intrinsic
def _store(code: Blocks, pointer: Pointer, vector: Register, mask: Register | None = None) -> None:
    x = cast(code, vector, pointer.dtype)
    if mask is None:
        return code.store(pointer.register, x)
    x = cast(code, x, BYTE) if x.dtype == BOOL else x
    code.write(f"call void {_masked('store', x)}({x}, {pointer.register}, i32 {itemsize(x)}, {mask})")


@inline
def load(pointer: Pointer, count: int, rest: Vector) -> Vector:
    """The vector `rest` with up to `count` lanes read from `pointer`, and converted to its dtype."""
    if likely(count >= length(rest)):
        return _load(pointer, length(rest)).astype(rest.dtype)
    mask = below(rest, count)
    return where(mask, _load(pointer, length(rest), mask).astype(rest.dtype), rest)


@inline
def store(pointer: Pointer, count: int, vector: Vector) -> None:
    """Write up to `count` lanes of `vector` at `pointer`, converted to its dtype."""
    if likely(count >= length(vector)):
        _store(pointer, vector)
    else:
        _store(pointer, vector, below(vector, count))


@intrinsic
def prefetch(code: Blocks, pointer: Pointer, to_write: bool = False) -> None:
    """Start fetching the cache line at `pointer`, which need not be valid."""
    code.write(f"call void @llvm.prefetch.p0({pointer.register}, i32 {int(to_write)}, i32 3, i32 1)")


@intrinsic
def copy(code: Blocks, target: Pointer, source: Pointer, count: Any) -> None:
    """Copy `count` elements between places that do not overlap."""
    size = operations.multiply(code, count, itemsize(target))
    code.write(f"call void @llvm.memcpy.p0.p0.i64({target.register}, {source.register}, {size}, i1 0)")


# Moving lanes


@intrinsic
def join(code: Blocks, scalars: tuple[Register, ...]) -> Vector:
    return code.join(scalars)


@intrinsic
def shuffle(code: Blocks, a: Register, b: Register, order: Any) -> Vector:
    """The lanes that a constant `order` names, counting through `a` and then `b`."""
    mask = f"<{len(order)} x i32> <{', '.join(f'i32 {lane}' for lane in order)}>"
    return code.read(f"shufflevector {a}, {b}, {mask}", a.dtype, len(order))


@intrinsic
def transpose_square(code: Blocks, rows: Pointer) -> None:
    """Transpose in place the registers at `rows`, which are as many as each has lanes."""
    count = rows.lanes
    zipped = [lane // 2 + lane % 2 * count for lane in range(2 * count)]
    places = [rows.advance(code, row) for row in range(count)]
    square = [place.load(code) for place in places]
    for _ in range(count.bit_length() - 1):  # perfect shuffles
        pairs = zip(square, square[count // 2 :], strict=False)
        square = [shuffle(code, a, b, half) for a, b in pairs for half in (zipped[:count], zipped[count:])]
    for x, place in zip(square, places, strict=True):
        place.store(code, x)


@intrinsic
def halves(code: Blocks, vector: Register) -> tuple[Vector, Vector]:
    half = vector.lanes // 2
    return code.shuffle(vector, range(half)), code.shuffle(vector, range(half, vector.lanes))


@inline
def sum_lanes(vector: Vector) -> Any:
    a, b = halves(vector)
    return (a + b).astype(vector.dtype) if length(a) == 1 else sum_lanes(a + b)


@inline
def max_lanes(vector: Vector) -> Any:
    """Says nothing dependable about NaN."""
    a, b = halves(vector)
    return where(a > b, a, b) if length(a) == 1 else max_lanes(where(a > b, a, b))


@intrinsic
def any_lane(code: Blocks, mask: Register) -> Any:
    return code.read(f"call i1 @llvm.vector.reduce.or.v{mask.lanes}i1({mask})", BOOL)


# Arithmetic


def ufunc(kind: str) -> Any:
    """What `scalars.compute` calls `kind`, for kernels."""
    return intrinsic(functools.partial(operations.apply, kind))


# `fma` is `a * b + c`, in one instruction where the CPU has it.
fma, sqrt, floor, copysign = map(ufunc, ("fma", "sqrt", "floor", "copysign"))


@intrinsic
def where(code: Blocks, mask: bool | Register, a: Any, b: Any) -> Vector:
    return operations.select(code, cast(code, mask, BOOL), a, b)


def _integers(vector: Vector) -> Any:
    return np.dtype(f"i{itemsize(vector)}")


@inline
def shift_bits(vector: Vector, places: int) -> Vector:
    """Shift the bit pattern of each float left."""
    return (vector.view(_integers(vector)) << places).view(vector.dtype)


@inline
def split_exponent(vector: Vector) -> tuple[Vector, Vector]:
    """Positive normal floats as `m * 2**e`, with `m` between the roots of 1/2 and 2. Gives `(m, e)`."""
    places, root_half = (23, 0x3F3504F3) if itemsize(vector) == 4 else (52, 0x3FE6A09E667F3BCD)
    bits = vector.view(_integers(vector))
    e = bits - root_half >> places
    return (bits - (e << places)).view(vector.dtype), e.astype(vector.dtype)
