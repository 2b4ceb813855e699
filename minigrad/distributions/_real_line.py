"""Families on the whole real line."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy import euler_gamma

from minigrad._core.tensor import ArrayLike
from minigrad.distributions._formulas import real_line as f
from minigrad.distributions._formulas import sampling

from . import constraints
from ._backend import Tensor
from ._distribution import Family, Formulas
from ._tensors import evaluate, xp


class _LocationScale(Family):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: ArrayLike, scale: ArrayLike, validate_args: bool | None = None) -> None:
        self._define(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc


class Normal(_LocationScale):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    _formulas = Formulas(f.normal_logpdf, f.normal_cdf, f.normal_ppf)

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale**2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * self._draw(sampling.standard_normal, sample_shape, self.loc)

    def entropy(self) -> Tensor:
        return xp.log(self.scale) + (0.5 + f.LOG_ROOT_TWO_PI)


class Laplace(_LocationScale):
    """Exponential tails of the given `scale` on both sides of `loc`."""

    _formulas = Formulas(f.laplace_logpdf, f.laplace_cdf, f.laplace_ppf)

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale**2

    def entropy(self) -> Tensor:
        return 1 + xp.log(2 * self.scale)


class Cauchy(_LocationScale):
    """The ratio of two normals, with median `loc` and quartiles `scale` away from it."""

    _formulas = Formulas(f.cauchy_logpdf, f.cauchy_cdf, f.cauchy_ppf)

    @property
    def mean(self) -> Tensor:
        return xp.full_like(self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return xp.full_like(self.loc, math.inf)

    def entropy(self) -> Tensor:
        return xp.log(4 * math.pi * self.scale)


class Gumbel(_LocationScale):
    """The limit of maxima, with mode `loc`."""

    _formulas = Formulas(f.gumbel_logpdf, f.gumbel_cdf, f.gumbel_ppf)

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * euler_gamma

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale) ** 2 / 6

    def entropy(self) -> Tensor:
        return xp.log(self.scale) + (1 + euler_gamma)


class StudentT(_LocationScale):
    """Student's t with `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, **_LocationScale.arg_constraints}
    _formulas = Formulas(f.t_logpdf, f.t_cdf, f.t_ppf)
    df: Tensor

    def __init__(
        self, df: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, validate_args: bool | None = None
    ) -> None:
        self._define(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return xp.where(self.df > 1, self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = xp.divide(self.scale**2 * self.df, self.df - 2)
        return xp.where(self.df > 1, xp.where(self.df > 2, finite, math.inf), math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * self._draw(sampling.student_t, sample_shape, self.df)

    def entropy(self) -> Tensor:
        return evaluate(f.t_entropy, self.df, self.scale)


class VonMises(Family):
    """An angle about `loc`. Draws are between -π and π, and `variance` is the circular one."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    _formulas = Formulas(f.von_mises_logpdf)
    loc: Tensor
    concentration: Tensor

    def __init__(self, loc: ArrayLike, concentration: ArrayLike, validate_args: bool | None = None) -> None:
        self._define(validate_args, loc=loc, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return 1 - xp.i1e(self.concentration) / xp.i0e(self.concentration)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw(sampling.von_mises, sample_shape, *self._arguments())

    def entropy(self) -> Tensor:
        return xp.log(2 * math.pi * xp.i0e(self.concentration)) + self.concentration * self.variance
