"""NumPy's answers, for the ufuncs and dtypes where CuPy's differ or do not compile."""

from __future__ import annotations

import functools
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.devices import NEGATIVE_POWER, cupy, device_of, flag_fault, is_gpu_array, move, to_host
from minigrad._base.dtypes import HALVES, Array, DType

# CUDA statements that set `result` from `a` and `b`, which have type A: float for 16-bit floats.
# CuPy rounds the quotient before its floor, so that 1.0 // 0.1 is 10 and 1e10 % 3 is 0.
_FLOAT_DIVMOD = """
    A rest = fmod(a, b), whole = (a - rest) / b;
    if (rest == 0) rest = copysign(A(0), b);
    else if ((b < 0) != (rest < 0)) rest += b, whole -= 1;
"""
_FLOAT = {
    "remainder": _FLOAT_DIVMOD + "result = rest",
    "floor_divide": _FLOAT_DIVMOD
    + """
        const A below = floor(whole);
        result = b == 0 ? a / b : whole == 0 ? copysign(A(0), a / b) : below + (whole - below > A(0.5))
    """,
    "ldexp": "result = ldexp(a, int(max(min((long long)b, 65536LL), -65536LL)))",
    "logaddexp2": "result = a == b ? a + 1 : fmax(a, b) + log1p(exp2(-fabs(a - b))) * A(1.4426950408889634)",
}
_HALF = {
    "arctan2": "result = atan2(a, b)",
    "copysign": "result = copysign(a, b)",
    "hypot": "result = hypot(a, b)",
    "nextafter": """
        unsigned short bits;
        T next = x;
        memcpy(&bits, &next, 2);
        if (a != b) bits = a == 0 ? (b > 0 ? 1 : 0x8001) : (a < b) == (a > 0) ? bits + 1 : bits - 1;
        memcpy(&next, &bits, 2);
        result = isnan(a) || isnan(b) ? a + b : A(next)
    """,
}
_INTEGER = {
    "fmod": "result = b == 0 || (b < 0 && b == A(-1)) ? 0 : a % b",
    "left_shift": "result = (unsigned long long)b < 8 * sizeof(A) ? (unsigned long long)a << b : 0",
    "right_shift": "result = (unsigned long long)b < 8 * sizeof(A) ? a >> b : a < 0 ? A(-1) : 0",
    "lcm": """
        typedef unsigned long long Size;
        const Size p = a < 0 ? -Size(a) : a, q = b < 0 ? -Size(b) : b;
        Size divisor = p;
        for (Size rest = q, next; rest; rest = next) next = divisor % rest, divisor = rest;
        result = divisor ? p / divisor * q : 0
    """,
}
_COMPLEX = {
    "divide": "result = isinf(b.real()) != isinf(b.imag()) && !isnan(b) && isfinite(a) ? A(0) : a / b",
    "reciprocal": "result = isinf(a.real()) != isinf(a.imag()) && !isnan(a) ? A(0) : A(1) / a",
    "expm1": """
        const auto half = sin(a.imag() / 2);
        result = A(expm1(a.real()) * cos(a.imag()) - 2 * half * half, exp(a.real()) * sin(a.imag()))
    """,
    "sign": """
        const auto u = a.real(), v = a.imag(), size = hypot(u, v);
        if (isinf(u) != isinf(v)) result = isinf(u) ? A(u > 0 ? 1 : -1, 0) : A(0, v > 0 ? 1 : -1);
        else result = size == 0 ? A(0) : A(u / size, v / size)
    """,
}
_BODY = string.Template("typedef $working A; const A a(x); $second; A result; $formula; z = T(result)")


@functools.cache
def _kernel(module: Any, name: str, formula: str, is_half: bool, binary: bool) -> Any:
    other = "U" if name == "ldexp" else "T"
    second = "" if not binary else "const U b = y" if other == "U" else "const A b(y)"
    body = _BODY.substitute(working="float" if is_half else "T", second=second, formula=formula)
    return module.ElementwiseKernel(f"T x, {other} y" if binary else "T x", "T z", body, f"minigrad_{name}")


def _integer_power(base: Array, exponent: Array) -> Array:
    if is_gpu_array(exponent):
        flag_fault(exponent < 0, NEGATIVE_POWER)
    elif exponent < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    return cupy().power(base, exponent)


def _of_truth_values(name: str, *operands: Array) -> Array:
    return getattr(cupy(), name)(*(x != 0 for x in operands))


def _on_host(ufunc: Any, x: Array) -> Array:
    return move(np.asarray(ufunc(to_host(x))), device_of(x))


def replacement(ufunc: Any, dtype: DType) -> Callable[..., Array] | None:
    """What to call in place of CuPy's `ufunc`, on operands of exactly the dtypes of NumPy's loop."""
    name, is_half = ufunc.__name__, dtype in HALVES
    formulas = {"f": _FLOAT, "i": _INTEGER, "u": _INTEGER, "c": _COMPLEX}.get(dtype.kind, {})
    if formula := (_FLOAT | _HALF if is_half else formulas).get(name):
        return lambda *operands: _kernel(cupy(), name, formula, is_half, ufunc.nin == 2)(*operands)
    if name == "power" and dtype.kind == "i":
        return _integer_power
    if dtype.kind != "c":
        return None
    if name.startswith("logical_"):
        return functools.partial(_of_truth_values, name)
    return functools.partial(_on_host, ufunc) if name in ("erf", "erfc", "ndtr") else None
