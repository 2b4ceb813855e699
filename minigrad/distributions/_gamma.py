"""The families that are drawn from gammas, and so have implicit gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence

from minigrad._core.tensor import ArrayLike
from minigrad.distributions._formulas import half_line, interval, multivariate, sampling

from . import constraints
from ._backend import Tensor
from ._distribution import Family, Formulas
from ._tensors import evaluate, xp
from .utils import _as_floats


class _ShapeRate(Family):
    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: ArrayLike, rate: ArrayLike, validate_args: bool | None = None) -> None:
        self._define(validate_args, concentration=concentration, rate=rate)


class Gamma(_ShapeRate):
    """The density proportional to `x**(concentration - 1) * exp(-rate * x)`."""

    support = constraints.nonnegative
    _formulas = Formulas(half_line.gamma_logpdf, half_line.gamma_cdf, half_line.gamma_ppf)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return xp.maximum(self.concentration - 1, 0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate**2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return xp.above_zero(
            self._draw(sampling.standard_gamma, sample_shape, self.concentration) / self.rate
        )

    def entropy(self) -> Tensor:
        return evaluate(half_line.gamma_entropy, *self._arguments())


class Chi2(Gamma):
    """The sum of `df` squared standard normals."""

    arg_constraints = {"df": constraints.positive}

    def __init__(self, df: ArrayLike, validate_args: bool | None = None) -> None:
        super().__init__(_as_floats(df)[0] / 2, 0.5, validate_args)
        if self._validate_args:  # the check of `df`, a property, would not stay in a trace
            self.concentration = self._checked("parameter df", self.concentration, constraints.positive)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration


class InverseGamma(_ShapeRate):
    """The reciprocal of a `Gamma(concentration, rate)`."""

    support = constraints.positive
    _formulas = Formulas(
        half_line.inverse_gamma_logpdf, half_line.inverse_gamma_cdf, half_line.inverse_gamma_ppf
    )

    @property
    def mean(self) -> Tensor:
        return xp.where(self.concentration > 1, xp.divide(self.rate, self.concentration - 1), math.inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return xp.where(self.concentration > 2, xp.divide(self.mean**2, self.concentration - 2), math.inf)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return xp.divide(self.rate, self._draw(sampling.standard_gamma, sample_shape, self.concentration))

    def entropy(self) -> Tensor:
        return evaluate(half_line.inverse_gamma_entropy, *self._arguments())


class FisherSnedecor(Family):
    """Fisher's F: the ratio of two chi-squares, each over its degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True
    _formulas = Formulas(half_line.f_logpdf, half_line.f_cdf, half_line.f_ppf)
    df1: Tensor
    df2: Tensor

    def __init__(self, df1: ArrayLike, df2: ArrayLike, validate_args: bool | None = None) -> None:
        self._define(validate_args, df1=df1, df2=df2)

    @property
    def mean(self) -> Tensor:
        return xp.where(self.df2 > 2, xp.divide(self.df2, self.df2 - 2), math.nan)

    @property
    def mode(self) -> Tensor:
        return xp.where(self.df1 > 2, (self.df1 - 2) / self.df1 * self.df2 / (self.df2 + 2), math.nan)

    @property
    def variance(self) -> Tensor:
        finite = xp.divide(2 * self.mean**2 * (self.df1 + self.df2 - 2), self.df1 * (self.df2 - 4))
        return xp.where(self.df2 > 4, finite, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        log_ratio = self._draw(sampling.log_gamma_ratio, sample_shape, self.df1 / 2, self.df2 / 2)
        return xp.above_zero(xp.exp(log_ratio) * self.df2 / self.df1)


def _dirichlet_mode(concentration: Tensor) -> Tensor:
    excess = xp.maximum(concentration - 1, 0)
    corner = xp.astype(xp.one_hot(xp.argmax(concentration, -1), concentration.shape[-1]), concentration.dtype)
    return xp.where(
        (concentration < 1).all(-1)[..., None], corner, xp.divide(excess, excess.sum(-1)[..., None])
    )


class Beta(Family):
    """The density proportional to `x**(concentration1 - 1) * (1 - x)**(concentration0 - 1)`."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True
    _formulas = Formulas(interval.beta_logpdf, interval.beta_cdf, interval.beta_ppf)
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self, concentration1: ArrayLike, concentration0: ArrayLike, validate_args: bool | None = None
    ) -> None:
        self._define(validate_args, concentration1=concentration1, concentration0=concentration0)

    @property
    def _pair(self) -> Tensor:
        return xp.stack(self._arguments(), -1)

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def mode(self) -> Tensor:
        return _dirichlet_mode(self._pair)[..., 0]

    @property
    def variance(self) -> Tensor:
        total = self.concentration1 + self.concentration0
        return self.mean * (self.concentration0 / total) / (total + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        log_odds = self._draw(sampling.log_gamma_ratio, sample_shape, *self._arguments())
        return xp.inside_unit_interval(xp.sigmoid(log_odds))

    def entropy(self) -> Tensor:
        return evaluate(multivariate.dirichlet_entropy, self._pair)


class Dirichlet(Family):
    """Probability vectors, with the density proportional to `prod(x**(concentration - 1))`."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True
    _formulas = Formulas(multivariate.dirichlet_logpdf)
    concentration: Tensor

    def __init__(self, concentration: ArrayLike, validate_args: bool | None = None) -> None:
        (x,) = _as_floats(concentration)
        if not x.ndim:
            raise ValueError("Dirichlet: concentration needs a last axis of categories, got a number")
        self._define(validate_args, x.shape[-1:], [1], concentration=x)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1)[..., None]

    @property
    def mode(self) -> Tensor:
        return _dirichlet_mode(self.concentration)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1)[..., None] + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return xp.above_zero(xp.softmax(self._draw(sampling.log_gamma, sample_shape, self.concentration), -1))

    def entropy(self) -> Tensor:
        return evaluate(multivariate.dirichlet_entropy, self.concentration)
