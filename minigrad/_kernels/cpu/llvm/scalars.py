"""NumPy's ufuncs as instructions, lane by lane. Arithmetic is strict IEEE apart from "fma"."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad._base.dtypes import FLOAT32, FLOAT64, DType
from minigrad._kernels.cpu.llvm.code import BOOL, INDEX, Code, Register, literal, type_of
from minigrad._kernels.cpu.llvm.target import REGISTERS

# For floats, signed integers, unsigned integers and booleans.
_BINARY = {
    "add": ("fadd", "add", "add", "or"),
    "subtract": ("fsub", "sub", "sub", None),
    "multiply": ("fmul", "mul", "mul", "and"),
    "divide": ("fdiv", "sdiv", "udiv", None),  # integers round to zero, and must not overflow
    "fmod": (None, "srem", "urem", None),
    "bitwise_and": (None, "and", "and", "and"),
    "bitwise_or": (None, "or", "or", "or"),
    "bitwise_xor": (None, "xor", "xor", "xor"),
    "left_shift": (None, "shl", "shl", None),  # by less than the width
    "right_shift": (None, "ashr", "lshr", None),
}
_COMPARISONS = {
    "less": ("olt", "slt", "ult", "ult"),
    "less_equal": ("ole", "sle", "ule", "ule"),
    "equal": ("oeq", "eq", "eq", "eq"),
    "not_equal": ("une", "ne", "ne", "ne"),
}
_INTRINSICS = {
    "absolute": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "rint",
    "copysign": "copysign", "fma": "fmuladd",
}  # fmt: skip
VECTOR_MATH = ("exp", "expm1", "log", "log1p", "tanh", "cosh", "sin", "cos", "erf", "ndtr")
# The C library computes these, one lane at a time.
C_MATH = {
    "arccos": "acos", "arccosh": "acosh", "arcsin": "asin", "arcsinh": "asinh", "arctan": "atan",
    "arctan2": "atan2", "arctanh": "atanh", "cbrt": "cbrt", "erfc": "erfc", "exp2": "exp2", "fmod": "fmod",
    "hypot": "hypot", "log2": "log2", "log10": "log10", "nextafter": "nextafter", "power": "pow",
    "sinh": "sinh", "tan": "tan", "ldexp": "ldexp", "logb": "logb", "exact_sin": "sin", "exact_cos": "cos",
}  # fmt: skip
_INT32 = np.dtype(np.int32)


def compute(code: Code, kind: str, dtype: DType, *args: Register) -> Register:
    """The ufunc `kind`, or a "cast", "where" or "fma", with a result of `dtype`. Scalars fill every lane."""
    lanes = max([x.lanes for x in args])
    args = tuple([code.splat(x, lanes) for x in args])
    a, b, column = args[0], args[-1], "fiub".index(args[0].dtype.kind)
    floating = column == 0
    if kind in _BINARY and (instruction := _BINARY[kind][column]):
        return code.emit(f"{instruction} {a}, {b.name}", dtype, lanes, a, b)
    if kind in _COMPARISONS:
        text = f"{'fcmp' if floating else 'icmp'} {_COMPARISONS[kind][column]} {a}, {b.name}"
        return code.emit(text, BOOL, lanes, a, b)
    if kind == "where":
        return code.emit("select {}, {}, {}".format(*args), dtype, lanes, *args)
    if kind == "cast":
        return _cast(code, a, dtype)
    if kind in ("maximum", "minimum"):
        wins = compute(code, "less", BOOL, *((b, a) if kind == "maximum" else (a, b)))
        best = compute(code, "where", dtype, wins, a, b)
        return compute(code, "where", dtype, compute(code, "not_equal", BOOL, a, a), a, best)
    if kind == "negative":
        return code.emit(
            f"fneg {a}" if floating else f"sub {a.type} zeroinitializer, {a.name}", dtype, lanes, a
        )
    if kind == "invert":
        return compute(code, "bitwise_xor", dtype, a, literal(1 if dtype == BOOL else -1, dtype, lanes))
    if kind == "fma" and not floating:
        return compute(code, "add", dtype, compute(code, "multiply", dtype, *args[:2]), b)
    if kind in _INTRINSICS:
        suffix = f"v{lanes}" * (lanes > 1) + f"f{8 * dtype.itemsize}"
        return call(code, f"llvm.{_INTRINSICS[kind]}.{suffix}", dtype, *args)
    if kind in VECTOR_MATH:
        return _vector_math(code, kind, a)
    if dtype == FLOAT32 and kind in ("ldexp", "hypot"):  # which Windows has only for doubles
        wide = [_cast(code, x, FLOAT64) if x.dtype == dtype else x for x in args]
        return _cast(code, compute(code, kind, FLOAT64, *wide), dtype)
    name = kind if kind.startswith("minigrad.") else C_MATH[kind] + "f" * (dtype == FLOAT32)
    return code.join([call(code, name, dtype, *each) for each in zip(*map(code.split, args), strict=True)])


def call(code: Code, name: str, dtype: DType, *args: Register) -> Register:
    """A call of a pure function, which `loader.load` declares."""
    lanes = args[0].lanes
    return code.emit(
        f"call {type_of(dtype, lanes)} @{name}({', '.join(map(str, args))})", dtype, lanes, *args
    )


def convert(code: Code, instruction: str, x: Register, dtype: DType) -> Register:
    return code.emit(f"{instruction} {x} to {type_of(dtype, x.lanes)}", dtype, x.lanes, x)


def identity(ufunc: str, dtype: DType) -> Any:
    """What a reduction with `ufunc` starts from."""
    if ufunc not in ("maximum", "minimum"):
        return ufunc in ("multiply", "bitwise_and")
    limits: Any = np.iinfo(dtype) if dtype.kind in "iu" else None
    low, high = (0, 1) if dtype == BOOL else (limits.min, limits.max) if limits else (-math.inf, math.inf)
    return low if ufunc == "maximum" else high


def across_lanes(code: Code, ufunc: str, vectors: Sequence[Register]) -> Register:
    """All the lanes combined. Halves go pairwise, with the pieces of each power of two."""
    pieces: dict[int, list[Register]] = {}
    for x in vectors:
        sizes = [1 << bit for bit in reversed(range(x.lanes.bit_length())) if x.lanes >> bit & 1]
        for size, stop in zip(sizes, itertools.accumulate(sizes), strict=True):
            pieces.setdefault(size, []).append(code.shuffle(x, range(stop - size, stop)))
    lanes = max(pieces)
    while True:
        x = functools.reduce(functools.partial(compute, code, ufunc, vectors[0].dtype), pieces[lanes])
        if lanes == 1:
            return x
        lanes //= 2
        pieces.setdefault(lanes, []).extend(code.shuffle(x, range(i, i + lanes)) for i in (0, lanes))


def _vector_math(code: Code, kind: str, x: Register) -> Register:
    """Every width uses one formula, so equal elements stay equal. Odd widths share a wider function."""
    lanes = x.lanes
    width = 1 if lanes == 1 else max(REGISTERS.size // x.dtype.itemsize, 1 << (lanes - 1).bit_length())
    padded = code.shuffle(x, [lane % lanes for lane in range(width)])
    return code.shuffle(call(code, f"math.{kind}.{x.dtype}.{width}", x.dtype, padded), range(lanes))


def _cast(code: Code, x: Register, dtype: DType) -> Register:
    source = x.dtype
    if source == dtype:
        return x
    if dtype == BOOL:
        return compute(code, "not_equal", BOOL, x, literal(0, source, x.lanes))
    if source.kind == "f" and dtype.kind == "f":
        return convert(code, "fptrunc" if dtype == FLOAT32 else "fpext", x, dtype)
    if dtype.kind == "f":
        return convert(code, "sitofp" if source.kind == "i" else "uitofp", x, dtype)
    if source.kind == "f":
        return _to_integer(code, x, dtype)
    if source == BOOL or source.itemsize < dtype.itemsize:
        return convert(code, "sext" if source.kind == "i" else "zext", x, dtype)
    return x._replace(dtype=dtype) if source.itemsize == dtype.itemsize else convert(code, "trunc", x, dtype)


def _to_integer(code: Code, x: Register, dtype: DType) -> Register:
    """As C does it for NumPy. Out of range that is up to the CPU, which `freeze` tells LLVM to accept."""

    def rounded(instruction: str, through: DType) -> Register:
        whole = convert(code, instruction, x, through)
        return _cast(code, code.emit(f"freeze {whole}", through, x.lanes, whole), dtype)

    signed = rounded("fptosi", _INT32 if np.can_cast(dtype, _INT32) else INDEX)
    if dtype != np.uint64:
        return signed
    fits = compute(code, "less", BOOL, x, literal(2.0**63, x.dtype, x.lanes))
    return compute(code, "where", dtype, fits, signed, rounded("fptoui", dtype))
