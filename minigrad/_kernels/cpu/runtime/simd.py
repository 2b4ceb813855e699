"""Explicit vectors and raw pointers for Numba, which has neither.

A vector takes the operators listed at the end of this file, and a scalar beside it stands for every lane.
Arithmetic is strict IEEE apart from `fma`, so NaN and infinity behave as they do in NumPy.

Each intrinsic receives the types of its arguments, and returns a signature and a function that emits LLVM IR.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias, cast

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from minigrad._kernels.cpu.runtime.target import REGISTERS

# What kernels handle, as far as a type checker can tell.
Vector: TypeAlias = Any
Pointer: TypeAlias = Any

VECTOR_BYTES = REGISTERS.vector_bytes
LARGEST_SCRATCH = 8 << 10  # in bytes. A kernel runs on its caller's stack, which may be small.
_I32, _I64 = ir.IntType(32), ir.IntType(64)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.dtype, self.lanes = element, lanes
        super().__init__(f"{element}x{lanes}")


class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


extending.register_model(VectorType)(_VectorModel)


def _intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], extending.intrinsic(prefer_literal=True)(define))


def _vector_of(element: Any) -> VectorType:
    return VectorType(element, VECTOR_BYTES * 8 // element.bitwidth)


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, lanes)(None))


def _as_vectors(context: Any, builder: Any, values: Any, kinds: Any, vector: VectorType) -> list[Any]:
    return [
        value
        if isinstance(kind, VectorType)
        else _repeat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        for value, kind in zip(values, kinds, strict=True)
    ]


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, VectorType)), None)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    """The mask of lanes below `count`."""
    count = builder.select(builder.icmp_signed("<", count, _I64(lanes)), count, _I64(lanes))
    numbers = ir.VectorType(_I32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, _repeat(builder, builder.trunc(count, _I32), lanes))


def _call(builder: Any, name: str, vector: Any, result: Any, *values: Any) -> Any:
    """Call the variant for `vector` of an LLVM intrinsic; `name` has {} where that goes."""
    name = name.format(f"v{vector.count}{vector.element.intrinsic_name}")
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


# Memory


@_intrinsic
def address(_: Any, array: Any, index: Any) -> Any:
    """A pointer to `array[index]`, for a tuple of leading indices."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        strides, offset = cgutils.unpack_tuple(builder, view.strides), _I64(0)
        for i, kind, stride in zip(cgutils.unpack_tuple(builder, values[1]), index, strides, strict=False):
            offset = builder.add(offset, builder.mul(context.cast(builder, i, kind, types.intp), stride))
        start = builder.bitcast(view.data, ir.IntType(8).as_pointer())
        return builder.bitcast(builder.gep(start, [offset]), view.data.type)

    return types.CPointer(array.dtype)(array, index), emit


@_intrinsic
def advance(_: Any, pointer: Any, elements: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], values[1:])

    return pointer(pointer, types.intp), emit


@_intrinsic
def scratch(_: Any, like: Any, count: Any) -> Any:
    """Stack space for a constant `count` of values like `like`. With constant indices it is registers."""
    element = types.unliteral(like)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_data_type(element)
        if context.get_abi_sizeof(kind) * count.literal_value > LARGEST_SCRATCH:
            raise ValueError("scratch: that is too much for the stack; carve it from the kernel's workspace")
        with builder.goto_entry_block():
            return builder.bitcast(builder.alloca(ir.ArrayType(kind, count.literal_value)), kind.as_pointer())

    return types.CPointer(element)(like, count), emit


@_intrinsic
def carve(_: Any, workspace: Any, like: Any, vectors: Any) -> Any:
    """A pointer to elements of `like`'s dtype, that many `vectors` into a kernel's workspace."""
    pointer = types.CPointer(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.gep(values[0], [builder.mul(values[2], _I64(VECTOR_BYTES))])
        return builder.bitcast(start, context.get_value_type(pointer))

    return pointer(workspace, like, types.intp), emit


@_intrinsic
def elements(_: Any, vectors: Any) -> Any:
    """A pointer to vectors as a pointer to their elements."""
    pointer = types.CPointer(vectors.dtype.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(pointer))

    return pointer(vectors), emit


@_intrinsic
def take_number(_: Any, counter: Any) -> Any:
    """Add 1 to the int64 at `counter` and return what it was. No two threads get the same number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", values[0], _I64(1), "monotonic")

    return types.int64(counter), emit


@_intrinsic
def itemsize(_: Any, like: Any) -> Any:
    """The element size of an array, pointer or vector. Unlike the attribute, it is known when compiling."""
    return types.intp(like), lambda *_: _I64(like.dtype.bitwidth // 8)


@_intrinsic
def lanes(_: Any, like: Any) -> Any:
    """How many elements of `like`'s dtype make a vector."""
    return types.intp(like), lambda *_: _I64(_vector_of(like.dtype).lanes)


@_intrinsic
def full(_: Any, like: Any, value: Any) -> Any:
    """A vector of `like`'s dtype with `value` in every lane."""
    vector = _vector_of(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_vectors(context, builder, values[1:], [value], vector)[0]

    return vector(like, value), emit


@_intrinsic
def load(_: Any, pointer: Any, count: Any, rest: Any) -> Any:
    """The vector `rest` with up to `count` lanes read from `pointer`. Integers are converted to floats."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, wanted, others = values
        stored = ir.VectorType(context.get_data_type(pointer.dtype), rest.lanes)
        start, align = builder.bitcast(start, stored.as_pointer()), pointer.dtype.bitwidth // 8

        def convert(value: Any) -> Any:
            return value if stored == others.type else builder.uitofp(value, others.type)

        result = cgutils.alloca_once(builder, others.type)
        with builder.if_else(builder.icmp_signed(">=", wanted, _I64(rest.lanes)), True) as (whole, part):
            with whole:
                builder.store(convert(builder.load(start, align=align)), result)
            with part:
                mask = _first_lanes(builder, wanted, rest.lanes)
                name = "llvm.masked.load.{}.p0"
                some = _call(builder, name, stored, stored, start, _I32(align), mask, stored(None))
                builder.store(builder.select(mask, convert(some), others), result)
        return builder.load(result)

    return rest(pointer, types.intp, rest), emit


@_intrinsic
def store(_: Any, pointer: Any, count: Any, vector: Any) -> Any:
    """Write up to `count` lanes of `vector` at `pointer`, converted if that points to integers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, wanted, value = values
        stored = ir.VectorType(context.get_data_type(pointer.dtype), vector.lanes)
        start, align = builder.bitcast(start, stored.as_pointer()), pointer.dtype.bitwidth // 8
        value = value if stored == value.type else builder.fptoui(value, stored)
        with builder.if_else(builder.icmp_signed(">=", wanted, _I64(vector.lanes)), True) as (whole, part):
            with whole:
                builder.store(value, start, align=align)
            with part:
                mask = _first_lanes(builder, wanted, vector.lanes)
                _call(
                    builder, "llvm.masked.store.{}.p0", stored, ir.VoidType(), value, start, _I32(align), mask
                )

    return types.void(pointer, types.intp, vector), emit


@_intrinsic
def gather(_: Any, pointer: Any, step: Any) -> Any:
    """A whole vector of elements that lie `step` apart."""
    vector = _vector_of(pointer.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = context.get_value_type(vector)(None)
        for lane in range(vector.lanes):
            element = builder.load(builder.gep(values[0], [builder.mul(values[1], _I64(lane))]))
            result = builder.insert_element(result, element, _I32(lane))
        return result

    return vector(pointer, types.intp), emit


@_intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    """Start fetching the cache line at `pointer`, which need not be valid."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        values = [builder.bitcast(values[0], cgutils.voidptr_t), _I32(0), _I32(3), _I32(1)]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), values)

    return types.void(pointer), emit


@_intrinsic
def copy(_: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy `count` elements between places that do not overlap."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cgutils.raw_memcpy(builder, *values, target.dtype.bitwidth // 8)

    return types.void(target, source, types.intp), emit


# Single registers


@_intrinsic
def register(_: Any, like: Any) -> Any:
    """Zeros in one register. It is narrower than a vector, and `load`, `store` and arithmetic follow suit."""
    vector = VectorType(like.dtype, REGISTERS.size * 8 // like.dtype.bitwidth)
    return vector(like), lambda context, *_: context.get_value_type(vector)(None)


@_intrinsic
def length(_: Any, vector: Any) -> Any:
    """The lanes of this very vector or register."""
    return types.intp(vector), lambda *_: _I64(vector.lanes)


@_intrinsic
def transpose_square(_: Any, rows: Any) -> Any:
    """Transpose in place the registers at `rows`, which are as many as each has lanes."""
    count = rows.dtype.lanes
    zipped = [lane // 2 + lane % 2 * count for lane in range(2 * count)]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = [builder.gep(values[0], [_I64(row)]) for row in range(count)]
        square = [builder.load(place) for place in places]
        halves = [ir.VectorType(_I32, count)(half) for half in (zipped[:count], zipped[count:])]
        for _ in range(count.bit_length() - 1):  # perfect shuffles
            pairs = zip(square, square[count // 2 :], strict=False)
            square = [builder.shuffle_vector(a, b, half) for a, b in pairs for half in halves]
        for value, place in zip(square, places, strict=True):
            builder.store(value, place)

    return types.void(rows), emit


# Arithmetic


@_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction where the CPU has it."""
    vector = _first_vector(a, b, c)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        values = _as_vectors(context, builder, values, signature.args, vector)
        return _call(builder, "llvm.fmuladd.{}", values[0].type, values[0].type, *values)

    return vector(a, b, c), emit


@_intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    vector = _first_vector(a, b)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_as_vectors(context, builder, values[1:], (a, b), vector))

    return vector(mask, a, b), emit


@_intrinsic
def shift_bits(_: Any, vector: Any, places: Any) -> Any:
    """Shift the bit pattern of each float left."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer = ir.IntType(vector.dtype.bitwidth)
        bits = builder.bitcast(values[0], ir.VectorType(integer, vector.lanes))
        amount = _repeat(builder, builder.trunc(values[1], integer), vector.lanes)
        return builder.bitcast(builder.shl(bits, amount), values[0].type)

    return vector(vector, types.int64), emit


@_intrinsic
def split_exponent(_: Any, vector: Any) -> Any:
    """Positive normal floats as `m * 2**e`, with `m` between the roots of 1/2 and 2. Gives `(m, e)`."""
    fraction_bits, root_half = (23, 0x3F3504F3) if vector.dtype.bitwidth == 32 else (52, 0x3FE6A09E667F3BCD)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers, floats = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.lanes), values[0].type
        bits, places = builder.bitcast(values[0], integers), integers([fraction_bits] * vector.lanes)
        e = builder.ashr(builder.sub(bits, integers([root_half] * vector.lanes)), places)
        m = builder.bitcast(builder.sub(bits, builder.shl(e, places)), floats)
        return context.make_tuple(builder, signature.return_type, [m, builder.sitofp(e, floats)])

    return types.UniTuple(vector, 2)(vector), emit


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """An intrinsic that folds a vector in half until one lane is left."""

    def reduce(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            (value,) = values
            while half := value.type.count // 2:
                picks = (ir.VectorType(_I32, half)(list(range(first, first + half))) for first in (0, half))
                value = combine(builder, *(builder.shuffle_vector(value, value, pick) for pick in picks))
            return builder.extract_element(value, _I32(0))

        return vector.dtype(vector), emit

    return _intrinsic(reduce)


sum_lanes = _reduction(lambda builder, a, b: builder.fadd(a, b))
# Says nothing dependable about NaN.
max_lanes = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


# Operators


def _define(function: Any, instruction: Callable[[Any, Any, Any], Any], *, mask: bool = False) -> None:
    def result(a: Any, b: Any) -> Any:
        vector = _first_vector(a, b)
        return VectorType(types.boolean, vector.lanes) if vector is not None and mask else vector

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _first_vector(*signature.args)
        return instruction(builder, *_as_vectors(context, builder, values, signature.args, vector))

    extending.type_callable(function)(lambda _: result)
    for operands in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        extending.lower_builtin(function, *operands)(emit)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.iadd, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), mask=True)
_define(operator.ge, lambda builder, a, b: builder.fcmp_ordered(">=", a, b), mask=True)
_define(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), mask=True)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), mask=True)
