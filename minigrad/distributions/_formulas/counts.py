"""Families of counts. A chance of success comes as `log_p` and `log_q`, of it and of its complement."""

from __future__ import annotations

import math

from minigrad._base.dtypes import Array
from minigrad._ops import exp, expm1, floor, gammaln, isinf, log, log1p, where
from minigrad._ops._probability import betainc, betaln, gammaincc
from minigrad.distributions._formulas.special import cdf_between, in_float64, log_zero_where, times


def _cdf(k: Array, most: Array, cdf: Array) -> Array:
    return cdf_between(floor(k), -1, most, cdf)


def bernoulli_logpmf(k: Array, log_p: Array, log_q: Array) -> Array:
    """Between 0 and 1, this is minus the cross-entropy."""
    return log_zero_where((k < 0) | (k > 1), times(k, log_p) + times(1 - k, log_q))


def bernoulli_cdf(k: Array, log_p: Array, log_q: Array) -> Array:
    return _cdf(k, 1, exp(log_q))


@in_float64
def binomial_logpmf(k: Array, n: Array, log_p: Array, log_q: Array) -> Array:
    ways = where((k == 0) | (k == n), 0, -log1p(n) - betaln(n - k + 1, k + 1))
    return log_zero_where((k < 0) | (k > n), ways + times(k, log_p) + times(n - k, log_q))


@in_float64
def binomial_cdf(k: Array, n: Array, log_p: Array, log_q: Array) -> Array:
    return _cdf(k, n, betainc(n - floor(k), floor(k) + 1, exp(log_q)))


def geometric_logpmf(k: Array, log_p: Array, log_q: Array) -> Array:
    return log_zero_where(k < 0, log_p + times(k, log_q))


def geometric_cdf(k: Array, log_p: Array, log_q: Array) -> Array:
    return _cdf(k, math.inf, -expm1((floor(k) + 1) * log_q))


@in_float64
def negative_binomial_logpmf(k: Array, n: Array, log_p: Array, log_q: Array) -> Array:
    """`k` successes before `n` failures."""
    ways = where(k == 0, 0, -log(n + k) - betaln(n, k + 1))
    return log_zero_where((k < 0) | isinf(k), ways + times(k, log_p) + times(n, log_q))


@in_float64
def negative_binomial_cdf(k: Array, n: Array, log_p: Array, log_q: Array) -> Array:
    return _cdf(k, math.inf, where(n == 0, 1, betainc(n, floor(k) + 1, exp(log_q))))


@in_float64
def poisson_logpmf(k: Array, rate: Array) -> Array:
    return log_zero_where((k < 0) | isinf(k), times(k, log(rate)) - rate - gammaln(k + 1))


@in_float64
def poisson_cdf(k: Array, rate: Array) -> Array:
    return _cdf(k, math.inf, gammaincc(floor(k) + 1, rate))


@in_float64
def multinomial_logpmf(k: Array, log_p: Array) -> Array:
    return gammaln(k.sum(-1) + 1) + (times(k, log_p) - gammaln(k + 1)).sum(-1)
