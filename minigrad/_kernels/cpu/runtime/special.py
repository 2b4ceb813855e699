"""Vectorised relatives of the exponential, each good to a few ulp on the range that it states."""

from __future__ import annotations

import math

from minigrad._kernels.cpu.language.source import inline
from minigrad._kernels.cpu.runtime.exp import exp
from minigrad._kernels.cpu.runtime.simd import Vector, fma, full, itemsize, where

# The series of (e**x - 1) / x in x, and of atanh(s) / s in s**2.
EXPM1 = tuple(1 / math.factorial(power + 1) for power in range(17))
ATANH = tuple(1 / (2 * power + 1) for power in range(17))
# Chebyshev fits to (a + 4) * mills_ratio(a) in (a - 4) / (a + 4), until `gaussian` underflows: a = 15 and 40.
MILLS_32 = (
    0.755285139, -0.607896594, 0.387136683, -0.186523307, 0.0604061855, -0.00752540242, -0.00352097282,
    0.00156688169, 0.000188996519, -0.000125558386,
)  # fmt: skip
MILLS_64 = (
    0.7552851304157515, -0.6078966419718909, 0.3871374007422045, -0.1865218579597869, 0.0603965748913666,
    -0.007540188962745412, -0.003479692374093425, 0.0016308184012054894, 0.00013334435888957092,
    -0.00023109449502025509, -1.908383391891129e-06, 3.514262282776373e-05, 7.164693602343691e-07,
    -5.914153207769086e-06, -6.273715787514704e-07, 1.0106593524647588e-06, 2.648837433367094e-07,
    -1.4340795532318193e-07, -7.503821538179396e-08, 7.351899004014276e-09, 1.1627945885955583e-08,
    2.137304001281681e-09,
)  # fmt: skip


@inline
def magnitude(x: Vector) -> Vector:
    return where(x > 0.0, x, 0.0 - x)


@inline
def at_least(x: Vector, low: float) -> Vector:
    """Keeps NaN."""
    return where(low > x, low, x)


@inline
def at_most(x: Vector, high: float) -> Vector:
    """Keeps NaN."""
    return where(x > high, high, x)


@inline
def polynomial(x: Vector, coefficients: tuple[float, ...], terms: int) -> Vector:
    total = full(x, coefficients[terms - 1])
    for power in range(terms - 2, -1, -1):
        total = fma(total, x, coefficients[power])
    return total


@inline
def decay(x: Vector) -> Vector:
    """`e**-|x|`."""
    return exp(where(x > 0.0, 0.0 - x, x))


@inline
def logistic(x: Vector) -> Vector:
    e = decay(x)
    return where(x > 0.0, 1.0, e) / (1.0 + e)


@inline
def logistic_slope(x: Vector) -> Vector:
    e = decay(x)
    return e / fma(e, e + 2.0, 1.0)


@inline
def expm1(x: Vector) -> Vector:
    """`e**x - 1`, for `x <= 0`."""
    return where(x > -0.7, x * polynomial(x, EXPM1, 9 if itemsize(x) == 4 else 17), exp(x) - 1.0)


@inline
def log1p(x: Vector) -> Vector:
    """`log(1 + x)`, for `0 <= x <= 1`. That is `2 * atanh(x / (2 + x))`."""
    twice = x / fma(x, 0.5, 1.0)
    return twice * polynomial(twice * twice * 0.25, ATANH, 8 if itemsize(x) == 4 else 17)


@inline
def gaussian(x: Vector) -> Vector:
    """`e**(-x * x / 2)`, for finite `x * x`. Rounding the square would cost the tails their last digits."""
    square = x * x
    rounded = exp(square * -0.5)
    return fma(rounded, fma(x, x, square * -1.0) * -0.5, rounded)


@inline
def mills_ratio(a: Vector) -> Vector:
    """The normal distribution's mass beyond `a`, over `gaussian(a)`, for `0 <= a <= 40`."""
    inverse = 1.0 / (a + 4.0)
    t = (a - 4.0) * inverse
    return inverse * (polynomial(t, MILLS_32, 10) if itemsize(a) == 4 else polynomial(t, MILLS_64, 22))
