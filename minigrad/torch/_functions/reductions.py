"""Sums, means and extremes along `dim`, and their running forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.dtypes import DIFFERENTIABLE
from minigrad.nn import functional as F
from minigrad.torch._dtypes import INT64
from minigrad.torch._functions.pointwise import maximum, minimum
from minigrad.torch._functions.table import (
    Native,
    along,
    axes_of,
    axis_of,
    define,
    define_all,
    named,
    with_axis,
)
from minigrad.torch._promotion import cast, floating, promote_all, widened


def _summing(function: Callable[..., Native]) -> Callable[..., Native]:
    def call(input: Native, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Native:
        x = cast(input, dtype)
        dtype = INT64 if dtype is None and x.dtype not in DIFFERENTIABLE else dtype
        return function(x, axis=axes_of(dim, x.ndim), dtype=dtype, keepdims=keepdim)

    return call


total = define("sum")(_summing(lambda x, **options: x.sum(**options)))
nansum = define("nansum")(_summing(mg.nansum))
define("prod")(_summing(mg.prod))


@define("mean")
def mean(input: Native, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Native:
    x = cast(input, dtype)
    if x.dtype not in DIFFERENTIABLE:
        raise RuntimeError(f"mean: needs floating-point or complex input, got {x.dtype}; use .float()")
    axes = axes_of(dim, x.ndim)
    return x.mean(axes, keepdims=keepdim) if x.size else x.sum(axes, keepdims=keepdim) * math.nan


@define("nanmean")
def nanmean(input: Native, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Native:
    x = cast(input, dtype)
    return cast(
        nansum(widened(x), dim, keepdim) / cast(total(x == x, dim, keepdim), widened(x).dtype), x.dtype
    )


def _truth(function: Callable[..., Native]) -> Callable[..., Native]:
    def call(input: Native, dim: Any = None, keepdim: bool = False) -> Native:
        axes = () if isinstance(dim, list | tuple) and not dim else axes_of(dim, input.ndim)
        result = function(input, axes, keepdims=keepdim)
        return result.astype(np.uint8) if input.dtype == np.uint8 else result

    return call


def _position(function: Callable[..., Native]) -> Callable[..., Native]:
    def call(input: Native, dim: int | None = None, keepdim: bool = False) -> Native:
        axis = None if dim is None else axis_of(dim, input.ndim)
        return function(input, axis if input.ndim else None, keepdims=keepdim)

    return call


def picked(result: Any, input: Native, axis: int, indices: Native, keepdim: bool) -> Any:
    """The element at `indices` in each lane along `axis`, which alone gets the gradient, and `indices`."""
    parts = mg.take_along_axis(mg.atleast_1d(input), indices, axis), indices
    return result(*(parts if keepdim and input.ndim else (part.squeeze(axis) for part in parts)))


def _extreme(name: str, of_two: Callable[..., Native]) -> None:
    result, position = named(name), getattr(mg, f"arg{name}")

    def call(input: Native, dim: Any = None, keepdim: bool = False, *, other: Native = None) -> Any:
        if other is not None or isinstance(dim, mg.Tensor):
            return of_two(input, dim if other is None else other)
        if dim is None:
            return getattr(input, name)()
        x, axis = with_axis(input, dim)
        return picked(result, input, axis, position(x, axis, keepdims=True), keepdim)

    define(name)(call)


_extreme("max", maximum)
_extreme("min", minimum)


@define("logsumexp special.logsumexp")
def logsumexp(input: Native, dim: Any, keepdim: bool = False) -> Native:
    return mg.logsumexp(floating(input), axes_of(dim, input.ndim), keepdims=keepdim)


def _running(function: Callable[..., Native]) -> Callable[..., Native]:
    def call(input: Native, dim: int, *, dtype: Any = None) -> Native:
        x, axis = with_axis(cast(input, dtype), dim)
        result = function(x, axis, INT64 if dtype is None and x.dtype not in DIFFERENTIABLE else x.dtype)
        return result if input.ndim else result.reshape(())

    return call


def _running_extreme(name: str, ufunc: Any) -> None:
    result = named(name)

    def call(input: Native, dim: int) -> Any:
        x, axis = with_axis(input, dim)
        steps = mg.indices(x.shape, sparse=True, device=x.device)[axis]
        leads = (x == ufunc.accumulate(x.detach(), axis)) | (x != x)  # the latest of a tie
        indices = mg.maximum.accumulate(mg.where(leads, steps, 0), axis)
        return result(mg.take_along_axis(x, indices, axis).reshape(input.shape), indices.reshape(input.shape))

    define(name)(call)


_running_extreme("cummax", mg.maximum)
_running_extreme("cummin", mg.minimum)


@define("logcumsumexp")
def logcumsumexp(input: Native, dim: int) -> Native:
    x, axis = with_axis(input, dim)
    return cast(mg.logaddexp.accumulate(widened(x), axis), input.dtype).reshape(input.shape)


@define("diff")
def diff(input: Native, n: int = 1, dim: int = -1, prepend: Native = None, append: Native = None) -> Native:
    parts = [x for x in (prepend, input, append) if x is not None]
    return mg.diff(mg.concatenate(promote_all(parts), dim) if n else input.copy(), n, dim)


def _trapezoids(y: Native, x: Native, dx: Any, dim: int) -> tuple[Native, int]:
    if x is not None:
        y, x = promote_all([y, x])
        x = x.reshape([-1 if i == dim % y.ndim else 1 for i in range(y.ndim)]) if x.ndim == 1 else x
        x = x.reshape((1,) * (y.ndim - x.ndim) + x.shape)
    y = floating(y)
    heights = along(y, axis := axis_of(dim, y.ndim), slice(1, None)) + along(y, axis, slice(None, -1))
    widths = (1 if dx is None else dx) if x is None else mg.diff(cast(x, y.dtype), 1, axis)
    return cast(heights * widths / 2, y.dtype), axis


@define("torch.gradient")
def gradient(input: Native, *, spacing: Any = 1, dim: Any = None, edge_order: int = 1) -> tuple[Native, ...]:
    x, axes = floating(input), axes_of(dim, input.ndim)
    steps = spacing if isinstance(spacing, list | tuple) else [1 if spacing is None else spacing] * len(axes)
    return tuple(
        cast(mg.gradient(x, step, axis=axis, edge_order=edge_order), x.dtype)
        for axis, step in zip(axes, steps, strict=True)
    )


def _normalizing(function: Callable[..., Native]) -> Callable[..., Native]:
    def call(input: Native, dim: int, dtype: Any = None) -> Native:
        x, axis = with_axis(cast(input, dtype), dim)
        return function(x, axis) if input.ndim else function(x, axis).reshape(())

    return call


_Bounds = named("aminmax", "min max")
define_all({
    "all": _truth(mg.all),
    "any": _truth(mg.any),
    "argmax": _position(mg.argmax),
    "argmin": _position(mg.argmin),
    "amax": lambda input, dim=(), keepdim=False: input.max(axes_of(dim, input.ndim), keepdims=keepdim),
    "amin": lambda input, dim=(), keepdim=False: input.min(axes_of(dim, input.ndim), keepdims=keepdim),
    "aminmax": lambda input, *, dim=None, keepdim=False: _Bounds(
        *(function(input, axes_of(dim, input.ndim), keepdims=keepdim) for function in (mg.min, mg.max))
    ),
    "count_nonzero": lambda input, dim=None: total(input != 0, dim),
    "cumsum cumsum_": _running(mg.cumsum),
    "cumprod cumprod_": _running(mg.cumprod),
    "torch.trapezoid torch.trapz": lambda y, x=None, *, dx=None, dim=-1: mg.sum(*_trapezoids(y, x, dx, dim)),
    "torch.cumulative_trapezoid": lambda y, x=None, *, dx=None, dim=-1: mg.cumsum(
        *_trapezoids(y, x, dx, dim)
    ),
    "softmax special.softmax": _normalizing(F.softmax),
    "log_softmax special.log_softmax": _normalizing(F.log_softmax),
})  # fmt: skip
