"""Families on a bounded interval."""

from __future__ import annotations

from minigrad._base.dtypes import Array
from minigrad._ops import exp, expm1, log, log1p, logaddexp, where
from minigrad._ops._probability import betainc, betaincinv, betaln
from minigrad.distributions._formulas.special import cdf_between, in_float64, log1mexp, log_zero_where, times


def _in_unit_interval(x: Array, log_density: Array) -> Array:
    return log_zero_where((x < 0) | (x > 1), log_density)


def uniform_logpdf(x: Array, low: Array, high: Array) -> Array:
    return where(x == x, log_zero_where((x < low) | (x > high), -log(high - low)), x)


def uniform_cdf(x: Array, low: Array, high: Array) -> Array:
    return cdf_between(x, low, high, (x - low) / (high - low))


def uniform_ppf(p: Array, low: Array, high: Array) -> Array:
    return where(p < 0.5, low + p * (high - low), high - (1 - p) * (high - low))


@in_float64
def beta_logpdf(x: Array, a: Array, b: Array) -> Array:
    return _in_unit_interval(x, times(a - 1, log(x)) + times(b - 1, log1p(-x)) - betaln(a, b))


@in_float64
def beta_cdf(x: Array, a: Array, b: Array) -> Array:
    return cdf_between(x, 0, 1, betainc(a, b, x))


@in_float64
def beta_ppf(p: Array, a: Array, b: Array) -> Array:
    return betaincinv(a, b, p)


def kumaraswamy_logpdf(x: Array, a: Array, b: Array) -> Array:
    return _in_unit_interval(x, log(a * b) + times(a - 1, log(x)) + times(b - 1, log1mexp(a * log(x))))


def kumaraswamy_cdf(x: Array, a: Array, b: Array) -> Array:
    return cdf_between(x, 0, 1, -expm1(b * log1mexp(a * log(x))))


def kumaraswamy_ppf(p: Array, a: Array, b: Array) -> Array:
    return exp(log1mexp(log1p(-p) / b) / a)


# The continuous Bernoulli has a density proportional to exp(t x). Its formulas are 0 / 0 at t = 0.


def _log_integral(t: Array) -> Array:
    """`log(expm1(t) / t)`."""
    s = t * t
    far = where(t > 0, t, 0) + log1mexp(-abs(t)) - log(abs(t))
    return where(s < 1e-3, t / 2 + s * (1 / 24 - s * (1 / 2880 - s / 181440)), far)


@in_float64
def continuous_bernoulli_logpdf(x: Array, t: Array) -> Array:
    return _in_unit_interval(x, t * x - _log_integral(t))


@in_float64
def continuous_bernoulli_cdf(x: Array, t: Array) -> Array:
    return cdf_between(x, 0, 1, x * exp(_log_integral(t * x) - _log_integral(t)))


@in_float64
def continuous_bernoulli_ppf(p: Array, t: Array) -> Array:
    far = where(abs(t) < 1, log1p(p * expm1(t)), logaddexp(log1p(-p), log(p) + t)) / t
    return where(abs(t) < 1e-5, p + p * (1 - p) * t * (1 / 2 + (1 - 2 * p) * t / 6), far)


@in_float64
def continuous_bernoulli_mean(t: Array) -> Array:
    s = t * t
    return where(s < 1e-3, 1 / 2 + t * (1 / 12 - s * (1 / 720 - s / 30240)), -1 / expm1(-t) - 1 / t)


@in_float64
def continuous_bernoulli_variance(t: Array) -> Array:
    s = t * t
    return where(s < 1e-3, 1 / 12 - s * (1 / 240 - s / 6048), 1 / s - exp(-abs(t)) / expm1(-abs(t)) ** 2)
