"""Smooth stand-ins for discrete draws, which approach them as `temperature` falls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minigrad._core.tensor import ArrayLike
from minigrad.distributions._formulas import sampling

from . import constraints
from ._backend import Tensor
from ._categorical import OverCategories
from ._composite import TransformedDistribution
from ._counts import OverTrials
from ._real_line import Normal
from ._tensors import xp
from .transforms import ExpTransform, SigmoidTransform, StickBreakingTransform
from .utils import _as_floats


def _temperature(distribution: OverTrials | OverCategories, given: ArrayLike) -> Tensor:
    temperature = _as_floats(given, distribution._param)[0]
    if not distribution._validate_args:
        return temperature
    return distribution._checked("parameter temperature", temperature, constraints.positive)


class LogitRelaxedBernoulli(OverTrials):
    """The log-odds of a `RelaxedBernoulli`."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self, temperature: ArrayLike, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._define_chance(validate_args, probs, logits)
        self.temperature = _temperature(self, temperature)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return (self.logits + self._draw(sampling.logistic, sample_shape, self.logits)) / self.temperature

    def log_prob(self, value: ArrayLike) -> Tensor:
        noise = self._value(value) * self.temperature - self.logits
        return xp.log(self.temperature) + xp.logsigmoid(noise) + xp.logsigmoid(-noise)

    def cdf(self, value: ArrayLike) -> Tensor:
        return xp.sigmoid(self._value(value) * self.temperature - self.logits)


class ExpRelaxedCategorical(OverCategories):
    """The logarithm of a `RelaxedOneHotCategorical`."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self, temperature: ArrayLike, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._normalize(validate_args, probs, logits)
        self.temperature = _temperature(self, temperature)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        scores = self.logits + self._draw(sampling.gumbel, sample_shape, self.logits)
        return xp.log_softmax(scores / self.temperature, -1)

    def log_prob(self, value: ArrayLike) -> Tensor:
        count = self._num_events
        scores = xp.log_softmax(self.logits - self._value(value) * self.temperature, -1)
        return (scores + xp.log(self.temperature) * ((count - 1) / count)).sum(-1) + math.lgamma(count)


class _Relaxed(TransformedDistribution):
    base_dist: Any

    @property
    def temperature(self) -> Any:
        return self.base_dist.temperature

    @property
    def probs(self) -> Any:
        return self.base_dist.probs

    @property
    def logits(self) -> Any:
        return self.base_dist.logits


class RelaxedBernoulli(_Relaxed):
    """A number between 0 and 1 that exceeds a half with probability `probs`."""

    def __init__(
        self, temperature: ArrayLike, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """The Gumbel-softmax: a probability vector whose largest entry is a `Categorical` draw."""

    support = constraints.simplex

    def __init__(
        self, temperature: ArrayLike, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return xp.above_zero(super().rsample(sample_shape))  # an underflow would have no density

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return xp.above_zero(super().sample(sample_shape))


class LogisticNormal(TransformedDistribution):
    """A `Normal(loc, scale)` of n numbers, put through `StickBreakingTransform` into n + 1 probabilities."""

    base_dist: Any

    def __init__(self, loc: ArrayLike, scale: ArrayLike, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, validate_args)
        super().__init__(base.expand(base.batch_shape or (1,)), StickBreakingTransform(), validate_args)

    @property
    def loc(self) -> Any:
        return self.base_dist.base_dist.loc

    @property
    def scale(self) -> Any:
        return self.base_dist.base_dist.scale
