"""Families of vectors and matrices. `lower` is a Cholesky factor."""

from __future__ import annotations

import math

from minigrad import linalg
from minigrad._base.dtypes import Array, Shape
from minigrad._ops import broadcast_to, exp, flip, gammaln, log, moveaxis, tril
from minigrad.distributions._formulas import sampling
from minigrad.distributions._formulas.bijections import corr_cholesky_of
from minigrad.distributions._formulas.real_line import LOG_ROOT_TWO_PI
from minigrad.distributions._formulas.special import (
    above_zero,
    count_like,
    diagonal_of,
    digamma,
    identity_like,
    in_float64,
    log_zero_where,
    times,
)


def _log_beta(a: Array) -> Array:
    return gammaln(a).sum(-1) - gammaln(a.sum(-1))


def _mean_logs(a: Array) -> Array:
    return digamma(a) - digamma(a.sum(-1, keepdims=True))


@in_float64
def dirichlet_logpdf(x: Array, a: Array) -> Array:
    return log_zero_where((x < 0).any(-1), times(a - 1, log(x)).sum(-1) - _log_beta(a))


@in_float64
def dirichlet_entropy(a: Array) -> Array:
    return _log_beta(a) - ((a - 1) * _mean_logs(a)).sum(-1)


@in_float64
def dirichlet_kl(a: Array, other: Array) -> Array:
    return _log_beta(other) - _log_beta(a) + ((a - other) * _mean_logs(a)).sum(-1)


def cholesky(matrix: Array) -> Array:
    """Reads both triangles, so that a gradient step keeps `matrix` symmetric."""
    return linalg.cholesky((matrix + matrix.mT) / 2)


def solve_lower(lower: Array, b: Array) -> Array:
    # Reversed, it is an upper triangle, on which elimination does nothing and is plain substitution.
    return flip(linalg.solve(flip(tril(lower), (-2, -1)), flip(b, -2)), -2)


def cholesky_of_inverse(matrix: Array) -> Array:
    return solve_lower(flip(cholesky(flip(matrix, (-2, -1))), (-2, -1)).mT, identity_like(matrix))


def inverse_of_product(lower: Array) -> Array:
    inverse = solve_lower(lower, identity_like(lower))
    return inverse.mT @ inverse


def half_log_det(lower: Array) -> Array:
    return log(diagonal_of(lower)).sum(-1)


def mahalanobis(x: Array, lower: Array) -> Array:
    """The squared length of `lower⁻¹ x`. Leading axes of `x` become columns, to share one solve."""
    extra = max(x.ndim + 1 - lower.ndim, 0)
    columns = moveaxis(x.reshape(math.prod(x.shape[:extra]), *x.shape[extra:]), 0, -1)
    squares = (solve_lower(lower, columns) ** 2).sum(-2)
    return moveaxis(squares, -1, 0).reshape((*x.shape[:extra], *squares.shape[:-1]))


def gaussian_logpdf(squared_distance: Array, half_log_det: Array, *, size: int) -> Array:
    return -squared_distance / 2 - half_log_det - size * LOG_ROOT_TWO_PI


def multivariate_normal_logpdf(x: Array, loc: Array, lower: Array) -> Array:
    return gaussian_logpdf(mahalanobis(x - loc, lower), half_log_det(lower), size=lower.shape[-1])


def capacitance_cholesky(factor: Array, diagonal: Array) -> Array:
    """The factor of the small matrix in Woodbury's identity for `factor @ factor.T + diag(diagonal)`."""
    return cholesky((factor.mT / diagonal[..., None, :]) @ factor + identity_like(factor))


def low_rank_mahalanobis(x: Array, factor: Array, diagonal: Array, capacitance: Array) -> Array:
    projected = ((x / diagonal)[..., None, :] @ factor)[..., 0, :]
    return (x * x / diagonal).sum(-1) - mahalanobis(projected, capacitance)


def _half_steps(a: Array, size: int) -> Array:
    return a[..., None] - count_like(a, size) / 2


def _wishart_log_normalizer(df: Array, lower: Array) -> Array:
    size = lower.shape[-1]
    multigammaln = gammaln(_half_steps(df / 2, size)).sum(-1) + size * (size - 1) / 4 * math.log(math.pi)
    return df * (size * math.log(2) / 2 + half_log_det(lower)) + multigammaln


@in_float64
def wishart_logpdf(x: Array, df: Array, lower: Array) -> Array:
    root = cholesky(x)
    trace = (solve_lower(lower, root) ** 2).sum((-2, -1))
    return (df - x.shape[-1] - 1) * half_log_det(root) - trace / 2 - _wishart_log_normalizer(df, lower)


def _wishart_mean_log_det(df: Array, lower: Array) -> Array:
    size = lower.shape[-1]
    return digamma(_half_steps(df / 2, size)).sum(-1) + size * math.log(2) + 2 * half_log_det(lower)


@in_float64
def wishart_kl(df: Array, lower: Array, other_df: Array, other_lower: Array) -> Array:
    trace = (solve_lower(other_lower, lower) ** 2).sum((-2, -1))
    normalizers = _wishart_log_normalizer(other_df, other_lower) - _wishart_log_normalizer(df, lower)
    return (
        normalizers
        + ((df - other_df) * _wishart_mean_log_det(df, lower) + df * (trace - lower.shape[-1])) / 2
    )


@in_float64
def wishart_entropy(df: Array, lower: Array) -> Array:
    size, mean_log_det = lower.shape[-1], _wishart_mean_log_det(df, lower)
    return _wishart_log_normalizer(df, lower) - (df - size - 1) / 2 * mean_log_det + df * size / 2


def wishart_draw(df: Array, lower: Array, *, shape: Shape) -> Array:
    """Bartlett's decomposition."""
    chi = exp((sampling.log_gamma(_half_steps(df / 2, shape[-1]), shape=shape[:-1]) + math.log(2)) / 2)
    root = lower @ (
        tril(sampling.standard_normal(df, shape=shape), -1) + chi[..., None] * identity_like(lower)
    )
    return root @ root.mT


def _lkj_shapes(concentration: Array, size: int) -> Array:
    """The partial correlations in column j are Beta(b, b) on (-1, 1), with the j-th of these as b."""
    return _half_steps(concentration + (size - 2) / 2, size - 1)


@in_float64
def lkj_cholesky_logpdf(lower: Array, concentration: Array) -> Array:
    size = lower.shape[-1]
    b, steps = _lkj_shapes(concentration, size), count_like(lower, size - 1)
    normalizers = (gammaln(b) - gammaln(b + 0.5) + math.log(math.pi) / 2) * (size - 1 - steps)
    powers = 2 * concentration[..., None] + size - 4 - steps
    return (powers * log(diagonal_of(lower)[..., 1:])).sum(-1) - normalizers.sum(-1)


def lkj_cholesky_draw(concentration: Array, *, shape: Shape) -> Array:
    size = shape[-1]
    b = _lkj_shapes(concentration, size)[..., [j for i in range(size) for j in range(i)]]
    b = broadcast_to(b, (*shape[:-2], b.shape[-1]))
    lower = corr_cholesky_of(sampling.log_gamma_ratio(b, b, shape=b.shape) / 2)
    return tril(lower, -1) + above_zero(lower) * identity_like(lower)
