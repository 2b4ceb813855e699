"""The base of transforms, and the transforms that are made of others."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from minigrad._base.dtypes import Shape

from . import constraints
from ._backend import Tensor
from ._tensors import xp
from .utils import _sum_rightmost


class Transform:
    """A map with an inverse and a Jacobian. A subclass gives `_call`, `_inverse`, `log_abs_det_jacobian`,
    `domain`, `codomain` and `bijective`.

    With `cache_size=1` it remembers its last input and result, so that inverting that result is exact.
    """

    bijective = False
    domain: Any
    codomain: Any

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, got {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None
        super().__init__()

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]  # type: ignore[no-any-return]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]  # type: ignore[no-any-return]

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """`log |det dy/dx|`, given both `x` and its image `y`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    @property
    def inv(self) -> Transform:
        """The inverse transform."""
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """1 where a map of numbers rises, and -1 where it falls."""
        raise NotImplementedError(f"{type(self).__name__} has no sign")

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{type(self).__name__} changes event_dim; use that of its domain or codomain")
        return int(self.domain.event_dim)

    def with_cache(self, cache_size: int = 1) -> Transform:
        """This transform with another `cache_size`."""
        if cache_size == self._cache_size:
            return self
        new = object.__new__(type(self))
        Transform.__init__(new, cache_size)
        vars(new).update(vars(self), _cache_size=cache_size, _cached_x_y=(None, None))
        return new

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the result for an input of `shape`."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of the input for a result of `shape`."""
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        return bool(xp.array_equal(first, second))
    return bool(first == second)


class ByValue(Transform):
    """A transform that equals another of its class with the same `_settings`."""

    _settings: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or not type(self).__module__.startswith(__package__):
            return other is self  # a user's subclass may have more settings
        return all(_same(getattr(self, name), getattr(other, name)) for name in self._settings)

    def __hash__(self) -> int:
        return hash(type(self))


class _InverseTransform(ByValue):
    _settings = ("_inv",)

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv, self.bijective = transform, transform.bijective

    @property
    def domain(self) -> Any:
        return self._inv.codomain

    @property
    def codomain(self) -> Any:
        return self._inv.domain

    @property
    def inv(self) -> Transform:
        return self._inv

    @property
    def sign(self) -> Any:
        return self._inv.sign

    def __call__(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def forward_shape(self, shape: Shape) -> Shape:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"{self._inv!r}.inv"


def with_event_dim(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra > 0 else constraint


class ComposeTransform(ByValue):
    """`parts`, applied from first to last."""

    _settings = ("parts",)

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in self.parts)

    def _event_dims(self) -> tuple[int, int]:
        """The fewest event axes, before and after, that give every part as many as it needs."""
        before = after = 0
        for part in self.parts:
            missing = max(part.domain.event_dim - after, 0)
            before, after = (
                before + missing,
                after + missing + part.codomain.event_dim - part.domain.event_dim,
            )
        return before, after

    @property
    def domain(self) -> Any:
        return with_event_dim(self.parts[0].domain, self._event_dims()[0]) if self.parts else constraints.real

    @property
    def codomain(self) -> Any:
        return (
            with_event_dim(self.parts[-1].codomain, self._event_dims()[1]) if self.parts else constraints.real
        )

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms, event_dim = [], self.domain.event_dim
        for position, part in enumerate(self.parts, 1):
            image = y if position == len(self.parts) else part(x)
            terms.append(
                _sum_rightmost(part.log_abs_det_jacobian(x, image), event_dim - part.domain.event_dim)
            )
            x, event_dim = image, event_dim + part.codomain.event_dim - part.domain.event_dim
        return sum(terms[1:], terms[0]) if terms else xp.zeros_like(x)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts], cache_size)

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"ComposeTransform({self.parts})"


class IndependentTransform(ByValue):
    """`base_transform`, with `reinterpreted_batch_ndims` more axes summed in its Jacobian."""

    _settings = ("base_transform", "reinterpreted_batch_ndims")

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = base_transform, reinterpreted_batch_ndims
        self.bijective = base_transform.bijective
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)

    @property
    def sign(self) -> Any:
        return self.base_transform.sign

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)


class _Piecewise(ByValue):
    """A transform for each piece along `dim`."""

    _split: Callable[[Tensor], Sequence[Tensor]]
    _join: Callable[[list[Tensor], int], Tensor]

    def __init__(self, tseq: Sequence[Transform], dim: int, cache_size: int) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        self.bijective = all(each.bijective for each in self.transforms)

    def _call(self, x: Tensor) -> Tensor:
        return self._join(
            [t(piece) for t, piece in zip(self.transforms, self._split(x), strict=True)], self.dim
        )

    def _inverse(self, y: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._split(y), strict=True)
        return self._join([t.inv(piece) for t, piece in pairs], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        batch_rank, axis = x.ndim - self.domain.event_dim, self.dim % x.ndim
        pieces = zip(self.transforms, self._split(x), self._split(y), strict=True)
        terms = [t.log_abs_det_jacobian(before, after) for t, before, after in pieces]
        if axis >= batch_rank:  # the pieces make up one event
            terms = [_sum_rightmost(term, term.ndim - batch_rank) for term in terms]
            return sum(terms[1:], terms[0])
        rank = min(term.ndim for term in terms)
        return self._join([_sum_rightmost(term, term.ndim - rank) for term in terms], axis)


class CatTransform(_Piecewise):
    """A transform for each piece along `dim`, of the given `lengths`."""

    _settings = ("transforms", "dim", "lengths")
    _join = staticmethod(xp.concatenate)

    def __init__(
        self,
        tseq: Sequence[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.cat([t.domain for t in self.transforms], dim, lengths)
        self.codomain = constraints.cat([t.codomain for t in self.transforms], dim, lengths)
        self.lengths = self.domain.lengths

    def _split(self, x: Tensor) -> Sequence[Tensor]:
        return constraints._pieces(x, self.lengths, self.dim)


class StackTransform(_Piecewise):
    """A transform for each slice along `dim`."""

    _settings = ("transforms", "dim")
    _join = staticmethod(xp.stack)

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.stack([t.domain for t in self.transforms], dim)
        self.codomain = constraints.stack([t.codomain for t in self.transforms], dim)

    def _split(self, x: Tensor) -> Sequence[Tensor]:
        return list(xp.unstack(x, axis=self.dim))
