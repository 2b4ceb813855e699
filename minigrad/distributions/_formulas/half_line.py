"""Families with a lower bound."""

from __future__ import annotations

import math

from minigrad._base.dtypes import Array
from minigrad._ops import arctan2, erf, exp, expm1, gammaln, isinf, log, log1p, tan, where
from minigrad._ops._probability import (
    betainc,
    betaincinv,
    betaln,
    gammainc,
    gammaincc,
    gammainccinv,
    gammaincinv,
)
from minigrad._ops._special import _erfinv
from minigrad.distributions._formulas.real_line import cauchy_logpdf, normal_cdf, normal_logpdf, normal_ppf
from minigrad.distributions._formulas.special import cdf_between, digamma, in_float64, log_zero_where, times


def _from_zero(x: Array, log_density: Array) -> Array:
    return log_zero_where((x < 0) | isinf(x), log_density)


def _cdf(x: Array, cdf: Array) -> Array:
    return cdf_between(x, 0, math.inf, cdf)


def exponential_logpdf(x: Array, rate: Array) -> Array:
    return _from_zero(x, log(rate) - rate * x)


def exponential_cdf(x: Array, rate: Array) -> Array:
    return _cdf(x, -expm1(-rate * x))


def exponential_ppf(p: Array, rate: Array) -> Array:
    return -log1p(-p) / rate


@in_float64
def gamma_logpdf(x: Array, a: Array, rate: Array) -> Array:
    return _from_zero(x, a * log(rate) + times(a - 1, log(x)) - rate * x - gammaln(a))


@in_float64
def gamma_cdf(x: Array, a: Array, rate: Array) -> Array:
    return _cdf(x, gammainc(a, rate * x))


@in_float64
def gamma_ppf(p: Array, a: Array, rate: Array) -> Array:
    return gammaincinv(a, p) / rate


@in_float64
def gamma_entropy(a: Array, rate: Array) -> Array:
    return a - log(rate) + gammaln(a) + (1 - a) * digamma(a)


@in_float64
def gamma_kl(a: Array, rate: Array, other_a: Array, other_rate: Array) -> Array:
    shapes = gammaln(other_a) - gammaln(a) + (a - other_a) * digamma(a)
    return shapes + other_a * log(rate / other_rate) + a * (other_rate - rate) / rate


@in_float64
def inverse_gamma_logpdf(x: Array, a: Array, rate: Array) -> Array:
    return log_zero_where(x <= 0, a * log(rate) - (a + 1) * log(x) - rate / x - gammaln(a))


@in_float64
def inverse_gamma_cdf(x: Array, a: Array, rate: Array) -> Array:
    return _cdf(x, gammaincc(a, rate / x))


@in_float64
def inverse_gamma_ppf(p: Array, a: Array, rate: Array) -> Array:
    return rate / gammainccinv(a, p)


@in_float64
def inverse_gamma_entropy(a: Array, rate: Array) -> Array:
    return a + log(rate) + gammaln(a) - (1 + a) * digamma(a)


def lognormal_logpdf(x: Array, loc: Array, scale: Array) -> Array:
    return log_zero_where(x <= 0, normal_logpdf(log(x), loc, scale) - log(x))


def lognormal_cdf(x: Array, loc: Array, scale: Array) -> Array:
    return _cdf(x, normal_cdf(log(x), loc, scale))


def lognormal_ppf(p: Array, loc: Array, scale: Array) -> Array:
    return exp(normal_ppf(p, loc, scale))


def half_normal_logpdf(x: Array, scale: Array) -> Array:
    return _from_zero(x, normal_logpdf(x, 0, scale) + math.log(2))


def half_normal_cdf(x: Array, scale: Array) -> Array:
    return _cdf(x, erf(x / scale / math.sqrt(2)))


def half_normal_ppf(p: Array, scale: Array) -> Array:
    return scale * math.sqrt(2) * _erfinv(p)


def half_cauchy_logpdf(x: Array, scale: Array) -> Array:
    return _from_zero(x, cauchy_logpdf(x, 0, scale) + math.log(2))


def half_cauchy_cdf(x: Array, scale: Array) -> Array:
    return _cdf(x, arctan2(x, scale) * (2 / math.pi))


def half_cauchy_ppf(p: Array, scale: Array) -> Array:
    return scale * where(p < 0.5, tan(math.pi / 2 * p), 1 / tan(math.pi / 2 * (1 - p)))


def weibull_logpdf(x: Array, scale: Array, k: Array) -> Array:
    return _from_zero(x, log(k / scale) + times(k - 1, log(x / scale)) - (x / scale) ** k)


def weibull_cdf(x: Array, scale: Array, k: Array) -> Array:
    return _cdf(x, -expm1(-((x / scale) ** k)))


def weibull_ppf(p: Array, scale: Array, k: Array) -> Array:
    return scale * (-log1p(-p)) ** (1 / k)


def pareto_logpdf(x: Array, scale: Array, alpha: Array) -> Array:
    return log_zero_where(x < scale, log(alpha / scale) - (alpha + 1) * log1p((x - scale) / scale))


def pareto_cdf(x: Array, scale: Array, alpha: Array) -> Array:
    return cdf_between(x, scale, math.inf, -expm1(-alpha * log1p((x - scale) / scale)))


def pareto_ppf(p: Array, scale: Array, alpha: Array) -> Array:
    return scale * exp(-log1p(-p) / alpha)


def _generalized_log(z: Array, c: Array) -> Array:
    """`log(1 + c z) / c`, by its series where `c` may be 0."""
    t = c * z
    return where(abs(t) < 1e-4, z * (1 - t * (1 / 2 - t * (1 / 3 - t / 4))), log1p(t) / c)


@in_float64
def generalized_pareto_logpdf(x: Array, loc: Array, scale: Array, c: Array) -> Array:
    z = (x - loc) / scale
    return log_zero_where(
        (z < 0) | isinf(z) | (c * z < -1), -times(1 + c, _generalized_log(z, c)) - log(scale)
    )


@in_float64
def generalized_pareto_cdf(x: Array, loc: Array, scale: Array, c: Array) -> Array:
    z = (x - loc) / scale
    return _cdf(z, where(c * z <= -1, 1, -expm1(-_generalized_log(z, c))))


@in_float64
def generalized_pareto_ppf(p: Array, loc: Array, scale: Array, c: Array) -> Array:
    e = -log1p(-p)
    t = times(c, e)
    return loc + scale * where(abs(t) < 1e-4, e * (1 + t * (1 / 2 + t * (1 / 6 + t / 24))), expm1(t) / c)


@in_float64
def f_logpdf(x: Array, df1: Array, df2: Array) -> Array:
    a, b, ratio = df1 / 2, df2 / 2, df1 / df2
    return _from_zero(x, a * log(ratio) + times(a - 1, log(x)) - (a + b) * log1p(ratio * x) - betaln(a, b))


@in_float64
def f_cdf(x: Array, df1: Array, df2: Array) -> Array:
    a, b, total = df1 / 2, df2 / 2, df1 * x + df2
    return _cdf(x, where(df2 / total > 1e-6, betainc(a, b, df1 * x / total), 1 - betainc(b, a, df2 / total)))


@in_float64
def f_ppf(p: Array, df1: Array, df2: Array) -> Array:
    low, high = betaincinv(df1 / 2, df2 / 2, p), betaincinv(df2 / 2, df1 / 2, 1 - p)
    return df2 / df1 * where(low < 0.999, low / (1 - low), (1 - high) / high)
