"""Sets of values: where a parameter may lie, and where a distribution's draws do."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from ._backend import Tensor
from ._tensors import xp

__all__ = [
    "Constraint", "boolean", "cat", "corr_cholesky", "dependent", "dependent_property", "greater_than",
    "greater_than_eq", "half_open_interval", "independent", "integer_interval", "interval", "is_dependent",
    "less_than", "lower_cholesky", "lower_triangular", "multinomial", "nonnegative", "nonnegative_integer",
    "one_hot", "positive", "positive_definite", "positive_integer", "positive_semidefinite", "real",
    "real_vector", "simplex", "square", "stack", "symmetric", "unit_interval",
]  # fmt: skip

Bound: TypeAlias = float | Tensor


class Constraint:
    """A set of values. One value takes up the last `event_dim` axes."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each value is in the set."""
        raise NotImplementedError(f"{type(self).__name__} does not define check")

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__.lstrip('_')}({settings})"


class _Dependent(Constraint):
    """Stands for a set that is not known without a distribution's parameters."""

    def __init__(self, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **known: Any) -> Any:
        return _Dependent(**{"is_discrete": self.is_discrete, "event_dim": self.event_dim} | known)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot be checked; use that of an instance")


class _DependentProperty(property, _Dependent):
    """A property that gives a constraint, and that counts as `dependent` on the class."""

    def __init__(self, fn: Callable[[Any], Any] | None = None, **known: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **known)

    def __call__(self, fn: Callable[[Any], Any]) -> Any:  # type: ignore[override]
        return _DependentProperty(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Constraint) -> bool:
    """Whether `constraint` stands for a set that depends on parameters."""
    return isinstance(constraint, _Dependent)


class _IndependentConstraint(Constraint):
    """`base_constraint`, with `reinterpreted_batch_ndims` more axes counted as one value."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"{self!r} needs at least {self.event_dim} axes, got shape {value.shape}")
        result = self.base_constraint.check(value)
        for _ in range(self.reinterpreted_batch_ndims):
            result = result.all(-1)
        return result

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint!r}, {self.reinterpreted_batch_ndims})"


class _MixtureSupport(Constraint):
    """The union of the components' supports."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return xp.any(self.base_constraint.check(xp.expand_dims(value, -1 - self.event_dim)), -1)


class _Real(Constraint):
    def check(self, value: Tensor) -> Tensor:
        return value == value


class _Boolean(Constraint):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value == 0) | (value == 1)


class _GreaterThan(Constraint):
    """The numbers above `lower_bound`."""

    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound: Bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class _GreaterThanEq(_GreaterThan):
    """The numbers from `lower_bound` on."""

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class _LessThan(Constraint):
    """The numbers below `upper_bound`."""

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound: Bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class _Interval(Constraint):
    """The numbers from `lower_bound` to `upper_bound`, with both."""

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound: Bound = lower_bound
        self.upper_bound: Bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class _HalfOpenInterval(_Interval):
    """The numbers from `lower_bound` up to, and without, `upper_bound`."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class _IntegerInterval(Constraint):
    """The integers from `lower_bound` to `upper_bound`, with both."""

    is_discrete = True

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound: Bound = lower_bound
        self.upper_bound: Bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (xp.remainder(value, 1) == 0) & (value >= self.lower_bound) & (value <= self.upper_bound)


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (abs(value.sum(-1) - 1) < xp.tolerance(value))


class _OneHot(Constraint):
    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Multinomial(Constraint):
    """Vectors of counts that sum to at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound: Bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _LowerTriangular(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return (xp.tril(value) == value).all(-1).all(-1)


class _LowerCholesky(_LowerTriangular):
    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (xp.diagonal(value, 0, -2, -1) > 0).all(-1)


class _CorrCholesky(_LowerCholesky):
    def check(self, value: Tensor) -> Tensor:
        unit_rows = abs((value * value).sum(-1) - 1) < 10 * xp.tolerance(value)
        return super().check(value) & unit_rows.all(-1)


class _Square(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return xp.full_like(value.sum(-1).sum(-1), value.shape[-1] == value.shape[-2], dtype=bool)


class _Symmetric(_Square):
    def check(self, value: Tensor) -> Tensor:
        if value.shape[-1] != value.shape[-2]:
            return super().check(value)
        # Rounding in an entry is relative to the variances of its row and column.
        spread = xp.sqrt(abs(xp.diagonal(value, 0, -2, -1)))
        allowed = 1e-6 + 1e-5 * (abs(value) + spread[..., None] * spread[..., None, :])
        return (abs(value - value.mT) <= allowed).all(-1).all(-1)


class _PositiveSemidefinite(_Symmetric):
    def check(self, value: Tensor) -> Tensor:
        symmetric = super().check(value)
        if value.shape[-1] != value.shape[-2]:
            return symmetric
        # Scaling to a unit diagonal keeps the signs of the eigenvalues, and small ones above rounding.
        spread = xp.sqrt(abs(xp.diagonal(value.detach(), 0, -2, -1)))
        spread = xp.where(spread > 0, spread, 1)
        scaled = value.detach() / spread[..., None] / spread[..., None, :]
        least = xp.eigvalsh(xp.where(symmetric[..., None, None], scaled, 0))[..., 0]
        return symmetric & self._allows(least, xp.tolerance(value))

    def _allows(self, eigenvalue: Tensor, rounding: Bound) -> Tensor:
        return eigenvalue >= -rounding


class _PositiveDefinite(_PositiveSemidefinite):
    def _allows(self, eigenvalue: Tensor, rounding: Bound) -> Tensor:
        return eigenvalue > 0


def _pieces(value: Tensor, lengths: list[int], dim: int) -> list[Tensor]:
    if value.shape[dim] != sum(lengths):
        raise ValueError(f"expected {sum(lengths)} entries along axis {dim}, got shape {value.shape}")
    return list(xp.split(value, list(itertools.accumulate(lengths))[:-1], dim))


class _Cat(Constraint):
    """A constraint for each piece along `dim`, of the given `lengths`."""

    def __init__(
        self, cseq: Iterable[Constraint], dim: int = 0, lengths: Iterable[int] | None = None
    ) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        self.event_dim = max(each.event_dim for each in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, _pieces(value, self.lengths, self.dim), strict=True)
        return xp.concatenate([each.check(piece) for each, piece in pairs], self.dim)


class _Stack(Constraint):
    """A constraint for each slice along `dim`."""

    def __init__(self, cseq: Iterable[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        inner = max(each.event_dim for each in self.cseq)
        self.event_dim = inner + (dim + inner < 0)

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, xp.unstack(value, axis=self.dim), strict=True)
        return xp.stack([each.check(piece) for each, piece in pairs], self.dim)


dependent, dependent_property, independent = _Dependent(), _DependentProperty, _IndependentConstraint
greater_than, greater_than_eq, less_than = _GreaterThan, _GreaterThanEq, _LessThan
interval, half_open_interval, integer_interval = _Interval, _HalfOpenInterval, _IntegerInterval
multinomial, cat, stack = _Multinomial, _Cat, _Stack

real, boolean, simplex, one_hot = _Real(), _Boolean(), _Simplex(), _OneHot()
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
nonnegative_integer, positive_integer = integer_interval(0, math.inf), integer_interval(1, math.inf)
lower_triangular, lower_cholesky, corr_cholesky = _LowerTriangular(), _LowerCholesky(), _CorrCholesky()
square, symmetric = _Square(), _Symmetric()
positive_semidefinite, positive_definite = _PositiveSemidefinite(), _PositiveDefinite()
