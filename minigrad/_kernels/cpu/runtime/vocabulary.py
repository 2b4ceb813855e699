"""What the kernels that `mg.compile` generates are written in: NumPy's functions, for vectors."""

from __future__ import annotations

import math
from fractions import Fraction

from minigrad._kernels.cpu.language.source import inline
from minigrad._kernels.cpu.runtime import simd, special
from minigrad._kernels.cpu.runtime.exp import LIFT, LOG2_E, LOG_2_HEAD, LOG_2_TAIL, TAYLOR
from minigrad._kernels.cpu.runtime.simd import (
    Vector,
    copysign,
    floor,
    fma,
    itemsize,
    likely,
    shift_bits,
    where,
)
from minigrad._kernels.cpu.runtime.special import at_most, polynomial

# These call the C library once for each lane.
_exact_sin, _exact_cos = simd.ufunc("exact_sin"), simd.ufunc("exact_cos")


@inline
def exp(x: Vector) -> Vector:
    """`exp.exp`, which is quicker, carried on to positive `x`."""
    places, bias, terms, limit = (23, 127, 8, 104.0) if itemsize(x) == 4 else (52, 1023, 14, 746.0)
    vanished = x <= -limit
    x = where(vanished, 0.0, at_most(x, limit))
    rounder = float((3 << (places - 1)) + bias)
    rounded = fma(x, LOG2_E, rounder)
    n = rounded - rounder
    series = polynomial(fma(n, -LOG_2_TAIL, fma(n, -LOG_2_HEAD, x)), TAYLOR, terms)
    # 2**n may be out of range at either end, so it is applied in two parts.
    lift = copysign(simd.full(x, LIFT), x)
    return where(
        vanished, 0.0, series * shift_bits(rounded - lift, places) * shift_bits(lift + rounder, places)
    )


@inline
def expm1(x: Vector) -> Vector:
    near = x * polynomial(x, special.EXPM1, 9 if itemsize(x) == 4 else 17)
    return where(abs(x) < 0.7, near, exp(x) - 1.0)


@inline
def log(x: Vector) -> Vector:
    small = x < (2.0**-100 if itemsize(x) == 4 else 2.0**-1000)
    m, n = simd.split_exponent(where(small, x * 2.0**LIFT, x))
    n = where(small, n - LIFT, n)
    found = fma(n, LOG_2_HEAD, fma(n, LOG_2_TAIL, special.log1p(m - 1.0)))
    return where((x > 0.0) & (x < math.inf), found, where(x == 0.0, -math.inf, where(x < 0.0, math.nan, x)))


@inline
def log1p(x: Vector) -> Vector:
    rounded = x + 1.0
    lost = where((rounded > 0.0) & (x < math.inf), (x - (rounded - 1.0)) / rounded, 0.0)
    return where(rounded == 1.0, x, log(rounded) + lost)


@inline
def tanh(x: Vector) -> Vector:
    below = special.expm1(at_most(abs(x), 20.0) * -2.0)
    return copysign(below / (below + 2.0), x)


@inline
def cosh(x: Vector) -> Vector:
    large = abs(x) > 40.0  # where e**x overflows first
    y = exp(abs(where(large, x * 0.5, x)))
    return where(large, y * 0.5 * y, fma(y, 0.5, 0.5 / y))


@inline
def _tail(a: Vector) -> Vector:
    a = at_most(a, 15.0 if itemsize(a) == 4 else 40.0)
    return special.gaussian(a) * special.mills_ratio(a)


@inline
def ndtr(x: Vector) -> Vector:
    tail = _tail(abs(x))
    return where(x > 0.0, 1.0 - tail, tail)


_ERF = tuple((-1) ** k * 2 / math.sqrt(math.pi) / math.factorial(k) / (2 * k + 1) for k in range(16))
_ROOT_2 = math.sqrt(2)


@inline
def erf(x: Vector) -> Vector:
    near = x * polynomial(x * x, _ERF, 8 if itemsize(x) == 4 else 16)
    return where(abs(x) < 0.75, near, copysign(fma(_tail(abs(x) * _ROOT_2), -2.0, 1.0), x))


def _parts(bits: int) -> tuple[float, ...]:
    """`-pi / 2` as a sum of four. The first three are so short that their whole multiples are exact."""
    rest, parts = Fraction("1.5707963267948966192313216916397514420985846996875529"), []
    for _ in range(3):
        unit = Fraction(2) ** (math.frexp(rest)[1] - bits)
        parts.append(rest // unit * unit)
        rest -= parts[-1]
    return tuple(-float(part) for part in (*parts, rest))


_QUARTER_32, _QUARTER_64, _MOST_RADIANS = _parts(11), _parts(40), 8192.0
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(9))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(9))


@inline
def _wave(x: Vector, quarters: float) -> Vector:
    """The sine of `x` plus some quarter turns."""
    single, n = itemsize(x) == 4, floor(fma(x, 2 / math.pi, 0.5))
    for i in range(4):
        x = fma(n, _QUARTER_32[i] if single else _QUARTER_64[i], x)
    quarter = fma(floor((n + quarters) * 0.25), -4.0, n + quarters)
    sine, cosine = (
        x * polynomial(x * x, _SINE, 5 if single else 9),
        polynomial(x * x, _COSINE, 6 if single else 9),
    )
    y = where((quarter == 1.0) | (quarter == 3.0), cosine, sine)
    return where(quarter > 1.0, -y, y)


@inline
def sin(x: Vector) -> Vector:
    y, far = where(x == 0.0, x, _wave(x, 0.0)), abs(x) > _MOST_RADIANS
    return y if likely(not simd.any_lane(far)) else where(far, _exact_sin(x), y)


@inline
def cos(x: Vector) -> Vector:
    y, far = _wave(x, 1.0), abs(x) > _MOST_RADIANS
    return y if likely(not simd.any_lane(far)) else where(far, _exact_cos(x), y)
