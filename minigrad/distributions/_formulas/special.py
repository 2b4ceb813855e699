"""Special functions, and small pieces that several formulas share."""

from __future__ import annotations

from minigrad import _ops
from minigrad._base.dtypes import Array, finfo
from minigrad._ops._special import _digamma as digamma
from minigrad._ops._special import _ndtr as ndtr
from minigrad.nn.functional import log_softmax, logsigmoid, one_hot, sigmoid, softmax

__all__ = ["digamma", "log_softmax", "logsigmoid", "ndtr", "one_hot", "sigmoid", "softmax"]


def times(weight: Array, logarithm: Array) -> Array:
    """`weight * logarithm`, where 0 times an infinity is 0."""
    return weight * _ops.where((weight == 0) & _ops.isinf(logarithm), 0, logarithm)


def softplus(x: Array) -> Array:
    return -logsigmoid(-x)


def clamp_probs(p: Array) -> Array:
    eps = float(finfo(p.dtype).eps)
    return _ops.clip(p, eps, 1 - eps)


def inside_unit_interval(p: Array) -> Array:
    """`p`, moved off 0 and 1 by as little as its dtype allows."""
    limits = finfo(p.dtype)
    return _ops.clip(p, float(limits.tiny), 1 - float(limits.eps) / 2)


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
