"""The base classes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from minigrad import autograd
from minigrad._base.dtypes import Shape
from minigrad._core.modes import enable_grad, no_grad
from minigrad._core.tensor import ArrayLike
from minigrad.distributions._formulas import sampling

from . import constraints
from ._backend import Size, Tensor, as_tensor, lift
from ._tensors import evaluate, expanded, xp
from .utils import _as_floats, _sum_rightmost, lazy_property


class Distribution:
    """A batch of distributions. Draws have the shape `sample_shape + batch_shape + event_shape`.

    Parameters and values are checked against `arg_constraints` and `support`, unless `validate_args=False`.
    """

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Any = {}
    support: Any = None
    _validate_args = True

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, constraint in self.arg_constraints.items():
                is_lazy = isinstance(getattr(type(self), name, None), lazy_property)
                if not constraints.is_dependent(constraint) and (name in vars(self) or not is_lazy):
                    value = getattr(self, name)
                    checked = self._checked(f"parameter {name}", value, constraint)
                    if name in vars(self) and isinstance(value, Tensor):
                        vars(self)[name] = checked
        super().__init__()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn the checks on or off for every distribution that is not given `validate_args`."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected True or False, got {value!r}")
        Distribution._validate_args = value

    def _checked(self, what: str, value: Any, constraint: constraints.Constraint) -> Tensor:
        """`value`, which must be used from here on, so that a trace keeps the check."""
        name = type(self).__name__
        x = as_tensor(value, name)
        # Bounds that are tensors stay out of the message: printing them would read their values.
        is_plain = all(isinstance(each, int | float) for each in vars(constraint).values())
        rule = repr(constraint) if is_plain else type(constraint).__name__.lstrip("_")
        return xp.check_constraint(
            x, constraint.check(x), message=f"{name}: expected {what} to satisfy {rule}"
        )

    def _validate_sample(self, value: ArrayLike) -> Tensor:
        name = type(self).__name__
        x = as_tensor(value, name)
        if x.shape[x.ndim - len(self.event_shape) :] != self.event_shape:
            raise ValueError(f"{name}: a value must end in the event shape {self.event_shape}, got {x.shape}")
        shape = self.batch_shape + self.event_shape
        if any(1 != m != n != 1 for m, n in zip(x.shape[::-1], shape[::-1], strict=False)):
            raise ValueError(f"{name}: a value must broadcast with the shape {shape}, got {x.shape}")
        support = self.support
        if support is None or constraints.is_dependent(support):
            return x
        return self._checked("a value in the support", x, support)

    def _value(self, value: ArrayLike) -> Tensor:
        return self._validate_sample(value) if self._validate_args else as_tensor(value, type(self).__name__)

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Shape:
        if isinstance(sample_shape, int):
            raise TypeError(f"{type(self).__name__}: sample_shape must be a tuple, such as ({sample_shape},)")
        return Size((*map(int, sample_shape), *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """The object for a subclass's `expand` to fill in."""
        if _instance is None and type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise NotImplementedError(
                f"{type(self).__name__} has its own __init__, so it needs its own expand"
            )
        return object.__new__(type(self)) if _instance is None else _instance

    def _expanded_copy(self, batch_shape: Sequence[int], instance: Any) -> Self:
        """A copy with another batch shape, whose parameters the caller has yet to expand."""
        shape = Size(batch_shape)
        if np.broadcast_shapes(self.batch_shape, shape) != shape:
            raise ValueError(
                f"{type(self).__name__}: cannot expand the batch shape {self.batch_shape} to {shape}"
            )
        new = object.__new__(type(self)) if instance is None else instance
        for name, value in vars(self).items():
            if not isinstance(getattr(type(self), name, None), lazy_property):
                vars(new).setdefault(name, value)
        new._batch_shape = shape
        return new

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}")

    @property
    def batch_shape(self) -> Shape:
        """The shape over which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw from one distribution."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return xp.sqrt(self.variance)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        """The same distributions, broadcast to `batch_shape` without copying."""
        raise self._lacks("expand")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws that have no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws that are differentiable in the parameters, where `has_rsample` is true."""
        raise self._lacks("rsample")

    def log_prob(self, value: ArrayLike) -> Tensor:
        """The logarithm of the density or the probability of `value`."""
        raise self._lacks("log_prob")

    def cdf(self, value: ArrayLike) -> Tensor:
        """The probability of a draw of at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: ArrayLike) -> Tensor:
        """The quantile: the inverse of `cdf`."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first axis. Without `expand`, the batch's axes have length 1."""
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        """The entropy in nats, with the batch's shape."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """`exp(entropy)`."""
        return xp.exp(self.entropy())

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = (f"{name}: {getattr(x, 'shape', ()) or x}" for name, x in given.items())
        return f"{type(self).__name__}({', '.join(shown)})"


class ExponentialFamily(Distribution):
    """A base that derives `entropy` from `_natural_params`, `_log_normalizer` and `_mean_carrier_measure`."""

    _natural_params: Any
    _log_normalizer: Any
    _mean_carrier_measure: Any

    def _tangent(self, point: Sequence[Any]) -> Tensor:
        """The tangent plane of `_log_normalizer` at the natural parameters, evaluated at `point`."""
        with enable_grad():
            natural = [x + xp.zeros_like(x, requires_grad=True) for x in self._natural_params]
            result: Tensor = self._log_normalizer(*natural)
            slopes = lift(autograd.grad)(result.sum(), natural, create_graph=True)
        for x, target, slope in zip(natural, point, slopes, strict=True):
            result = result + _sum_rightmost((target - x) * slope, slope.ndim - len(self.batch_shape))
        return result

    def entropy(self) -> Tensor:
        return self._tangent([0] * len(self._natural_params)) - self._mean_carrier_measure  # type: ignore[no-any-return]


class Formulas(NamedTuple):
    """Functions of a value and then of a family's parameters."""

    log_prob: Callable[..., Any]
    cdf: Callable[..., Any] | None = None
    icdf: Callable[..., Any] | None = None


class Family(Distribution):
    """A distribution given by named tensors and `_formulas`. With a quantile, it draws by inversion."""

    _formulas: Formulas

    def _define(
        self, validate_args: bool | None, event_shape: Shape = (), ranks: Sequence[int] = (), /, **given: Any
    ) -> list[Tensor]:
        """Check and keep the parameters, broadcast but for the last `ranks` axes. Gives them unbroadcast."""
        tensors, ranks = _as_floats(*given.values()), ranks or [0] * len(given)
        batches = [x.shape[: x.ndim - rank] for x, rank in zip(tensors, ranks, strict=True)]
        try:
            shape = np.broadcast_shapes(*batches)
        except ValueError:
            shapes = {name: tuple(x.shape) for name, x in zip(given, tensors, strict=True)}
            raise ValueError(f"{type(self).__name__}: the parameters must broadcast, got {shapes}") from None
        self._names = tuple(given)
        vars(self).update(zip(given, tensors, strict=True))
        Distribution.__init__(self, shape, event_shape, validate_args)
        checked = [vars(self)[name] for name in given]
        for name, x, batch in zip(given, checked, batches, strict=True):
            vars(self)[name] = expanded(x, shape + x.shape[len(batch) :])
        return checked

    def _arguments(self) -> Sequence[Tensor]:
        return [getattr(self, name) for name in self._names]

    def _draw(self, sampler: Callable[..., Any], sample_shape: Sequence[int], *parameters: Any) -> Tensor:
        return evaluate(sampler, *parameters, shape=self._extended_shape(sample_shape))

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        new = self._expanded_copy(batch_shape, _instance)
        for name in self._names:
            x = getattr(self, name)
            setattr(new, name, expanded(x, new.batch_shape + x.shape[len(self.batch_shape) :]))
        return new

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        if not self.has_rsample:
            raise self._lacks("rsample; use sample, and log_prob for a score-function gradient")
        shape = self._extended_shape(sample_shape)
        return evaluate(sampling.by_inversion, *self._arguments(), quantile=self._formulas.icdf, shape=shape)

    def log_prob(self, value: ArrayLike) -> Tensor:
        return evaluate(self._formulas.log_prob, self._value(value), *self._arguments())

    def cdf(self, value: ArrayLike) -> Tensor:
        if self._formulas.cdf is None:
            raise self._lacks("cdf")
        return evaluate(self._formulas.cdf, self._value(value), *self._arguments())

    def icdf(self, value: ArrayLike) -> Tensor:
        if self._formulas.icdf is None:
            raise self._lacks("icdf")
        if self._validate_args:
            value = self._checked("a probability", value, constraints.unit_interval)
        return evaluate(self._formulas.icdf, value, *self._arguments())
