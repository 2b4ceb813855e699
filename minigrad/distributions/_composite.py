"""Distributions that are made of others."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from minigrad._core.modes import no_grad
from minigrad._core.tensor import ArrayLike

from . import constraints
from ._backend import Tensor, as_tensor
from ._categorical import Categorical
from ._distribution import Distribution
from ._tensors import xp
from ._transform import ComposeTransform, Transform, with_event_dim
from .utils import _sum_rightmost


class Independent(Distribution):
    """`base_distribution`, with its last batch axes as part of one event, so that `log_prob` sums them."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(batch):
            raise ValueError(
                f"Independent: reinterpreted_batch_ndims must be from 0 to {len(batch)}, for the batch shape "
                f"{batch}, got {reinterpreted_batch_ndims}"
            )
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample
        self.has_enumerate_support = base_distribution.has_enumerate_support and not reinterpreted_batch_ndims
        kept = len(batch) - reinterpreted_batch_ndims
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return with_event_dim(self.base_dist.support, len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        new = self._expanded_copy(batch_shape, _instance)
        new.base_dist = self.base_dist.expand(
            new.batch_shape + self.event_shape[: self.reinterpreted_batch_ndims]
        )
        return new

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: ArrayLike) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise self._lacks("enumerate_support")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist!r}, {self.reinterpreted_batch_ndims})"


def _unchecked(distribution: Distribution) -> Distribution:
    """A copy that takes values outside its support."""
    new = copy.copy(distribution)
    new._validate_args = False
    if isinstance(new, Independent):
        new.base_dist = _unchecked(new.base_dist)
    return new


class MixtureSameFamily(Distribution):
    """A draw from the component that a `Categorical` picks. The components lie along the last batch axis."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        weights, components = mixture_distribution, component_distribution
        if not isinstance(weights, Categorical) or not isinstance(components, Distribution):
            raise ValueError(
                "MixtureSameFamily: expected a Categorical and a Distribution, "
                f"got {type(weights).__name__} and {type(components).__name__}"
            )
        if components.batch_shape[-1:] != weights.param_shape[-1:]:
            raise ValueError(
                f"MixtureSameFamily: the components' batch shape must end in {weights.param_shape[-1]}, "
                f"the number of weights, got {components.batch_shape}"
            )
        shape = np.broadcast_shapes(weights.param_shape, components.batch_shape)
        self._weights = weights
        self._components = components if components.batch_shape == shape else components.expand(shape)
        self._axis = -1 - len(components.event_shape)
        super().__init__(self._components.batch_shape[:-1], components.event_shape, validate_args)

    @property
    def mixture_distribution(self) -> Categorical:
        return self._weights

    @property
    def component_distribution(self) -> Distribution:
        return self._components

    @constraints.dependent_property
    def support(self) -> constraints.Constraint | None:
        support = self._components.support
        return None if support is None else constraints._MixtureSupport(support)

    def _average(self, values: Tensor) -> Tensor:
        probs = self._weights.probs
        return (probs.reshape((*probs.shape, *(1,) * len(self.event_shape))) * values).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._average(self._components.mean)

    @property
    def variance(self) -> Tensor:
        offsets = self._components.mean - xp.expand_dims(self.mean, self._axis)
        return self._average(self._components.variance + offsets**2)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        new = self._expanded_copy(batch_shape, _instance)
        new._weights = self._weights.expand(batch_shape)
        new._components = self._components.expand(new.batch_shape + self._components.batch_shape[-1:])
        return new

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            picks = self._weights.expand(self.batch_shape).sample(sample_shape)
            draws = xp.moveaxis(self._components.sample(sample_shape), self._axis, -1)
            return xp.pick(draws, picks.reshape((*picks.shape, *(1,) * len(self.event_shape))))

    def log_prob(self, value: ArrayLike) -> Tensor:
        each = _unchecked(self._components).log_prob(xp.expand_dims(self._value(value), self._axis))
        return xp.logsumexp(each + self._weights.logits, -1)

    def cdf(self, value: ArrayLike) -> Tensor:
        return self._average(_unchecked(self._components).cdf(xp.expand_dims(self._value(value), self._axis)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._weights!r}, {self._components!r})"


class TransformedDistribution(Distribution):
    """The draws of `base_distribution`, put through `transforms` in order."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = list(transforms) if isinstance(transforms, Iterable) else [transforms]
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError(
                f"TransformedDistribution: expected a Transform or a list of them, got {transforms!r}"
            )
        base, whole = base_distribution, ComposeTransform(self.transforms)
        shape, event_dim = base.batch_shape + base.event_shape, len(base.event_shape)
        needed = whole.domain.event_dim
        if len(shape) < needed:
            raise ValueError(
                f"TransformedDistribution: the transforms need {needed} axes, got draws of {shape}"
            )
        result = whole.forward_shape(shape)
        if (broadcast := whole.inverse_shape(result)) != shape:
            base = base.expand(broadcast[: len(broadcast) - event_dim])
        self.base_dist = Independent(base, needed - event_dim) if needed > event_dim else base
        batch_rank = len(self.base_dist.batch_shape)
        super().__init__(result[:batch_rank], result[batch_rank:], validate_args)

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_rsample

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        return with_event_dim(self.transforms[-1].codomain, len(self.event_shape))

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        new = self._expanded_copy(batch_shape, _instance)
        new.base_dist = self.base_dist.expand(batch_shape)
        return new

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: ArrayLike) -> Tensor:
        y = as_tensor(value, type(self).__name__)
        checked = self._value(y)
        # A trace's check gives a copy, which a transform's cache would not know.
        y = y if any(each._cache_size for each in self.transforms) else checked
        total: Any = 0
        event_dim = len(self.event_shape)
        for transform in reversed(self.transforms):
            x = transform.inv(y)
            event_dim += transform.domain.event_dim - transform.codomain.event_dim
            total = total + _sum_rightmost(
                transform.log_abs_det_jacobian(x, y), event_dim - transform.domain.event_dim
            )
            y = x
        return self.base_dist.log_prob(y) - total  # type: ignore[no-any-return]

    def _mirrored(self, p: Any) -> Any:
        """`p`, or its complement where the transforms reverse the order."""
        sign = ComposeTransform(self.transforms).sign
        return (p if sign > 0 else 1 - p) if isinstance(sign, int | float) else xp.where(sign > 0, p, 1 - p)

    def cdf(self, value: ArrayLike) -> Tensor:
        x = ComposeTransform(self.transforms).inv(as_tensor(value, type(self).__name__))
        return self._mirrored(self.base_dist.cdf(x))  # type: ignore[no-any-return]

    def icdf(self, value: ArrayLike) -> Tensor:
        p = self._mirrored(as_tensor(value, type(self).__name__))
        return ComposeTransform(self.transforms)(self.base_dist.icdf(p))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist!r}, {self.transforms})"
