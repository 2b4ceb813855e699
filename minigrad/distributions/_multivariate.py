"""Families of correlated vectors, and of covariance and correlation matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minigrad._core.tensor import ArrayLike
from minigrad.distributions._formulas import multivariate as f
from minigrad.distributions._formulas import sampling

from . import constraints
from ._backend import Tensor
from ._categorical import one_of
from ._distribution import Family, Formulas
from ._tensors import evaluate, expanded, xp
from .utils import _as_floats, lazy_property

_MATRICES = {
    "covariance_matrix": constraints.positive_definite,
    "precision_matrix": constraints.positive_definite,
    "scale_tril": constraints.lower_cholesky,
}


def _apply(matrix: Tensor, vectors: Tensor) -> Tensor:
    return vectors @ matrix.mT if matrix.ndim == 2 else (matrix @ vectors[..., None])[..., 0]


class _OverCovariance(Family):
    """A family with a matrix in any of three forms. Its factor is not broadcast, so a batch can share it."""

    has_rsample = True
    _unbroadcasted_scale_tril: Tensor

    def _factorize(self, name: str, matrix: Tensor) -> None:
        formula = f.cholesky if name == "covariance_matrix" else f.cholesky_of_inverse
        self._unbroadcasted_scale_tril = matrix if name == "scale_tril" else evaluate(formula, matrix)

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return expanded(matrix, self.batch_shape + matrix.shape[-2:])

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of `covariance_matrix`."""
        return self._for_batch(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._for_batch(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of `covariance_matrix`."""
        return self._for_batch(evaluate(f.inverse_of_product, self._unbroadcasted_scale_tril))


class Gaussian(_OverCovariance):
    support = constraints.real_vector
    loc: Tensor

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        return evaluate(f.mahalanobis, offset, self._unbroadcasted_scale_tril)

    def _half_log_det(self) -> Tensor:
        return evaluate(f.half_log_det, self._unbroadcasted_scale_tril)

    def log_prob(self, value: ArrayLike) -> Tensor:
        distance = self._mahalanobis(self._value(value) - self.loc)
        return evaluate(f.gaussian_logpdf, distance, self._half_log_det(), size=self.event_shape[0])

    def entropy(self) -> Tensor:
        return expanded(
            self._half_log_det() + self.event_shape[0] * math.log(math.tau * math.e) / 2, self.batch_shape
        )


class MultivariateNormal(Gaussian):
    """The Gaussian with mean `loc`, and a covariance that is given in one of three forms."""

    arg_constraints = {"loc": constraints.real_vector, **_MATRICES}

    def __init__(
        self,
        loc: ArrayLike,
        covariance_matrix: ArrayLike = None,
        precision_matrix: ArrayLike = None,
        scale_tril: ArrayLike = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = one_of(
            self,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        loc, matrix = _as_floats(loc, matrix)
        size = matrix.shape[-1:]
        if (
            not loc.ndim
            or matrix.ndim < 2
            or matrix.shape[-2:] != size * 2
            or loc.shape[-1:] not in (size, (1,))
        ):
            raise ValueError(
                f"MultivariateNormal: loc and {name} must have shapes (..., n) and (..., n, n), "
                f"got {loc.shape} and {matrix.shape}"
            )
        loc = expanded(loc, loc.shape[:-1] + size)
        self._factorize(name, self._define(validate_args, size, [1, 2], loc=loc, **{name: matrix})[1])

    @property
    def variance(self) -> Tensor:
        return expanded((self._unbroadcasted_scale_tril**2).sum(-1), self.loc.shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self._draw(sampling.standard_normal, sample_shape, self.loc)
        return self.loc + _apply(self._unbroadcasted_scale_tril, noise)


class LowRankMultivariateNormal(Gaussian):
    """The Gaussian with covariance `cov_factor @ cov_factor.T + diag(cov_diag)`, which is not formed."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    cov_factor: Tensor
    cov_diag: Tensor

    def __init__(
        self, loc: ArrayLike, cov_factor: ArrayLike, cov_diag: ArrayLike, validate_args: bool | None = None
    ) -> None:
        loc, factor, diagonal = _as_floats(loc, cov_factor, cov_diag)
        if not loc.ndim or not loc.shape[-1:] == factor.shape[-2:-1] == diagonal.shape[-1:]:
            raise ValueError(
                "LowRankMultivariateNormal: loc, cov_factor and cov_diag must have shapes (..., n), "
                f"(..., n, rank) and (..., n), got {loc.shape}, {factor.shape} and {diagonal.shape}"
            )
        _, self._factor, self._diagonal = self._define(
            validate_args, loc.shape[-1:], [1, 2, 1], loc=loc, cov_factor=factor, cov_diag=diagonal
        )
        self._capacitance = evaluate(f.capacitance_cholesky, self._factor, self._diagonal)

    @lazy_property
    def _unbroadcasted_scale_tril(self) -> Tensor:
        diagonal = self._diagonal[..., None] * xp.identity_like(self._diagonal)
        return evaluate(f.cholesky, self._factor @ self._factor.mT + diagonal)

    @property
    def variance(self) -> Tensor:
        return expanded((self._factor**2).sum(-1) + self._diagonal, self.loc.shape)

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        return evaluate(f.low_rank_mahalanobis, offset, self._factor, self._diagonal, self._capacitance)

    def _half_log_det(self) -> Tensor:
        return evaluate(f.half_log_det, self._capacitance) + xp.log(self._diagonal).sum(-1) / 2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        own = self._draw(sampling.standard_normal, sample_shape, self.loc)
        shared = evaluate(sampling.standard_normal, self.loc, shape=(*own.shape[:-1], self._factor.shape[-1]))
        return self.loc + _apply(self._factor, shared) + xp.sqrt(self._diagonal) * own


class Wishart(_OverCovariance):
    """The scatter matrix of `df` centred Gaussian vectors."""

    support = constraints.positive_definite
    _formulas = Formulas(f.wishart_logpdf)
    df: Tensor

    def __init__(
        self,
        df: ArrayLike,
        covariance_matrix: ArrayLike = None,
        precision_matrix: ArrayLike = None,
        scale_tril: ArrayLike = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = one_of(
            self,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        df, matrix = _as_floats(df, matrix)
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
            raise ValueError(f"Wishart: {name} must have a shape (..., n, n), got {matrix.shape}")
        self.arg_constraints = {"df": constraints.greater_than(matrix.shape[-1] - 1), **_MATRICES}
        self._factorize(
            name, self._define(validate_args, matrix.shape[-2:], [0, 2], df=df, **{name: matrix})[1]
        )

    def _arguments(self) -> Sequence[Tensor]:
        return self.df, self._unbroadcasted_scale_tril

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        factor = (self.df - self.event_shape[0] - 1)[..., None, None]
        return xp.where(factor > 0, factor * self.covariance_matrix, math.nan)

    @property
    def variance(self) -> Tensor:
        diagonal = xp.diagonal_of(self.covariance_matrix)
        return self.df[..., None, None] * (
            self.covariance_matrix**2 + diagonal[..., None] * diagonal[..., None, :]
        )

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw(f.wishart_draw, sample_shape, *self._arguments())

    def entropy(self) -> Tensor:
        return evaluate(f.wishart_entropy, *self._arguments())


class LKJCholesky(Family):
    """The Cholesky factor of a correlation matrix whose density is `det**(concentration - 1)`, scaled."""

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky
    has_rsample = True
    _formulas = Formulas(f.lkj_cholesky_logpdf)
    concentration: Tensor

    def __init__(self, dim: int, concentration: Any = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: dim must be at least 2, got {dim}")
        self.dim = dim
        self._define(validate_args, (dim, dim), concentration=concentration)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw(f.lkj_cholesky_draw, sample_shape, self.concentration)
