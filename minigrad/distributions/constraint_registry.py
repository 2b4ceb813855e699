"""From a constraint to a transform that maps unconstrained numbers into it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import constraints as c
from . import transforms as t

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]


class ConstraintRegistry:
    """Called with a constraint, it gives the transform that was registered for its class.

    `biject_to` gives bijections, with Jacobians, as sampling needs. `transform_to` may give a map from more
    numbers than are free, which suits optimization.
    """

    def __init__(self) -> None:
        self._registry: dict[type, Callable[[Any], t.Transform]] = {}

    def register(self, constraint: Any, factory: Callable[[Any], t.Transform] | None = None) -> Any:
        """Use `factory(constraint)` for a class of constraints. Without `factory`, this is a decorator."""
        if factory is None:
            return lambda factory: self.register(constraint, factory)
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, c.Constraint):
            raise TypeError(f"register: expected a Constraint or a subclass of it, got {constraint!r}")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: c.Constraint) -> t.Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(
                f"no transform onto {constraint!r} is registered; add one with register"
            )
        return self._registry[type(constraint)](constraint)


def _above(constraint: Any) -> t.Transform:
    return t.ComposeTransform([t.ExpTransform(), t.AffineTransform(constraint.lower_bound, 1)])


def _below(constraint: Any) -> t.Transform:
    return t.ComposeTransform([t.ExpTransform(), t.AffineTransform(constraint.upper_bound, -1)])


def _between(constraint: Any) -> t.Transform:
    low, high = constraint.lower_bound, constraint.upper_bound
    if isinstance(low, int | float) and isinstance(high, int | float) and (low, high) == (0, 1):
        return t.SigmoidTransform()
    return t.ComposeTransform([t.SigmoidTransform(), t.AffineTransform(low, high - low)])


def _with_common_entries() -> ConstraintRegistry:
    to = ConstraintRegistry()
    to.register(c.real, lambda _: t.identity_transform)
    to.register(c.greater_than, _above)
    to.register(c.greater_than_eq, _above)
    to.register(c.less_than, _below)
    to.register(c.interval, _between)
    to.register(c.half_open_interval, _between)
    to.register(c.corr_cholesky, lambda _: t.CorrCholeskyTransform())
    to.register(
        c.independent, lambda x: t.IndependentTransform(to(x.base_constraint), x.reinterpreted_batch_ndims)
    )
    to.register(c.cat, lambda x: t.CatTransform([to(each) for each in x.cseq], x.dim, x.lengths))
    to.register(c.stack, lambda x: t.StackTransform([to(each) for each in x.cseq], x.dim))
    return to


biject_to, transform_to = _with_common_entries(), _with_common_entries()
biject_to.register(c.simplex, lambda _: t.StickBreakingTransform())
transform_to.register(c.simplex, lambda _: t.SoftmaxTransform())
transform_to.register(c.lower_cholesky, lambda _: t.LowerCholeskyTransform())
transform_to.register(c.positive_definite, lambda _: t.PositiveDefiniteTransform())
transform_to.register(c.positive_semidefinite, lambda _: t.PositiveDefiniteTransform())
