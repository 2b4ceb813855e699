"""Draws of a given `shape`, with the dtype and device of their parameters."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad import _ops, random
from minigrad._base.dtypes import FLOAT64, Array, Shape
from minigrad._ops._probability import as_gamma_quantile
from minigrad.distributions._formulas.special import above_zero


def uniform(like: Array, *, shape: Shape) -> Array:
    """Draws between 0 and 1, and never either: a 0 moves up by half a step of the grid."""
    drawn = random.random(shape, like.dtype, device=like.device)
    return _ops.maximum(drawn, float(np.finfo(like.dtype).eps) / 4)


def by_inversion(*parameters: Array, quantile: Callable[..., Array], shape: Shape) -> Array:
    return quantile(uniform(parameters[0], shape=shape), *parameters)


def standard_normal(like: Array, *, shape: Shape) -> Array:
    return random.standard_normal(shape, like.dtype, device=like.device)


def categorical(probs: Array, *, shape: Shape) -> Array:
    totals = probs.detach().astype(FLOAT64).cumsum(-1)
    points = random.random(shape, device=probs.device) * totals[..., -1]
    if totals.ndim == 1:
        return _ops.searchsorted(totals[:-1], points, side="right")
    return (totals[..., :-1] <= points[..., None]).sum(-1)


def _on_host(name: str, like: Array, shape: Shape, *parameters: Array) -> Array:
    """NumPy's sampler, which has no gradient."""
    drawn = getattr(random, name)(*(x.detach() for x in parameters), size=shape, device=like.device)
    return drawn.astype(like.dtype, copy=False)


def standard_gamma(a: Array, *, shape: Shape) -> Array:
    drawn = above_zero(_on_host("standard_gamma", a, shape, a))
    return as_gamma_quantile(drawn, _ops.broadcast_to(a, shape))


def log_gamma(a: Array, *, shape: Shape) -> Array:
    """The logarithms of Gamma(a) draws, which for small `a` would underflow: G(a) = G(a + 1) U^(1/a)."""
    small = a < 1
    boosted = _ops.log(standard_gamma(_ops.where(small, a + 1, a), shape=shape))
    return boosted + _ops.where(small, _ops.log(uniform(a, shape=shape)) / a, 0)


def log_gamma_ratio(a: Array, b: Array, *, shape: Shape) -> Array:
    """The log-odds of Beta(a, b) draws."""
    return log_gamma(a, shape=shape) - log_gamma(b, shape=shape)


def student_t(df: Array, *, shape: Shape) -> Array:
    return standard_normal(df, shape=shape) * _ops.exp(
        (_ops.log(df / 2) - log_gamma(df / 2, shape=shape)) / 2
    )


def logistic(like: Array, *, shape: Shape) -> Array:
    u = uniform(like, shape=shape)
    return _ops.log(u) - _ops.log1p(-u)


def gumbel(like: Array, *, shape: Shape) -> Array:
    return -_ops.log(-_ops.log(uniform(like, shape=shape)))


def von_mises(loc: Array, concentration: Array, *, shape: Shape) -> Array:
    return _on_host("vonmises", loc, shape, loc, concentration)


def bernoulli(p: Array, *, shape: Shape) -> Array:
    return (random.random(shape, device=p.device) < p).astype(p.dtype)


def binomial(count: Array, p: Array, *, shape: Shape) -> Array:
    return _on_host("binomial", p, shape, count.astype("int64"), p)


def poisson(rate: Array, *, shape: Shape) -> Array:
    return _on_host("poisson", rate, shape, rate)


def negative_binomial(count: Array, logits: Array, *, shape: Shape) -> Array:
    return poisson(_on_host("standard_gamma", count, shape, count) * _ops.exp(logits), shape=shape)


def geometric(log_q: Array, *, shape: Shape) -> Array:
    wide = log_q.detach().astype(FLOAT64)
    return _ops.floor(_ops.log(uniform(wide, shape=shape)) / wide)


def multinomial(probs: Array, *, count: int, shape: Shape) -> Array:
    wide = probs.detach().astype(FLOAT64)
    drawn = random.multinomial(count, wide / wide.sum(-1, keepdims=True), shape[:-1], device=probs.device)
    return drawn.astype(probs.dtype)
