"""Families on the whole real line."""

from __future__ import annotations

import math

from minigrad._base.dtypes import Array
from minigrad._ops import arctan2, exp, expm1, isinf, log, minimum, ones_like, sign, sin, sqrt, tan, where
from minigrad._ops._probability import betainc, betaincinv, betaln, i0e, ndtri
from minigrad.distributions._formulas.special import digamma, in_float64, log1p_square, log_zero_where, ndtr

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def normal_logpdf(x: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / scale
    return -0.5 * z * z - (log(scale) + LOG_ROOT_TWO_PI)


def normal_cdf(x: Array, loc: Array, scale: Array) -> Array:
    return ndtr((x - loc) / scale)


def normal_ppf(p: Array, loc: Array, scale: Array) -> Array:
    return loc + scale * ndtri(p)


def laplace_logpdf(x: Array, loc: Array, scale: Array) -> Array:
    return -abs(x - loc) / scale - log(2 * scale)


def laplace_cdf(x: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / scale
    return where(z < 0, exp(z) / 2, 1 - exp(-z) / 2)


def laplace_ppf(p: Array, loc: Array, scale: Array) -> Array:
    return loc + scale * where(p < 0.5, log(2 * p), -log(2 * (1 - p)))


def cauchy_logpdf(x: Array, loc: Array, scale: Array) -> Array:
    return -log1p_square((x - loc) / scale) - log(math.pi * scale)


def cauchy_cdf(x: Array, loc: Array, scale: Array) -> Array:
    return arctan2(scale, loc - x) / math.pi


def cauchy_ppf(p: Array, loc: Array, scale: Array) -> Array:
    tails = sign(p - 0.5) / tan(math.pi * minimum(p, 1 - p))
    return loc + scale * where(abs(p - 0.5) < 0.25, tan(math.pi * (p - 0.5)), tails)


def gumbel_logpdf(x: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / scale
    return log_zero_where(isinf(z), -z - exp(-z) - log(scale))


def gumbel_cdf(x: Array, loc: Array, scale: Array) -> Array:
    return exp(-exp((loc - x) / scale))


def gumbel_ppf(p: Array, loc: Array, scale: Array) -> Array:
    return loc - scale * log(-log(p))


def _t_log_peak(df: Array) -> Array:
    return -log(df) / 2 - betaln(df / 2, ones_like(df) / 2)


@in_float64
def t_logpdf(x: Array, df: Array, loc: Array, scale: Array) -> Array:
    return _t_log_peak(df) - log(scale) - (df + 1) / 2 * log1p_square((x - loc) / scale / sqrt(df))


@in_float64
def t_cdf(x: Array, df: Array, loc: Array, scale: Array) -> Array:
    z, half = (x - loc) / scale, ones_like(df) / 2
    tail = betainc(df / 2, half, df / (df + z * z)) / 2
    middle = sign(z) * betainc(half, df / 2, z * z / (df + z * z)) / 2
    # The square hides the slope at the centre, where the function is a straight line.
    middle = where(abs(z) < 1e-9, z * exp(_t_log_peak(df)), middle)
    return where(abs(z) < 1, 0.5 + middle, where(z < 0, tail, 1 - tail))


@in_float64
def t_ppf(p: Array, df: Array, loc: Array, scale: Array) -> Array:
    offset, half = p - 0.5, ones_like(df) / 2
    near, far = betaincinv(half, df / 2, 2 * abs(offset)), betaincinv(df / 2, half, 2 * minimum(p, 1 - p))
    z = sign(offset) * sqrt(
        df * where((abs(offset) < 0.25) & (near < 0.5), near / (1 - near), (1 - far) / far)
    )
    return loc + scale * where(abs(offset) < 1e-9, offset / exp(_t_log_peak(df)), z)


@in_float64
def t_entropy(df: Array, scale: Array) -> Array:
    return log(scale) - _t_log_peak(df) + (df + 1) / 2 * (digamma((df + 1) / 2) - digamma(df / 2))


def von_mises_logpdf(x: Array, loc: Array, concentration: Array) -> Array:
    return -2 * concentration * sin((x - loc) / 2) ** 2 - log(2 * math.pi * i0e(concentration))


def normal_kl(loc: Array, scale: Array, other_loc: Array, other_scale: Array) -> Array:
    log_ratio = log(scale) - log(other_scale)
    return (expm1(2 * log_ratio) + ((loc - other_loc) / other_scale) ** 2) / 2 - log_ratio
