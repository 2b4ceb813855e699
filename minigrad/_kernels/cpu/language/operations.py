"""Operators, indexing and the built-in functions, on values that are not all constants.

Scalars follow Python: integers are widened to 64 bits, where they wrap, and `//` and `%` round down. A zero
divisor is taken as 1. Vectors keep their dtype. Indices are not checked, and never count from the end.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.dtypes import FLOAT64, DType
from minigrad._kernels.cpu.language.source import intrinsic
from minigrad._kernels.cpu.language.values import (
    NUMBERS,
    Pointer,
    Strided,
    cast,
    combine,
    common,
    dtype_of,
    is_constant,
)
from minigrad._kernels.cpu.llvm.code import BOOL, INDEX, Code, Register, literal
from minigrad._kernels.cpu.llvm.scalars import call, compute, convert

_UNSIGNED = np.dtype(np.uint64)


class Range(NamedTuple):
    start: Any
    stop: Any
    step: Any


def promote(code: Code, *values: Any) -> list[Register]:
    dtype, lanes = common(values)
    if lanes == 1 and dtype.kind in "iu":
        unsigned = all(dtype_of(x).kind == "u" or (type(x) is int and x >= 0) for x in values)
        dtype = _UNSIGNED if unsigned and _UNSIGNED in map(dtype_of, values) else INDEX
    return [cast(code, x, dtype, lanes) for x in values]


def apply(kind: str, code: Code, *values: Any) -> Register:
    """What `scalars.compute` calls `kind`, in the type that holds all of `values`."""
    operands = promote(code, *values)
    return compute(code, kind, operands[0].dtype, *operands)


def _arithmetic(kind: str, code: Code, *values: Any) -> Register:
    return apply(kind, code, *(cast(code, x, INDEX) if dtype_of(x) == BOOL else x for x in values))


add, subtract, multiply = (functools.partial(_arithmetic, kind) for kind in ("add", "subtract", "multiply"))
less = functools.partial(apply, "less")


def truth(code: Code, x: Any) -> bool | Register:
    if not isinstance(x, Register):
        return bool(x)
    if x.lanes > 1:
        raise TypeError("a vector is neither true nor false; use `where`")
    return cast(code, x, BOOL)


def select(code: Code, condition: Register, a: Any, b: Any) -> Any:
    def choose(pair: Any) -> Register:
        dtype, lanes = (None, 1) if getattr(pair[0], "dtype", 0) is None else common(pair)
        lanes = max(lanes, condition.lanes)
        x, y = pair if dtype is None else (cast(code, x, dtype, lanes) for x in pair)
        return code.read(f"select {condition}, {x}, {y}", dtype, lanes)

    return combine(choose, [a, b])


def _plus(code: Code, a: Any, b: Any) -> Any:
    """Tuples are joined, and a pointer moves on by so many elements."""
    return a.advance(code, b) if isinstance(a, Pointer) else a + b if type(a) is tuple else add(code, a, b)


def _floating(code: Code, x: Any) -> Any:
    return x if dtype_of(x).kind == "f" else cast(code, x, FLOAT64)


def _divide(code: Code, a: Any, b: Any) -> Register:
    return apply("divide", code, a if common([a, b])[0].kind == "f" else _floating(code, a), b)


def _divmod(code: Code, a: Any, b: Any) -> tuple[Register, Register]:
    a, b = promote(code, a, b)
    if a.dtype.kind == "f":
        raise TypeError("// and % are for integers")
    b = select(code, apply("equal", code, b, 0), literal(1, b.dtype), b)
    quotient, rest = apply("divide", code, a, b), apply("fmod", code, a, b)
    opposite = less(code, apply("bitwise_xor", code, rest, b), 0)
    over = apply("bitwise_and", code, opposite, apply("not_equal", code, rest, 0))
    return select(code, over, (subtract(code, quotient, 1), add(code, rest, b)), (quotient, rest))  # type: ignore[no-any-return]


def _power(code: Code, a: Any, b: Any) -> Register:
    if type(b) is int and 0 < b <= 4:
        return functools.reduce(functools.partial(multiply, code), [a] * b)  # type: ignore[no-any-return]
    return apply("power", code, _floating(code, a), b)


def _extreme(wins: Any, code: Code, *values: Any) -> Any:
    """As in Python, a NaN stays only if it comes first."""
    return functools.reduce(lambda a, b: select(code, OPERATIONS[wins](code, b, a), b, a), values)


def _absolute(code: Code, x: Register) -> Any:
    if x.dtype.kind == "f":
        return apply("absolute", code, x)
    return select(code, less(code, x, 0), apply("negative", code, x), x)


def _library(name: str, code: Code, x: Register) -> Register:
    x = _floating(code, x)
    return call(code, f"llvm.{name}.f{8 * x.dtype.itemsize}", x.dtype, x)


def _convert(dtype: DType, code: Code, x: Register) -> Register:
    return cast(code, x, dtype)


def _range(code: Code, *bounds: Any) -> Range:
    return Range(0, bounds[0], 1) if len(bounds) == 1 else Range(*(*bounds, 1)[:3])


@intrinsic
def address(code: Code, array: Strided, index: tuple[Any, ...]) -> Pointer:
    """A pointer to `array[index]`, for a tuple of leading indices."""
    pointer = array.data
    for i, stride in zip(index, array.strides, strict=False):
        if isinstance(i, NUMBERS) and i < 0:
            raise IndexError("a kernel's indices cannot be negative")
        pointer = pointer.advance(code, multiply(code, i, stride), "i8")
    return pointer


def _getitem(code: Code, x: Any, index: Any) -> Any:
    if isinstance(x, Pointer):
        return x.advance(code, index).load(code)
    if isinstance(x, Strided) and isinstance(index, slice):
        if index.step is not None:
            raise TypeError("a kernel's slices have no step")
        start, stop = index.start or 0, x.shape[0] if index.stop is None else index.stop
        length = _extreme(
            operator.gt, code, subtract(code, _extreme(operator.lt, code, stop, x.shape[0]), start), 0
        )
        return Strided(address(code, x, (start,)), (length, *x.shape[1:]), x.strides)
    if isinstance(x, Strided):
        index = index if type(index) is tuple else (index,)
        at, used = address(code, x, index), len(index)
        return at.load(code) if used == x.ndim else Strided(at, x.shape[used:], x.strides[used:])
    if is_constant(index):
        return x[index]
    result = x[0]
    for place in range(1, len(x)):
        result = select(code, apply("equal", code, index, place), x[place], result)
    return result


def setitem(code: Code, x: Pointer | Strided, index: Any, value: Any) -> None:
    if isinstance(x, Pointer):
        return x.advance(code, index).store(code, value)
    index = index if type(index) is tuple else (index,)
    if len(index) != x.ndim:
        raise IndexError("a kernel writes one element at a time")
    address(code, x, index).store(code, value)


def attribute(code: Code, x: Any, name: str) -> Any:
    if isinstance(x, Strided) and name == "size":
        return functools.reduce(functools.partial(multiply, code), x.shape or (1,))
    if isinstance(x, Register) and name == "view":
        return intrinsic(lambda code, dtype: convert(code, "bitcast", x, np.dtype(dtype)))
    if isinstance(x, Register) and name == "astype":
        return intrinsic(lambda code, dtype: cast(code, x, np.dtype(dtype)))
    return getattr(x, name)


_UFUNCS = {
    operator.and_: "bitwise_and", operator.or_: "bitwise_or", operator.xor: "bitwise_xor",
    operator.invert: "invert", operator.neg: "negative", operator.lshift: "left_shift",
    operator.rshift: "right_shift", operator.lt: "less", operator.le: "less_equal", operator.eq: "equal",
    operator.ne: "not_equal", math.copysign: "copysign",
}  # fmt: skip
_TYPES: tuple[Any, ...] = (
    bool,
    int,
    float,
    np.float32,
    np.float64,
    *(np.dtype(code).type for code in "bhilqBHILQ"),
)
OPERATIONS: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(apply, kind) for function, kind in _UFUNCS.items()},
    **{kind: functools.partial(_convert, np.dtype(kind)) for kind in _TYPES},
    **{
        function: functools.partial(_library, function.__name__)
        for function in (math.exp, math.log, math.sqrt)
    },
    operator.add: _plus,
    operator.sub: subtract,
    operator.mul: lambda code, a, b: a * b if type(a) is tuple else multiply(code, a, b),
    operator.truediv: _divide,
    operator.floordiv: lambda code, a, b: _divmod(code, a, b)[0],
    operator.mod: lambda code, a, b: _divmod(code, a, b)[1],
    operator.pow: _power,
    operator.gt: lambda code, a, b: less(code, b, a),
    operator.ge: lambda code, a, b: apply("less_equal", code, b, a),
    operator.not_: lambda code, x: not x if type(x) is tuple else apply("invert", code, truth(code, x)),
    operator.getitem: _getitem,
    divmod: _divmod,
    abs: _absolute,
    min: functools.partial(_extreme, operator.lt),
    max: functools.partial(_extreme, operator.gt),
    len: lambda code, x: x.shape[0] if isinstance(x, Strided) else len(x),
    range: _range,
    math.isnan: lambda code, x: apply("not_equal", code, x, x),
    math.isfinite: lambda code, x: less(code, _absolute(code, x), math.inf),
    math.floor: lambda code, x: cast(code, apply("floor", code, x), INDEX),
}
