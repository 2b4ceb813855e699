"""Families with a lower bound, apart from the gammas."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy import euler_gamma

from minigrad._core.tensor import ArrayLike
from minigrad.distributions._formulas import half_line as f
from minigrad.distributions._formulas import sampling

from . import constraints
from ._backend import Tensor
from ._distribution import Family, Formulas
from ._real_line import Normal
from ._tensors import xp


class Exponential(Family):
    """The wait for an event that comes at the given `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _formulas = Formulas(f.exponential_logpdf, f.exponential_cdf, f.exponential_ppf)
    rate: Tensor

    def __init__(self, rate: ArrayLike, validate_args: bool | None = None) -> None:
        self._define(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return xp.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean**2

    def entropy(self) -> Tensor:
        return 1 - xp.log(self.rate)


class LogNormal(Family):
    """The exponential of a `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints
    support = constraints.positive
    has_rsample = True
    _formulas = Formulas(f.lognormal_logpdf, f.lognormal_cdf, f.lognormal_ppf)
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: ArrayLike, scale: ArrayLike, validate_args: bool | None = None) -> None:
        self._define(validate_args, loc=loc, scale=scale)

    @property
    def base_dist(self) -> Normal:
        """The distribution of the logarithm."""
        return Normal(self.loc, self.scale, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return xp.exp(self.loc + self.scale**2 / 2)

    @property
    def mode(self) -> Tensor:
        return xp.exp(self.loc - self.scale**2)

    @property
    def variance(self) -> Tensor:
        return xp.expm1(self.scale**2) * self.mean**2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return xp.above_zero(xp.exp(self.base_dist.rsample(sample_shape)))

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class _Folded(Family):
    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    scale: Tensor

    def __init__(self, scale: ArrayLike, validate_args: bool | None = None) -> None:
        self._define(validate_args, scale=scale)

    @property
    def mode(self) -> Tensor:
        return xp.zeros_like(self.scale)


class HalfNormal(_Folded):
    """The magnitude of a `Normal(0, scale)`."""

    _formulas = Formulas(f.half_normal_logpdf, f.half_normal_cdf, f.half_normal_ppf)

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Tensor:
        return self.scale**2 * (1 - 2 / math.pi)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.scale * abs(self._draw(sampling.standard_normal, sample_shape, self.scale))

    def entropy(self) -> Tensor:
        return xp.log(self.scale) + (1 + math.log(math.pi / 2)) / 2


class HalfCauchy(_Folded):
    """The magnitude of a `Cauchy(0, scale)`."""

    _formulas = Formulas(f.half_cauchy_logpdf, f.half_cauchy_cdf, f.half_cauchy_ppf)

    @property
    def mean(self) -> Tensor:
        return xp.full_like(self.scale, math.inf)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def entropy(self) -> Tensor:
        return xp.log(2 * math.pi * self.scale)


class Weibull(Family):
    """A lifetime that exceeds `x` with probability `exp(-(x / scale)**concentration)`."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    has_rsample = True
    _formulas = Formulas(f.weibull_logpdf, f.weibull_cdf, f.weibull_ppf)
    scale: Tensor
    concentration: Tensor

    def __init__(self, scale: ArrayLike, concentration: ArrayLike, validate_args: bool | None = None) -> None:
        self._define(validate_args, scale=scale, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.scale * xp.exp(xp.gammaln(1 + 1 / self.concentration))

    @property
    def mode(self) -> Tensor:
        power = 1 / self.concentration
        return xp.where(power < 1, self.scale * xp.power(1 - power, power), 0)

    @property
    def variance(self) -> Tensor:
        power = 1 / self.concentration
        return self.mean**2 * xp.expm1(xp.gammaln(1 + 2 * power) - 2 * xp.gammaln(1 + power))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return xp.above_zero(super().rsample(sample_shape))

    def entropy(self) -> Tensor:
        return euler_gamma * (1 - 1 / self.concentration) + xp.log(self.scale / self.concentration) + 1


class Pareto(Family):
    """A size of at least `scale` that exceeds `x` with probability `(scale / x)**alpha`."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}
    has_rsample = True
    _formulas = Formulas(f.pareto_logpdf, f.pareto_cdf, f.pareto_ppf)
    scale: Tensor
    alpha: Tensor

    def __init__(self, scale: ArrayLike, alpha: ArrayLike, validate_args: bool | None = None) -> None:
        self._define(validate_args, scale=scale, alpha=alpha)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return xp.where(self.alpha > 1, xp.divide(self.alpha * self.scale, self.alpha - 1), math.inf)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return xp.where(self.alpha > 2, xp.divide(self.mean**2, self.alpha * (self.alpha - 2)), math.inf)

    def entropy(self) -> Tensor:
        return xp.log(self.scale / self.alpha) + 1 + 1 / self.alpha


class GeneralizedPareto(Family):
    """An excess over `loc`: heavy-tailed for a positive `concentration`, and bounded for a negative one."""

    arg_constraints = {**Normal.arg_constraints, "concentration": constraints.real}
    has_rsample = True
    _formulas = Formulas(f.generalized_pareto_logpdf, f.generalized_pareto_cdf, f.generalized_pareto_ppf)
    loc: Tensor
    scale: Tensor
    concentration: Tensor

    def __init__(
        self, loc: ArrayLike, scale: ArrayLike, concentration: ArrayLike, validate_args: bool | None = None
    ) -> None:
        self._define(validate_args, loc=loc, scale=scale, concentration=concentration)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        end = self.loc - xp.divide(self.scale, self.concentration)
        return constraints.interval(self.loc, xp.where(self.concentration < 0, end, math.inf))

    @property
    def mean(self) -> Tensor:
        c = self.concentration
        return xp.where(c < 1, self.loc + xp.divide(self.scale, 1 - c), math.nan)

    @property
    def mode(self) -> Tensor:
        c = self.concentration
        return xp.where(c < -1, self.loc - xp.divide(self.scale, c), self.loc)

    @property
    def variance(self) -> Tensor:
        c = self.concentration
        return xp.where(c < 0.5, xp.divide(self.scale**2, (1 - c) ** 2 * (1 - 2 * c)), math.nan)

    def entropy(self) -> Tensor:
        return xp.log(self.scale) + self.concentration + 1
