"""float32 functions that NumPy and SciPy compute one element at a time, as vector formulas good to 5 ulp."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.dtypes import FLOAT32, FLOAT64, DType
from minigrad._kernels.cpu.language.source import inline
from minigrad._kernels.cpu.runtime import special
from minigrad._kernels.cpu.runtime.simd import Vector, copysign, fma, full, sqrt, where
from minigrad._kernels.cpu.runtime.vocabulary import cosh, erf, exp, expm1, log1p, ndtr

_ARCTAN = tuple((-1) ** k / (2 * k + 1) for k in range(10))
_TAN_EIGHTH = math.tan(math.pi / 8)


@inline
def sinh(x: Vector) -> Vector:
    near = x * special.polynomial(x * x, special.EXPM1[::2], 6)
    large = abs(x) > 40.0  # where e**x overflows first
    y = exp(abs(where(large, x * 0.5, x)))
    return where(abs(x) < 1.0, near, copysign(where(large, y * 0.5 * y, fma(y, 0.5, -0.5 / y)), x))


@inline
def arctanh(x: Vector) -> Vector:
    return copysign(log1p(abs(x) * 2.0 / (1.0 - abs(x))) * 0.5, x)


@inline
def _angle(rise: Vector, run: Vector) -> Vector:
    """In the first quadrant. It is measured from the nearest multiple of 45 degrees."""
    flat, steep = rise <= run * _TAN_EIGHTH, run <= rise * _TAN_EIGHTH
    t = where(flat, rise, where(steep, -run, rise - run)) / where(flat, run, where(steep, rise, rise + run))
    rest = t * special.polynomial(t * t, _ARCTAN, len(_ARCTAN))
    return where(flat, rest, where(steep, rest + math.pi / 2, rest + math.pi / 4))


@inline
def arctan(x: Vector) -> Vector:
    return copysign(_angle(abs(x), full(x, 1)), x)


@inline
def arcsin(x: Vector) -> Vector:
    return copysign(_angle(abs(x), sqrt(fma(-x, x, 1.0))), x)


@inline
def arccos(x: Vector) -> Vector:
    angle = _angle(sqrt(fma(-x, x, 1.0)), abs(x))
    return where(x < 0.0, math.pi - angle, angle)


@inline
def logaddexp(x: Vector, y: Vector) -> Vector:
    gap = where(x == y, 0.0, x - y)  # equal infinities are no distance apart
    return where(x > y, x, y) + special.log1p(special.decay(gap))


@inline
def hypot(x: Vector, y: Vector) -> Vector:
    a, b = x.astype(FLOAT64), y.astype(FLOAT64)
    infinite = (abs(x) == math.inf) | (abs(y) == math.inf)
    return where(infinite, math.inf, sqrt(fma(a, a, b * b)).astype(FLOAT32))


_NUMPYS: dict[Any, Any] = {
    np.expm1: expm1, np.log1p: log1p, np.sinh: sinh, np.cosh: cosh, np.arctanh: arctanh, np.arctan: arctan,
    np.arcsin: arcsin, np.arccos: arccos, np.logaddexp: logaddexp, np.hypot: hypot,
}  # fmt: skip
_SCIPYS: dict[str, Any] = {"erf": erf, "ndtr": ndtr, "expit": special.logistic}


def find(ufunc: Any, dtypes: tuple[DType, ...]) -> Callable[..., Vector] | None:
    if not isinstance(ufunc, np.ufunc) or any(dtype != FLOAT32 for dtype in dtypes):
        return None
    name = ufunc.__name__
    if getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
        return _SCIPYS.get(name)
    return _NUMPYS.get(ufunc)
