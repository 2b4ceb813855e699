"""NumPy's and SciPy's ufuncs on staged arrays, whose dtypes are already those of the ufunc's loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.dtypes import FLOAT64
from minigrad._compiler.identities import EXACT, ROUNDED, is_small_exponent, small_power, whole_power
from minigrad._compiler.native import foreign
from minigrad._compiler.native.nodes import Unsupported
from minigrad._kernels.cpu.llvm.code import BOOL, INDEX
from minigrad._kernels.cpu.llvm.scalars import C_MATH, VECTOR_MATH

_COMPARISONS = ("less", "less_equal", "equal", "not_equal")
_BITWISE = ("invert", "bitwise_and", "bitwise_or", "bitwise_xor")
_FOR_ALL = ("add", "subtract", "multiply", "negative", "maximum", "minimum", *_BITWISE)
_FOR_FLOATS = ("divide", "absolute", "sqrt", "floor", "ceil", "trunc", "rint", "copysign")
_FROM_SCIPY = ("gammaln", "gamma", "psi", "erfinv", "logit", "ndtri")
_NEUTRAL = {"multiply": 1, "bitwise_and": True, "bitwise_or": False}


def lower(name: str, *args: Any) -> Any:
    a, b = args[0], args[-1]
    if a.dtype != b.dtype and name != "ldexp":  # such as int64 against uint64
        raise Unsupported
    if name in _NEUTRAL and (name == "multiply" or a.dtype == BOOL):
        for x, other in ((a, b), (b, a)):
            if x.number is not None and (x.number == _NEUTRAL[name] or a.dtype == BOOL):
                return other if x.number == _NEUTRAL[name] else x
    if name == "divide" and b.number == 1:
        return a
    if name == "reciprocal" and a.dtype.kind != "f":
        raise Unsupported
    if name in _COMPARISONS:
        return a.map(name, b, dtype=BOOL)
    if formula := (_FLOATS if a.dtype.kind == "f" else _INTEGERS).get(name) or _ANY.get(name):
        return formula(*args)
    if name in _FOR_ALL or (a.dtype.kind == "f" and name in (*_FOR_FLOATS, *VECTOR_MATH, *C_MATH)):
        return a.map(name, *args[1:])
    if name in _FROM_SCIPY:
        return a.astype(FLOAT64).map(foreign.special_function(name))
    raise Unsupported


def _power(x: Any, y: Any) -> Any:
    if y.number == 0:
        return x.full(x.shape, 1)
    return small_power(x, float(y.number)) if is_small_exponent(y.number) else x.map("power", y)


def _integer_power(x: Any, y: Any) -> Any:
    if y.number is None or y.number < 0:
        raise Unsupported
    return whole_power(x, int(y.number)) if y.number else x.full(x.shape, 1)


def _float_divmod(a: Any, b: Any) -> tuple[Any, Any]:
    """As Python's, whose remainder has the sign of `b`."""
    rest = np.fmod(a, b)
    differ = (rest != 0) & ((b < 0) != (rest < 0))
    exact = (a - rest) / b - differ.astype(a.dtype)
    quotient = np.floor(exact) + (exact - np.floor(exact) > 0.5).astype(a.dtype)
    quotient = (b == 0).where(a / b, (exact == 0).where(np.copysign(0, a / b), quotient))
    return quotient, differ.where(rest + b, (rest == 0).where(np.copysign(0, b), rest))


def _truncated(a: Any, b: Any) -> tuple[Any, Any]:
    """C's quotient and remainder. Dividing by 0 gives 0, and neither that nor by -1 reaches the CPU."""
    flips = b == -1 if b.dtype.kind == "i" else b.full((), False, BOOL)
    divisor = ((b == 0) | flips).where(1, b)
    return (b == 0).where(0, flips.where(-a, a.map("divide", divisor))), a.map("fmod", divisor)


def _integer_divmod(a: Any, b: Any) -> tuple[Any, Any]:
    quotient, rest = _truncated(a, b)
    differ = (rest != 0) & ((b < 0) != (rest < 0))
    return quotient - differ.astype(a.dtype), differ.where(rest + b, rest)


def _shift(name: str, a: Any, b: Any) -> Any:
    fits = (b >= 0) & (b < 8 * a.dtype.itemsize)
    beyond = -(a < 0).astype(a.dtype) if name == "right_shift" else 0
    return fits.where(a.map(name, fits.where(b, 0)), beyond)


def _flag(x: Any) -> Any:
    return x.astype(BOOL)


_ANY: dict[str, Callable[..., Any]] = {
    **EXACT,
    "logical_and": lambda a, b: _flag(a) & _flag(b),
    "logical_or": lambda a, b: _flag(a) | _flag(b),
    "logical_xor": lambda a, b: _flag(a) ^ _flag(b),
    "logical_not": lambda x: ~_flag(x),
}
_FLOATS: dict[str, Callable[..., Any]] = {
    **ROUNDED,
    "power": _power,
    "float_power": _power,
    "ldexp": lambda x, n: x.map(
        "ldexp", np.minimum(np.maximum(n.astype(INDEX), -9999), 9999).astype(np.int32)
    ),
    "floor_divide": lambda a, b: _float_divmod(a, b)[0],
    "remainder": lambda a, b: _float_divmod(a, b)[1],
    "signbit": lambda x: np.copysign(1, x) < 0,
}
# Booleans too.
_INTEGERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("floor", "ceil", "trunc"), lambda x: x),
    **dict.fromkeys(("isnan", "isinf"), lambda x: False),
    "isfinite": lambda x: True,
    "absolute": lambda x: (x < 0).where(-x, x) if x.dtype.kind == "i" else x,
    "sign": lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype),
    "power": _integer_power,
    "floor_divide": lambda a, b: _integer_divmod(a, b)[0],
    "remainder": lambda a, b: _integer_divmod(a, b)[1],
    "fmod": lambda a, b: _truncated(a, b)[1],
    "left_shift": lambda a, b: _shift("left_shift", a, b),
    "right_shift": lambda a, b: _shift("right_shift", a, b),
}
