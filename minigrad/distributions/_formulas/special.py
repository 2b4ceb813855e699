"""Special functions, and small pieces that several formulas share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from minigrad import _ops
from minigrad._base.dtypes import FLOAT64, Array, finfo
from minigrad._ops._probability import betaln, i0e, i1e
from minigrad._ops._special import _digamma as digamma
from minigrad._ops._special import _ndtr as ndtr
from minigrad.nn.functional import log_softmax, logsigmoid, one_hot, sigmoid, softmax

__all__ = [
    "betaln",
    "digamma",
    "i0e",
    "i1e",
    "log_softmax",
    "logsigmoid",
    "ndtr",
    "one_hot",
    "sigmoid",
    "softmax",
]


def times(weight: Array, logarithm: Array) -> Array:
    """`weight * logarithm`, where 0 times an infinity is 0."""
    return weight * _ops.where((weight == 0) & _ops.isinf(logarithm), 0, logarithm)


def softplus(x: Array) -> Array:
    return -logsigmoid(-x)


def clamp_probs(p: Array) -> Array:
    eps = float(finfo(p.dtype).eps)
    return _ops.clip(p, eps, 1 - eps)


def inside_unit_interval(p: Array) -> Array:
    """`p`, moved just off 0 and 1."""
    limits = finfo(p.dtype)
    return _ops.clip(p, float(limits.tiny), 1 - float(limits.eps))


def above_zero(x: Array) -> Array:
    return _ops.maximum(x, float(finfo(x.dtype).tiny))


def tolerance(x: Array) -> float:
    """How far rounding may take a sum of the last axis from 1."""
    return (
        max(1e-6, float(finfo(x.dtype).eps) * (4 + x.shape[-1] ** 0.5)) if x.dtype.kind not in "biu" else 0.5
    )


def pick(table: Array, index: Array) -> Array:
    """`table[..., index]`, with the other axes of `table` broadcast against those of `index`."""
    shape = _ops.broadcast_shapes(table.shape[:-1], index.shape)
    rows = table if table.shape[:-1] == shape else _ops.broadcast_to(table, (*shape, table.shape[-1]))
    positions = _ops.broadcast_to(index.astype("int64", copy=False), shape)[..., None]
    return _ops.take_along_axis(rows, positions, -1)[..., 0]


def in_float64(formula: Callable[..., Any]) -> Callable[..., Any]:
    """For sums of log-gammas, which cancel: float32 leaves no digit of a Poisson's at a rate of a million."""

    @functools.wraps(formula)
    def wide(*operands: Array) -> Array:
        result = formula(*(x.astype(FLOAT64, copy=False) for x in operands))
        return result.astype(operands[0].dtype, copy=False)

    return wide


def log_zero_where(outside: Array, log_density: Array) -> Array:
    return _ops.where(outside, -math.inf, log_density)


def cdf_between(x: Array, low: Any, high: Any, cdf: Array) -> Array:
    """`cdf` inside a support, and 0 and 1 beyond its ends."""
    return _ops.where(x <= low, 0, _ops.where(x >= high, 1, cdf))


def log1mexp(x: Array) -> Array:
    """`log(1 - exp(x))`."""
    return _ops.where(x > -math.log(2), _ops.log(-_ops.expm1(x)), _ops.log1p(-_ops.exp(x)))


def log1p_square(x: Array) -> Array:
    """`log(1 + x**2)`, where the square may overflow."""
    return _ops.where(abs(x) > 1e9, 2 * _ops.log(abs(x)), _ops.log1p(x * x))


def diagonal_of(matrix: Array) -> Array:
    return _ops.diagonal(matrix, 0, -2, -1)


def identity_like(matrix: Array) -> Array:
    return _ops.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def count_like(like: Array, count: int) -> Array:
    return _ops.arange(count, dtype=like.dtype, device=like.device)
