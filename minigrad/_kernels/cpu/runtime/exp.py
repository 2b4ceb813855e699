"""A vectorised exponential and logarithm, since the C library takes one element at a time."""

from __future__ import annotations

import math

from minigrad._kernels.cpu.language.source import inline
from minigrad._kernels.cpu.runtime.simd import Vector, fma, full, itemsize, shift_bits, split_exponent, where

LOG2_E = 1 / math.log(2)
# log(2) in two parts. The first has so few bits that its product with any exponent is exact.
LOG_2_HEAD, LOG_2_TAIL = 355 / 512, -2.1219444005469057e-4
TAYLOR = tuple(1 / math.factorial(power) for power in range(14))
ARTANH = tuple(2 / power for power in range(1, 22, 2))
LIFT = 64  # 2**n may be subnormal, so it is built this many powers too big
DROP = 2.0**-LIFT


@inline
def exp(x: Vector) -> Vector:
    """`e**x` to about an ulp, for `x <= 0` or NaN."""
    single = itemsize(x) == 4
    fraction_bits, exponent_bias, degree, vanishes = (
        (23, 127, 7, -104.0) if single else (52, 1023, 13, -746.0)
    )
    # Lanes that will be 0 skip the calculation, because underflow is very slow on some CPUs.
    vanished = x <= vanishes
    x = where(vanished, 0.0, x)

    # e**x = 2**n * e**r. Adding `rounder` rounds to a whole n and leaves its exponent field in the low bits.
    rounder = float((3 << (fraction_bits - 1)) + exponent_bias + LIFT)
    rounded = fma(x, LOG2_E, rounder)
    n = rounded - rounder
    r = fma(n, -LOG_2_TAIL, fma(n, -LOG_2_HEAD, x))
    series = full(x, TAYLOR[degree])
    for power in range(degree - 1, -1, -1):
        series = fma(series, r, TAYLOR[power])
    return where(vanished, 0.0, series * shift_bits(rounded, fraction_bits) * DROP)


@inline
def log(x: Vector) -> Vector:
    """The natural logarithm to about two ulps."""
    degree = 4 if itemsize(x) == 4 else 10
    small = x <= DROP  # lifted, in case it is subnormal
    m, n = split_exponent(x * where(small, full(x, 1 / DROP), 1.0))
    n = where(small, n - LIFT, n)
    # log(m) = 2 artanh(s)
    s = (m - 1) / (m + 1)
    series = full(x, ARTANH[degree])
    for power in range(degree - 1, -1, -1):
        series = fma(series, s * s, ARTANH[power])
    finite = fma(n, LOG_2_HEAD, fma(n, LOG_2_TAIL, s * series))
    positive = where(x == math.inf, x, finite)
    return where(x > 0, positive, where(x == 0, full(x, -math.inf), math.nan))


@inline
def log1p(x: Vector) -> Vector:
    """`log(1 + x)` for finite `x > -1`, corrected for what the addition rounded away."""
    rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded
