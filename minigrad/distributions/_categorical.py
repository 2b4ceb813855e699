"""Families over a number of categories, along the last axis of `probs` or `logits`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minigrad._base.dtypes import Shape
from minigrad._core.tensor import ArrayLike
from minigrad.distributions._formulas import sampling

from . import constraints
from ._backend import Tensor
from ._distribution import Family
from ._tensors import evaluate, expanded, xp
from .utils import _as_floats, lazy_property, logits_to_probs, probs_to_logits


def one_of(caller: object, **options: Any) -> tuple[str, Any]:
    """The name and the value of the one option that is given."""
    given = [(name, value) for name, value in options.items() if value is not None]
    if len(given) != 1:
        raise ValueError(
            f"{type(caller).__name__}: give exactly one of {' and '.join(options)}, got {len(given)}"
        )
    return given[0]


class OverCategories(Family):
    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}

    def _normalize(self, validate_args: bool | None, probs: Any, logits: Any, is_vector: bool = True) -> None:
        name, given = one_of(self, probs=probs, logits=logits)
        (x,) = _as_floats(given)
        if not x.ndim or not x.shape[-1]:
            raise ValueError(f"{type(self).__name__}: {name} needs a last axis of categories, got {x.shape}")
        if name == "logits":
            x = xp.subtract(x, xp.logsumexp(x, -1, keepdims=True))
        else:  # a row of negative numbers must not pass for a valid one
            x = xp.divide(x, abs(x.sum(-1))[..., None])
        self._num_events = x.shape[-1]
        self._define(validate_args, x.shape[-1:] if is_vector else (), [1], **{name: x})

    @lazy_property
    def probs(self) -> Tensor:
        """The probabilities, which sum to 1."""
        return logits_to_probs(self.logits)

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithms of the probabilities."""
        return probs_to_logits(self.probs)

    @property
    def _param(self) -> Tensor:
        return self._arguments()[0]

    @property
    def param_shape(self) -> Shape:
        return self._param.shape

    def _indices(self, sample_shape: Sequence[int]) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return evaluate(sampling.categorical, self.probs, shape=shape[: len(shape) - len(self.event_shape)])

    def _entropy(self) -> Tensor:
        return -xp.times(self.probs, self.logits).sum(-1)


def enumerated(distribution: Family, values: Tensor, expand: bool) -> Tensor:
    """`values`, along the first axis, with the batch's axes after it."""
    count, batch, event = values.shape[0], distribution.batch_shape, distribution.event_shape
    values = values.reshape((count, *(1,) * len(batch), *event))
    return expanded(values, (count, *batch, *event)) if expand else values


class Categorical(OverCategories):
    """An index into the last axis of `probs` or `logits`, which need not be normalized."""

    has_enumerate_support = True

    def __init__(
        self, probs: ArrayLike = None, logits: ArrayLike = None, validate_args: bool | None = None
    ) -> None:
        self._normalize(validate_args, probs, logits, is_vector=False)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return xp.full_like(self._param[..., 0], math.nan)

    @property
    def variance(self) -> Tensor:
        return xp.full_like(self._param[..., 0], math.nan)

    @property
    def mode(self) -> Tensor:
        return xp.argmax(self._param, -1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._indices(sample_shape)

    def log_prob(self, value: ArrayLike) -> Tensor:
        return xp.pick(self.logits, self._value(value))

    def entropy(self) -> Tensor:
        return self._entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return enumerated(self, xp.arange(self._num_events, device=self._param.device), expand)


class OneHotCategorical(OverCategories):
    """A `Categorical` whose draws are vectors with a 1 at the index."""

    support = constraints.one_hot
    has_enumerate_support = True

    def __init__(
        self, probs: ArrayLike = None, logits: ArrayLike = None, validate_args: bool | None = None
    ) -> None:
        self._normalize(validate_args, probs, logits)

    def _one_hot(self, indices: Tensor) -> Tensor:
        return xp.astype(xp.one_hot(indices, self._num_events), self._param.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(xp.argmax(self._param, -1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._one_hot(self._indices(sample_shape))

    def log_prob(self, value: ArrayLike) -> Tensor:
        return xp.pick(self.logits, xp.argmax(self._value(value), -1))

    def entropy(self) -> Tensor:
        return self._entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return enumerated(self, xp.identity_like(self._param), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` whose `rsample` has the gradient of `probs`, a biased estimate."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
