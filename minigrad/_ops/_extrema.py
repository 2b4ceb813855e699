"""Largest and smallest elements. Tied elements share the gradient equally, and a NaN that wins gets it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import DIFFERENTIABLE, Array, Shape, accumulator
from minigrad._base.large_arrays import LARGE, call_large, reduce
from minigrad._base.summation import add_up
from minigrad._core.accumulate import Selected, select
from minigrad._core.op import Op, op
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import deliver
from minigrad._ops._reductions import as_axes, mask_out, restore_axes
from minigrad._ops._shape import Axes
from minigrad._ops._ufunc import Ufunc

__all__ = ["amax", "amin", "argmax", "argmin", "fmax", "fmin", "max", "maximum", "min", "minimum"]


def _chooser(ufunc: Any, doc: str, beats: Callable[[Array, Array], Array]) -> Ufunc:
    """An elementwise choice between two operands, where `beats(x, other)` says that `x` is taken."""

    def share(g: Array, x: Array, other: Array) -> Selected:
        wins, loses = beats(x, other), beats(other, x)
        return select(wins | ~loses, np.where(wins == loses, g / 2, g))

    result = Ufunc(ufunc, doc)
    result.gradient("x1")(lambda g, x1, x2: share(g, x1, x2))
    result.gradient("x2")(lambda g, x1, x2: share(g, x2, x1))
    return result


maximum = _chooser(np.maximum, "The larger element. NaN wins.", lambda a, b: (a > b) | (a != a))
minimum = _chooser(np.minimum, "The smaller element. NaN wins.", lambda a, b: (a < b) | (a != a))
fmax = _chooser(np.fmax, "The larger element. NaN loses.", lambda a, b: (a > b) | (b != b))
fmin = _chooser(np.fmin, "The smaller element. NaN loses.", lambda a, b: (a < b) | (b != b))


@op(amp="unchanged", pattern="rows")
def _max(a: Array, *, axis: Shape, keepdims: bool) -> Array:
    return reduce(np.maximum, a, axis, keepdims)


@op(amp="unchanged", pattern="rows")
def _min(a: Array, *, axis: Shape, keepdims: bool) -> Array:
    return reduce(np.minimum, a, axis, keepdims)


def _tied(a: Array, extreme: Array) -> Array:
    return (a == extreme) | (a != a)


def _tied_and_ones(a: Array, extreme: Array, like: Array) -> tuple[Array, Array]:
    return (tied := _tied(a, extreme)), tied.astype(like.dtype)


@_max.gradient("a")
@_min.gradient("a")
def _(g: Array, a: Array, out: Array, axis: Shape) -> Selected:
    out, dtype = restore_axes(out, a.shape, axis), accumulator(g.real.dtype)
    if type(a) is type(g) is np.ndarray and a.size >= LARGE:
        tied, ones = call_large(_tied_and_ones, a, out, dtype.type(0))
        return select(tied, restore_axes(g, a.shape, axis) / add_up(ones, axis, keepdims=True))
    tied = _tied(a, out)
    count = tied.sum(axis=axis, keepdims=True).astype(dtype)
    return select(tied, restore_axes(g, a.shape, axis) / count)


def _extreme(
    extreme: Op,
    choose: Ufunc,
    a: ArrayLike,
    axis: Axes | None,
    keepdims: bool,
    initial: Any,
    where: ArrayLike,
) -> Tensor:
    x = as_tensor(a, extreme.name)
    axes = as_axes(extreme.name, axis, x.ndim)
    if initial is None:
        if where is not True:
            raise ValueError(f"{extreme.name}: `where` could leave nothing to compare, so it needs `initial`")
        if any(x.shape[i] == 0 for i in axes):
            raise ValueError(
                f"{extreme.name}: an axis of size 0 has no {extreme.name} (got {x.shape}); pass `initial`"
            )
        return extreme.apply(x, axis=axes, keepdims=keepdims)
    start = as_tensor(initial, extreme.name, x.device).astype(x.dtype)
    if any(x.shape[i] == 0 for i in axes):
        return x.sum(axes, x.dtype, keepdims=keepdims) + start
    return choose(extreme.apply(mask_out(extreme.name, x, where, start), axis=axes, keepdims=keepdims), start)


def max(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Tensor:
    """The largest element, overall or along `axis`."""
    return deliver("max", _extreme(_max, maximum, a, axis, keepdims, initial, where), out, "unsafe")


def min(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Tensor:
    """The smallest element, overall or along `axis`."""
    return deliver("min", _extreme(_min, minimum, a, axis, keepdims, initial, where), out, "unsafe")


amax, amin = max, min


def _first_nan(found: Array, a: Array, axis: int | None, keepdims: bool) -> Array:
    """Of several NaNs, CuPy's search may find any."""
    if not is_gpu_array(a) or a.dtype not in DIFFERENTIABLE:
        return found
    nans = np.isnan(a)
    return np.where(nans.any(axis, keepdims=keepdims), nans.argmax(axis, keepdims=keepdims), found)


@op(amp="unchanged")
def _argmax(a: Array, *, axis: int | None, keepdims: bool) -> Array:
    return _first_nan(a.argmax(axis=axis, keepdims=keepdims), a, axis, keepdims)


def argmax(a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest element, in the flattened tensor or along `axis`."""
    return deliver("argmax", _argmax.apply(as_tensor(a, "argmax"), axis=axis, keepdims=keepdims), out)


@op(amp="unchanged")
def _argmin(a: Array, *, axis: int | None, keepdims: bool) -> Array:
    return _first_nan(a.argmin(axis=axis, keepdims=keepdims), a, axis, keepdims)


def argmin(a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element, in the flattened tensor or along `axis`."""
    return deliver("argmin", _argmin.apply(as_tensor(a, "argmin"), axis=axis, keepdims=keepdims), out)
