"""Families of counts. Their draws are floats, as in PyTorch."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

from minigrad._base.dtypes import Shape
from minigrad._core.tensor import ArrayLike
from minigrad.distributions._formulas import counts as f
from minigrad.distributions._formulas import sampling

from . import constraints
from ._backend import CLAMPS_PROBS, Tensor
from ._categorical import OverCategories, enumerated, one_of
from ._distribution import Family, Formulas
from ._tensors import evaluate, xp
from .utils import lazy_property, logits_to_probs, probs_to_logits


class OverTrials(Family):
    """A family with a chance of success, given as `probs` or as the log-odds `logits`."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    _clamps = CLAMPS_PROBS

    def _define_chance(self, validate_args: bool | None, probs: Any, logits: Any, **others: Any) -> None:
        name, value = one_of(self, probs=probs, logits=logits)
        self._define(validate_args, **others, **{name: value})

    @lazy_property
    def probs(self) -> Tensor:
        """The chance of success."""
        return logits_to_probs(self.logits, is_binary=True)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-odds of success."""
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def _param(self) -> Tensor:
        return super()._arguments()[-1]

    @property
    def param_shape(self) -> Shape:
        return self._param.shape

    @property
    def _failure(self) -> Tensor:
        return xp.sigmoid(-self.logits) if "logits" in self._names else 1 - self.probs

    def _logs(self) -> tuple[Tensor, Tensor]:
        """The logarithms of the chances of success and failure, from the parameter that was given."""
        if "logits" in self._names:
            return xp.logsigmoid(self.logits), xp.logsigmoid(-self.logits)
        p = xp.clamp_probs(self.probs) if self._clamps else self.probs
        return xp.log(p), xp.log1p(-p)

    def _arguments(self) -> Sequence[Tensor]:
        return [*super()._arguments()[:-1], *self._logs()]

    def _trial_entropy(self) -> Tensor:
        log_p, log_q = self._logs()
        return -xp.times(self.probs, log_p) - xp.times(self._failure, log_q)


class Bernoulli(OverTrials):
    """1 with probability `probs`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True
    _formulas = Formulas(f.bernoulli_logpmf, f.bernoulli_cdf)

    def __init__(
        self, probs: ArrayLike = None, logits: ArrayLike = None, validate_args: bool | None = None
    ) -> None:
        self._define_chance(validate_args, probs, logits)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return xp.where(self.probs == 0.5, math.nan, xp.rint(self.probs.detach()))

    @property
    def variance(self) -> Tensor:
        return self.probs * self._failure

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw(sampling.bernoulli, sample_shape, self.probs)

    def entropy(self) -> Tensor:
        return self._trial_entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return enumerated(self, xp.count_like(self._param, 2), expand)


class Binomial(OverTrials):
    """The successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **OverTrials.arg_constraints}
    has_enumerate_support = True
    _formulas = Formulas(f.binomial_logpmf, f.binomial_cdf)
    total_count: Tensor

    def __init__(
        self,
        total_count: ArrayLike = 1,
        probs: ArrayLike = None,
        logits: ArrayLike = None,
        validate_args: bool | None = None,
    ) -> None:
        self._define_chance(validate_args, probs, logits, total_count=total_count)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return xp.minimum(xp.floor((self.total_count + 1) * self.probs), self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * self._failure

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw(sampling.binomial, sample_shape, self.total_count, self.probs)

    def _counts(self, expand: bool) -> Tensor:
        return enumerated(self, xp.count_like(self._param, int(self.total_count.max().item()) + 1), expand)

    def entropy(self) -> Tensor:
        logs = evaluate(f.binomial_logpmf, self._counts(expand=False), *self._arguments())
        return -xp.times(xp.exp(logs), logs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.total_count.min() != self.total_count.max():
            raise self._lacks("enumerate_support where total_count varies")
        return self._counts(expand)


class Geometric(OverTrials):
    """The failures before the first success."""

    support = constraints.nonnegative_integer
    _formulas = Formulas(f.geometric_logpmf, f.geometric_cdf)
    _clamps = False

    def __init__(
        self, probs: ArrayLike = None, logits: ArrayLike = None, validate_args: bool | None = None
    ) -> None:
        self._define_chance(validate_args, probs, logits)
        if self._validate_args and probs is not None:
            self.probs = self._checked("parameter probs", self.probs, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return self._failure / self.probs

    @property
    def mode(self) -> Tensor:
        return xp.zeros_like(self._param)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw(sampling.geometric, sample_shape, self._logs()[1])

    def entropy(self) -> Tensor:
        return self._trial_entropy() / self.probs


class NegativeBinomial(OverTrials):
    """The successes before `total_count` failures, which need not be a whole number."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    _formulas = Formulas(f.negative_binomial_logpmf, f.negative_binomial_cdf)
    total_count: Tensor

    def __init__(
        self,
        total_count: ArrayLike,
        probs: ArrayLike = None,
        logits: ArrayLike = None,
        validate_args: bool | None = None,
    ) -> None:
        self._define_chance(validate_args, probs, logits, total_count=total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs / self._failure

    @property
    def mode(self) -> Tensor:
        return xp.maximum(xp.floor((self.total_count - 1) * self.probs / self._failure), 0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self._failure

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw(sampling.negative_binomial, sample_shape, self.total_count, self.logits)


class Poisson(Family):
    """The number of events that come at the given `rate`."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    _formulas = Formulas(f.poisson_logpmf, f.poisson_cdf)
    rate: Tensor

    def __init__(self, rate: ArrayLike, validate_args: bool | None = None) -> None:
        self._define(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return xp.floor(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw(sampling.poisson, sample_shape, self.rate)


class Multinomial(OverCategories):
    """How often each category comes up in `total_count` draws. `log_prob` takes the total from its value."""

    _formulas = Formulas(f.multinomial_logpmf)
    total_count: int

    def __init__(
        self,
        total_count: int = 1,
        probs: ArrayLike = None,
        logits: ArrayLike = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, numbers.Integral) or total_count < 0:
            raise ValueError(f"Multinomial: total_count must be one int of at least 0, got {total_count!r}")
        self.total_count = int(total_count)
        self._normalize(validate_args, probs, logits)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return evaluate(sampling.multinomial, self.probs, count=self.total_count, shape=shape)

    def log_prob(self, value: ArrayLike) -> Tensor:
        return evaluate(f.multinomial_logpmf, self._value(value), self.logits)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = enumerated(each, xp.count_like(self.probs, self.total_count + 1), expand=False)
        mean_log_factorials = (xp.exp(each.log_prob(counts)) * xp.gammaln(counts + 1)).sum(0).sum(-1)
        return self.total_count * self._entropy() - math.lgamma(self.total_count + 1) + mean_log_factorials
