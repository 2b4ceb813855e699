"""Maps from real vectors onto the simplex and onto Cholesky factors. Products are sums of logarithms."""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._ops import arctanh, asarray, concatenate, exp, flip, log, sqrt, tanh, tril, zeros
from minigrad.distributions._formulas.special import count_like, identity_like, logsigmoid, softplus, times


def _zero(x: Array) -> Array:
    return zeros((*x.shape[:-1], 1), x.dtype, device=x.device)


def _sums_from_right(x: Array) -> Array:
    return flip(flip(x, -1).cumsum(-1), -1)


def _offsets(x: Array, count: int) -> Array:
    """What makes zeros map to the middle of the simplex."""
    return log(count - count_like(x, count))


def _log_simplex(x: Array) -> Array:
    t = x - _offsets(x, x.shape[-1])
    return concatenate([logsigmoid(t), _zero(x)], -1) + concatenate([_zero(x), logsigmoid(-t).cumsum(-1)], -1)


def stick_breaking(x: Array) -> Array:
    return exp(_log_simplex(x))


def stick_breaking_inverse(y: Array) -> Array:
    return log(y[..., :-1]) - log(_sums_from_right(y[..., 1:])) + _offsets(y, y.shape[-1] - 1)


def stick_breaking_log_det(x: Array) -> Array:
    return _log_simplex(x).sum(-1)


def tanh_log_slope(x: Array) -> Array:
    return 2 * (math.log(2) - x - softplus(-2 * x))


def triangle_side(count: int) -> int:
    """The size of the matrix that has `count` entries below its diagonal."""
    side = (1 + math.isqrt(1 + 8 * count)) // 2
    if side * (side - 1) != 2 * count:
        raise ValueError(f"CorrCholeskyTransform: the last axis must have n (n - 1) / 2 entries, got {count}")
    return side


def _below_diagonal(x: Array) -> Array:
    side = triangle_side(x.shape[-1])
    positions = np.zeros((side, side), int)
    positions[np.tril_indices(side, -1)] = np.arange(1, x.shape[-1] + 1)
    return concatenate([_zero(x), x], -1)[..., asarray(positions, device=x.device)]


def _log_lengths_left(x: Array) -> Array:
    """For each entry, the logarithm of the length that those before it leave of their unit row."""
    used = _below_diagonal(tanh_log_slope(x))
    return concatenate([_zero(used), used[..., :-1].cumsum(-1)], -1) / 2


def corr_cholesky_of(x: Array) -> Array:
    partial = _below_diagonal(tanh(x))
    return (partial + identity_like(partial)) * exp(_log_lengths_left(x))


def corr_cholesky_inverse(y: Array) -> Array:
    rows, columns = (asarray(each, device=y.device) for each in np.tril_indices(y.shape[-1], -1))
    return arctanh(y[..., rows, columns] / sqrt(_sums_from_right(y * y)[..., rows, columns]))


def corr_cholesky_log_det(x: Array) -> Array:
    return tanh_log_slope(x).sum(-1) + tril(_log_lengths_left(x), -1).sum((-2, -1))


def power_log_slope(x: Array, exponent: Array) -> Array:
    return log(abs(exponent)) + times(exponent - 1, log(x))
