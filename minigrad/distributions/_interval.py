"""Families on a bounded interval, apart from the beta."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy import euler_gamma

from minigrad._core.tensor import ArrayLike
from minigrad.distributions._formulas import interval as f

from . import constraints
from ._backend import Tensor
from ._counts import OverTrials
from ._distribution import Family, Formulas
from ._tensors import evaluate, xp


class Uniform(Family):
    """Equal density from `low` to `high`."""

    has_rsample = True
    _formulas = Formulas(f.uniform_logpdf, f.uniform_cdf, f.uniform_ppf)
    low: Tensor
    high: Tensor

    def __init__(self, low: ArrayLike, high: ArrayLike, validate_args: bool | None = None) -> None:
        self._define(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return xp.full_like(self.low, math.nan)

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12

    def entropy(self) -> Tensor:
        return xp.log(self.high - self.low)


class Kumaraswamy(Family):
    """Like a beta, but with the distribution function `1 - (1 - x**concentration1)**concentration0`."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True
    _formulas = Formulas(f.kumaraswamy_logpdf, f.kumaraswamy_cdf, f.kumaraswamy_ppf)
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self, concentration1: ArrayLike, concentration0: ArrayLike, validate_args: bool | None = None
    ) -> None:
        self._define(validate_args, concentration1=concentration1, concentration0=concentration0)

    def _moment(self, order: int) -> Tensor:
        a, b = self._arguments()
        return b * xp.exp(xp.betaln(1 + order / a, b))

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        a, b = self._arguments()
        return xp.where((a < 1) | (b < 1), math.nan, xp.power(xp.divide(a - 1, a * b - 1), 1 / a))

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self._moment(1) ** 2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return xp.inside_unit_interval(super().rsample(sample_shape))

    def entropy(self) -> Tensor:
        a, b = self._arguments()
        return 1 - 1 / b + (1 - 1 / a) * (xp.digamma(b + 1) + euler_gamma) - xp.log(a * b)


class ContinuousBernoulli(OverTrials):
    """The density on [0, 1] proportional to `probs**x * (1 - probs)**(1 - x)`.

    `lims` is where PyTorch changes to a series. It has no effect: the formulas here are accurate throughout.
    """

    support = constraints.unit_interval
    has_rsample = True
    _formulas = Formulas(
        f.continuous_bernoulli_logpdf, f.continuous_bernoulli_cdf, f.continuous_bernoulli_ppf
    )

    def __init__(
        self,
        probs: ArrayLike = None,
        logits: ArrayLike = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._define_chance(validate_args, probs, logits)
        if probs is not None:  # at 0 and 1 there is no density
            self.probs = xp.clamp_probs(self.probs)

    def _arguments(self) -> Sequence[Tensor]:
        return [self.logits]

    @property
    def mean(self) -> Tensor:
        return evaluate(f.continuous_bernoulli_mean, self.logits)

    @property
    def variance(self) -> Tensor:
        return evaluate(f.continuous_bernoulli_variance, self.logits)

    def entropy(self) -> Tensor:
        return -evaluate(f.continuous_bernoulli_logpdf, self.mean, self.logits)  # which is linear
