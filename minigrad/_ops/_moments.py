"""Means and spreads that survive huge values, tiny values and a large offset."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import activate, is_gpu_array
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, FLOAT64, Array, DTypeLike, Shape, as_dtype
from minigrad._base.large_arrays import LARGE, call_if_large
from minigrad._base.summation import LONGEST, add_up, drifts, spread
from minigrad._base.warn_once import warn
from minigrad._core.autocast import amp_class
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.plans import forgo_plan, per_signature
from minigrad._core.rules import constant, run_as_one_step
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._arithmetic import cone, ratio
from minigrad._ops._assignment import deliver
from minigrad._ops._indexing import where as choose
from minigrad._ops._range import in_range, scale_of
from minigrad._ops._reductions import as_axes, as_mask, reduced_shape, restore_axes
from minigrad._ops._shape import Axes

__all__ = ["mean", "std", "var"]


def _count(shape: Shape, axis: Shape) -> int:
    return math.prod(map(shape.__getitem__, axis))


def _plain_mean(x: Array, axis: Shape, keepdims: bool) -> Array:
    real = type(x) is np.ndarray and x.size and x.dtype.kind == "f"  # `mean` is the same sum, and more Python
    if real or drifts(x, axis) or (is_gpu_array(x) and x.size and x.dtype == FLOAT64):
        return add_up(x, axis, keepdims) / _count(x.shape, axis)
    return x.mean(axis=axis, keepdims=keepdims)


@op(amp="full", pattern="rows")
def _mean(a: Array, *, axis: Shape, keepdims: bool) -> Array:
    def plain(x: Array) -> Array:
        return _plain_mean(x, axis, keepdims)

    def scaled(x: Array) -> Array:
        if is_gpu_array(x) and x.dtype == np.float32 and x.size > LONGEST:
            return add_up(x, axis, keepdims, FLOAT64) / _count(x.shape, axis)
        if x.dtype in (np.float32, np.complex64):
            return x.mean(axis=axis, keepdims=keepdims, dtype=np.promote_types(x.dtype, FLOAT64))
        scale = scale_of(x, axis)
        return plain(x / scale) * scale.reshape(reduced_shape(x.shape, axis, keepdims))

    result = in_range(widen(a), plain, scaled)
    return cast(result, a.dtype) if a.dtype in DIFFERENTIABLE else result


@_mean.gradient("a")
def _(g: Array, a_shape: Shape, axis: Shape) -> Array:
    return spread(restore_axes(widen(g), a_shape, axis) / max(_count(a_shape, axis), 1), a_shape)


@_mean.tangent("a")
def _(t: Array, axis: Shape, keepdims: bool, lead: Shape) -> Array:
    return _mean(t, axis=tuple([len(lead) + i for i in axis]), keepdims=keepdims)


def _inexact(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x` in the dtype to compute in: one wide enough for both it and the `dtype` asked for."""
    own = x.dtype if x.dtype in DIFFERENTIABLE else FLOAT64
    if dtype is None or as_dtype(dtype) not in DIFFERENTIABLE or not np.can_cast(own, dtype):
        return x.astype(own, copy=False)
    return x.astype(dtype, copy=False)


def _masked_mean(x: Tensor, mask: Tensor, axes: Shape, keepdims: bool, ddof: float = 0) -> Tensor:
    wide: Tensor = widen(x)
    count = (mask.sum(axes, keepdims=keepdims) - ddof).astype(wide.real.dtype)
    total = (
        _mean.apply(choose(mask, wide, 0), axis=axes, keepdims=keepdims)
        if x.size
        else wide.sum(axes, keepdims=keepdims)
    )
    share: Tensor = max(_count(x.shape, axes), 1) / choose(count > 0, count, 0)
    return (total * share).astype(x.dtype, copy=False)


@per_signature
@amp_class("full")
def mean(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Tensor:
    """The average, overall or along `axis`. Integers give float64."""
    x = as_tensor(a, "mean")
    axes = as_axes("mean", axis, x.ndim)
    if where is True:
        result = _mean.apply(x if dtype is None else _inexact(x, dtype), axis=axes, keepdims=keepdims)
    else:
        result = _masked_mean(_inexact(x, dtype), as_mask("mean", x, where), axes, keepdims)
    return deliver("mean", result if dtype is None else result.astype(dtype, copy=False), out, "unsafe")


def centered(x: Array, axis: Shape) -> Array:
    """`x` minus its mean. A second pass removes the rounding error of the first, which a large mean has."""
    rough = call_if_large(np.subtract, x, _mean(constant(x), axis=axis, keepdims=True))
    return call_if_large(np.subtract, rough, _mean(rough, axis=axis, keepdims=True))


def _squared(x: Array) -> Array:
    return x.real * x.real + x.imag * x.imag if x.dtype in COMPLEXES else x * x


@op(amp="full", pattern="rows")
def _spread(a: Array, *, axis: Shape, keepdims: bool, divisor: float, root: bool) -> Array:
    def careful(x: Array) -> Array:
        scale = scale_of(x, axis)
        variance = add_up(_squared(centered(x / scale, axis)), axis, keepdims=True) / divisor
        return np.sqrt(variance) * scale if root else variance * scale * scale

    def plain(x: Array) -> Array:
        if x.size == 0:
            return _squared(x).sum(axis=axis, keepdims=True) / divisor
        center, count = _plain_mean(x, axis, True), _count(x.shape, axis)
        if type(x) is np.ndarray and x.size >= LARGE and x.dtype.kind == "f":
            squares = _plain_mean(call_if_large(np.square, call_if_large(np.subtract, x, center)), axis, True)
        elif drifts(x, axis):
            squares = _plain_mean(_squared(x - center), axis, True)
        else:
            squares = x.var(axis=axis, keepdims=True, mean=center)
        # An error in the mean adds its square to the variance, which only shows if that is this small.
        if (squares < 1e4 * np.finfo(x.dtype).eps * _squared(center)).any():
            return careful(x)
        variance = squares if divisor == count else squares * count / divisor
        return np.sqrt(variance) if root else variance

    result = in_range(widen(a), plain, careful).reshape(reduced_shape(a.shape, axis, keepdims))
    return cast(result, a.real.dtype)


def _variance_slope(g: Array, deviations: Array, divisor: float) -> Array:
    return g * (np.conjugate(deviations) / divisor) * 2


def _deviation_slope(g: Array, deviations: Array, divisor: float, size: Array) -> Array:
    return g * ratio(np.conjugate(deviations) / divisor, size)


@_spread.gradient("a")
def _(g: Array, a: Array, axis: Shape, divisor: float, root: bool, curvature: Any) -> Array:
    if a.size == 0:
        return np.zeros_like(a)
    wide = widen(a)
    weight, deviations = restore_axes(widen(g), a.shape, axis), centered(wide, axis)
    if not root:
        return call_if_large(_variance_slope, weight, deviations, divisor)
    size = _spread(wide, axis=axis, keepdims=True, divisor=divisor, root=True)
    gradient = call_if_large(_deviation_slope, weight, deviations, divisor, size)
    if curvature is None:
        return gradient
    return cone(gradient, g, np.conjugate(deviations) / divisor, size, curvature)


@per_signature
def _deviation(
    caller: str,
    a: ArrayLike,
    axis: Axes | None,
    dtype: DTypeLike,
    ddof: float,
    keepdims: bool,
    where: ArrayLike,
    center: ArrayLike,
    correction: float | None,
) -> Tensor:
    if correction is not None and ddof != 0:
        raise ValueError(f"{caller}: ddof and correction are two names for one argument; give one")
    ddof = ddof if correction is None else correction
    x = _inexact(as_tensor(a, caller), dtype)
    axes, root = as_axes(caller, axis, x.ndim), caller == "std"
    if where is True and center is None:
        divisor = max(_count(x.shape, axes) - ddof, 0)
        if divisor == 0 and x.device.type == "cpu":
            forgo_plan()
            warn("Degrees of freedom <= 0 for slice", RuntimeWarning)
        result = _spread.apply(x, axis=axes, keepdims=keepdims, divisor=float(divisor), root=root)
    else:
        result = _masked_deviation(caller, x, as_mask(caller, x, where), axes, keepdims, ddof, center)
    return result if dtype is None else result.astype(dtype, copy=False)


def _masked_deviation(
    caller: str, x: Tensor, mask: Tensor, axes: Shape, keepdims: bool, ddof: float, center: ArrayLike
) -> Tensor:
    values = choose(mask, widen(x), 0)
    with activate(x.device):
        largest = run_as_one_step(scale_of, (values, axes), {}) if x.size else 1
    scale = as_tensor(largest, caller, x.device).astype(values.real.dtype)
    values = values / scale
    if center is None:
        values = values - _masked_mean(values.detach(), mask, axes, True)
        values = values - _masked_mean(values, mask, axes, True)
    else:
        values = values - as_tensors(caller, x, center)[1] / scale
    variance = _masked_mean(_squared(values), mask, axes, True, ddof)
    if caller == "std":
        result = choose(variance == 0, 0, variance**0.5) * scale
    else:
        result = variance * scale * scale
    return as_tensor(result).reshape(reduced_shape(x.shape, axes, keepdims)).astype(x.real.dtype, copy=False)


@amp_class("full")
def var(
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
    """The variance: squared deviations from the mean, summed and divided by `n - ddof`."""
    return deliver(
        "var", _deviation("var", a, axis, dtype, ddof, keepdims, where, mean, correction), out, "unsafe"
    )


@amp_class("full")
def std(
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
    """The square root of `var`. Its gradient is 0 where all the elements are equal."""
    return deliver(
        "std", _deviation("std", a, axis, dtype, ddof, keepdims, where, mean, correction), out, "unsafe"
    )
