"""Reductions that skip NaN. A NaN element gets a gradient of exactly zero."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import (
    COMPLEXES,
    DIFFERENTIABLE,
    Array,
    DTypeLike,
    Shape,
    accumulator,
    as_dtype,
    finfo,
)
from minigrad._base.summation import add_up, drifts
from minigrad._core.accumulate import Selected, select
from minigrad._core.autocast import amp_class
from minigrad._core.checks import raise_if_any, warn_if_any
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.tensor import ArrayLike, Tensor, describe, metadata
from minigrad._ops._assignment import deliver
from minigrad._ops._cumulative import cumprod, cumsum
from minigrad._ops._extrema import argmax, argmin, fmax, fmin, max, min
from minigrad._ops._indexing import where as choose
from minigrad._ops._logic import isnan
from minigrad._ops._moments import mean, std, var
from minigrad._ops._reductions import as_axes, as_mask, mask_out, prod, reduced_shape, restore_axes, sum
from minigrad._ops._shape import Axes
from minigrad._ops._shortcut import shortcut

__all__ = [
    "nan_to_num", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin",
    "nanprod", "nanstd", "nansum", "nanvar",
]  # fmt: skip


@op(amp="unchanged", pattern="elementwise")
def _replace_nan(x: Array, *, value: float) -> Array:
    result = x.copy(order="K")
    np.copyto(result, x.dtype.type(value), where=np.isnan(x))
    return result


@_replace_nan.gradient("x")
def _(g: Array, x: Array) -> Selected:
    return select(~np.isnan(x), g)


def _filled(caller: str, a: ArrayLike, value: float) -> Tensor:
    x = as_tensor(a, caller)
    return _replace_nan.apply(x, value=value) if x.dtype in DIFFERENTIABLE else x


def _finite(x: Tensor, nan: ArrayLike, posinf: ArrayLike, neginf: ArrayLike) -> Tensor:
    if x.dtype in COMPLEXES:
        return _finite(x.real, nan, posinf, neginf) + 1j * _finite(x.imag, nan, posinf, neginf)
    largest, result = finfo(x.dtype).max, x
    for found, value in (
        (isnan(x), nan),
        (x == np.inf, largest if posinf is None else posinf),
        (x == -np.inf, -largest if neginf is None else neginf),
    ):
        result = choose(found, as_tensors("nan_to_num", x, value)[1].astype(x.dtype), result)
    return result


def nan_to_num(
    x: ArrayLike, copy: bool = True, nan: ArrayLike = 0.0, posinf: ArrayLike = None, neginf: ArrayLike = None
) -> Tensor:
    """`x` with numbers for NaN and the infinities: by default 0 and the largest that the dtype holds."""
    values = as_tensor(x, "nan_to_num")
    if values.dtype not in DIFFERENTIABLE:
        return values.copy() if copy else values
    result = shortcut(np.nan_to_num, values, True, nan, posinf, neginf)
    if result is None:
        result = _finite(values, nan, posinf, neginf)
    return deliver("nan_to_num", result, None if copy else values)


@amp_class("full")
def nansum(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Tensor:
    """`sum`, with NaN counting as 0."""
    return sum(_filled("nansum", a, 0), axis, dtype, out, keepdims, initial, where)


@amp_class("full")
def nanprod(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Tensor:
    """`prod`, with NaN counting as 1."""
    return prod(_filled("nanprod", a, 1), axis, dtype, out, keepdims, initial, where)


@amp_class("full")
def nancumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: Any = None) -> Tensor:
    """`cumsum`, with NaN counting as 0."""
    return cumsum(_filled("nancumsum", a, 0), axis, dtype, out)


@amp_class("full")
def nancumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: Any = None) -> Tensor:
    """`cumprod`, with NaN counting as 1."""
    return cumprod(_filled("nancumprod", a, 1), axis, dtype, out)


def _present(caller: str, x: Tensor, where: ArrayLike, dtype: DTypeLike) -> Tensor:
    """The elements that a mean or a spread takes in."""
    if dtype is not None and as_dtype(dtype) not in DIFFERENTIABLE:
        raise TypeError(f"{caller}: the result may be NaN, so dtype must be float or complex, got {dtype}")
    return x == x if where is True else (x == x) & as_mask(caller, x, where)


@amp_class("full")
def nanmean(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Tensor:
    """The `mean` of the elements that are not NaN, and NaN if there are none."""
    x = as_tensor(a, "nanmean")
    if x.dtype not in DIFFERENTIABLE:
        return mean(x, axis, dtype, out, keepdims, where=where)
    axes = as_axes("nanmean", axis, x.ndim)
    if (
        where is True
        and dtype is None
        and not drifts(metadata(x), axes)
        and (quick := shortcut(np.nanmean, x, axes, keepdims=keepdims)) is not None
    ):
        return deliver("nanmean", quick, out, "unsafe")
    present = _present("nanmean", x, where, dtype)
    present = warn_if_any(present, ~present.any(axes), message="Mean of empty slice")
    with np.errstate(divide="ignore", invalid="ignore"):
        return mean(x, axes, dtype, out, keepdims, where=present)


def _plain_variance(x: Array, count: Array, axis: Shape, ddof: float) -> Array:
    """The two-pass formula, which gives up where the mean's rounding error would show."""
    missing, deviations = np.isnan(x), x.copy(order="K")
    np.copyto(deviations, 0, where=missing)
    center = add_up(deviations, axis, keepdims=True) / count
    deviations -= center
    np.copyto(deviations, 0, where=missing)
    squares = add_up(np.square(deviations, out=deviations), axis, keepdims=True)
    if (squares < 1e4 * np.finfo(x.dtype).eps * count * center * center).any():
        raise FloatingPointError
    return squares / np.maximum(count - ddof, 0)


def _deviation(spread: Callable[..., Tensor], doc: str) -> Callable[..., Tensor]:
    name = f"nan{spread.__name__}"

    def function(
        a: ArrayLike,
        axis: Axes | None = None,
        dtype: DTypeLike = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
        mean: ArrayLike = None,
        correction: float | None = None,
    ) -> Tensor:
        x = as_tensor(a, name)
        if correction is not None and ddof != 0:
            raise ValueError(f"{name}: ddof and correction are two names for one argument; give one")
        ddof = float(ddof if correction is None else correction)
        if x.dtype not in DIFFERENTIABLE:
            return spread(x, axis, dtype, out, ddof, keepdims, where=where, mean=mean)
        axes, present = as_axes(name, axis, x.ndim), _present(name, x, where, dtype)
        count, result = present.sum(axes, keepdims=True), None
        count = warn_if_any(count, count <= ddof, message="Degrees of freedom <= 0 for slice.")
        if where is True and mean is None and dtype is None and x.dtype.kind == "f":
            result = shortcut(_plain_variance, x, count.astype(x.dtype), axes, ddof)
        if result is None:
            with np.errstate(divide="ignore", invalid="ignore"):
                result = spread(x, axes, dtype, None, ddof, True, where=present, mean=mean)
            result = choose(count <= ddof, np.nan, result)
        elif spread is std:
            result = result**0.5
        return deliver(name, result.reshape(reduced_shape(x.shape, axes, keepdims)), out, "unsafe")

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


nanvar = _deviation(var, "The `var` of the elements that are not NaN.")
nanstd = _deviation(std, "The `std` of the elements that are not NaN.")


@op(amp="unchanged", name="nanmax")
def _extreme(a: Array, *, axis: Shape, keepdims: bool, largest: bool) -> Array:
    if not is_gpu_array(a):
        better: Any = np.fmax if largest else np.fmin
        return better.reduce(a, axis=axis, keepdims=keepdims)
    rest = _replace_nan(a, value=-np.inf if largest else np.inf)
    found = (rest.max if largest else rest.min)(axis=axis, keepdims=keepdims)
    return np.where(np.isnan(a).all(axis=axis, keepdims=keepdims), np.nan, found).astype(a.dtype)


@_extreme.gradient("a")
def _(g: Array, a: Array, out: Array, axis: Shape) -> Selected:
    tied = a == restore_axes(out, a.shape, axis)
    count = np.maximum(tied.sum(axis=axis, keepdims=True), 1).astype(accumulator(g.real.dtype))
    return select(tied, restore_axes(g, a.shape, axis) / count)


def _nan_extreme(
    largest: bool, a: ArrayLike, axis: Axes | None, keepdims: bool, initial: Any, where: ArrayLike
) -> Tensor:
    name, plain, better = ("nanmax", max, fmax) if largest else ("nanmin", min, fmin)
    x = as_tensor(a, name)
    axes = as_axes(name, axis, x.ndim)
    if x.dtype not in DIFFERENTIABLE or any(x.shape[i] == 0 for i in axes):
        return plain(x, axes, None, keepdims, initial, where)
    if initial is None and where is not True:
        raise ValueError(f"{name}: `where` could leave nothing to compare, so it needs `initial`")
    result = _extreme.apply(mask_out(name, x, where, np.nan), axis=axes, keepdims=keepdims, largest=largest)
    if initial is not None:
        result = better(result, as_tensor(initial, name, x.device).astype(x.dtype))
    return warn_if_any(result, isnan(result), message="All-NaN slice encountered")


def nanmax(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Tensor:
    """The largest element that is not NaN, and NaN if there is none."""
    return deliver("nanmax", _nan_extreme(True, a, axis, keepdims, initial, where), out, "unsafe")


def nanmin(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Tensor:
    """The smallest element that is not NaN, and NaN if there is none."""
    return deliver("nanmin", _nan_extreme(False, a, axis, keepdims, initial, where), out, "unsafe")


def _search(
    find: Callable[..., Tensor], worst: float, a: ArrayLike, axis: int | None, keepdims: bool
) -> Tensor:
    name = f"nan{find.__name__}"
    x = as_tensor(a, name).detach()
    if (quick := shortcut(getattr(np, name), x, axis, keepdims=keepdims)) is not None:
        return as_tensor(quick)
    found = find(_filled(name, x, worst), axis, keepdims=keepdims)
    message = f"{name}: All-NaN slice encountered (got {describe(x)})"
    return raise_if_any(found, isnan(x).all(axis), error=ValueError, message=message)


def nanargmax(a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
    """`argmax`, skipping NaN. A slice of nothing else raises, so this waits for a GPU."""
    return deliver("nanargmax", _search(argmax, -np.inf, a, axis, keepdims), out)


def nanargmin(a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
    """`argmin`, skipping NaN. A slice of nothing else raises, so this waits for a GPU."""
    return deliver("nanargmin", _search(argmin, np.inf, a, axis, keepdims), out)
