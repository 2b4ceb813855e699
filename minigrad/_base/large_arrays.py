"""Plain NumPy calls that are worth a trip through the dispatch table once their arrays are large.

Their kernels give NumPy's own layout and warnings, and its bits but for a few slow float32 functions.
Each function here takes anything that NumPy's does. Where a call would be noticed, callers test for `LARGE`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from minigrad._base.devices import namespace
from minigrad._base.dispatch import overridable, specialized
from minigrad._base.dtypes import Array, DType, Shape

LARGE = 1 << 17
# NumPy is slow at strided copies and indexing, so their kernels pay sooner.
LARGE_MOVE = LARGE // 4
# These take many cycles for each element, so that threads pay on fewer.
SLOW = frozenset({
    np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.logaddexp, np.logaddexp2, np.cbrt,
    np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh, np.arcsin, np.arccos, np.arctan, np.arctan2,
    np.arcsinh, np.arccosh, np.arctanh, np.hypot, np.fmod, np.remainder, np.floor_divide,
})  # fmt: skip
SLOWNESS = 8
_INDICES = frozenset(map(np.dtype, ("i1", "i2", "i4", "i8")))
_PLAIN = frozenset({ndarray, bool, int, float, type(None), *np.sctypeDict.values()})


@specialized
def _evaluate(*operands: Any, function: Callable[..., Any]) -> Any:
    return function(*operands)


def call_large(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, for a ufunc, `np.where` or a formula of those, which may return a tuple.

    Only a ufunc can be counted on to warn, so formulas are for where errors are ignored, as in gradients.
    A formula is traced once for each signature, so it must depend on nothing but its arguments.
    """
    if _are_plain(operands):
        return _evaluate(*operands, function=function)
    return function(*operands)


def _are_plain(operands: tuple[Any, ...]) -> bool:
    kinds = set(map(type, operands))
    return ndarray in kinds and kinds <= _PLAIN


def call_if_large(function: Callable[..., Any], *operands: Any) -> Any:
    """`call_large`, if any of the operands is large."""
    for x in operands:
        if type(x) is ndarray and x.size >= LARGE:
            return call_large(function, *operands)
    return function(*operands)


@functools.lru_cache(maxsize=1024)
def broadcast_size(first: Shape, second: Shape) -> int:
    """That of the result for two shapes. A column and a row may have a large one."""
    return math.prod(map(max, itertools.zip_longest(first[::-1], second[::-1], fillvalue=1)))


@specialized
def _update(out: Array, *operands: Any, ufunc: Any) -> None:
    """None among the operands stands for `out`."""
    ufunc(*[out if x is None else x for x in operands], out=out)


def compute_into(out: Array, ufunc: Any, *operands: Any) -> None:
    """`ufunc(*operands, out=out)`."""
    if type(out) is ndarray and out.size >= LARGE_MOVE * (1 + 3 * out.flags.forc) and _are_plain(operands):
        _update(out, *[None if x is out else x for x in operands], ufunc=ufunc)
    else:
        ufunc(*operands, out=out)


@specialized
def _overwrite(out: Array, x: Array) -> None:
    out[...] = x


def put(x: Array, key: tuple[Any, ...], values: Any) -> None:
    """`x[key] = values`."""
    if type(x) is ndarray and x.size >= LARGE and getattr(values, "size", LARGE) >= 1024 and is_basic(key):
        part = x[key if ... in key else (*key, ...)]
        if part.size >= LARGE and type(values) is ndarray:
            return _overwrite(part, values)
        if part.size >= LARGE and type(values) in (bool, int, float):
            (value := np.empty((), x.dtype))[...] = values
            return _overwrite(part, value)
    x[key] = values


def is_basic(key: tuple[Any, ...]) -> bool:
    """Whether an index has no arrays, and so gives a view."""
    return {int, slice, type(None), type(...)}.issuperset(map(type, key))


@specialized
def _copied(x: Array, *, dtype: DType, order: Any) -> Array:
    return x.astype(dtype, order)


def copy(x: Array, order: str = "C", dtype: DType | None = None) -> Array:
    """`x.copy(order)`, or `x.astype(dtype, order)`."""
    if type(x) is ndarray and x.size >= LARGE_MOVE * (1 + 3 * x.flags.c_contiguous):
        return _copied(x, dtype=x.dtype if dtype is None else np.dtype(dtype), order=order)
    return x.copy(order=order) if dtype is None else x.astype(dtype, order)


@specialized
def _zeros(zero: Array, *, shape: Shape) -> Array:
    return np.zeros(shape, zero.dtype)


def zeros(like: Array, shape: Shape, dtype: DType) -> Array:
    """Zeros on the device of `like`, for a caller that is about to write to them."""
    if type(like) is ndarray and math.prod(shape) >= LARGE:
        return _zeros(np.zeros((), dtype), shape=shape)
    return namespace(like).zeros(shape, dtype)


@specialized
def _joined(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    """`np.concatenate`, along an axis that is counted from the front."""
    first, size = parts[0], sum([x.size for x in parts])
    large = size >= max(LARGE, len(parts) * LARGE_MOVE)
    if large and all(type(x) is ndarray and x.dtype == first.dtype for x in parts):
        return _joined(*parts, axis=axis)
    return np.concatenate(parts, axis=axis)


@specialized
def _reduced(x: Array, *, ufunc: Any, axis: Shape, keepdims: bool) -> Array:
    return ufunc.reduce(x, axis, keepdims=keepdims)


def reduce(ufunc: Any, x: Array, axis: Shape, keepdims: bool) -> Array:
    """`x.sum`, `x.max` or `x.min`, along axes that are counted from the front."""
    if type(x) is not ndarray:
        return getattr(x, "sum" if ufunc is np.add else ufunc.__name__[:3])(axis=axis, keepdims=keepdims)
    if x.size < LARGE_MOVE * 2 or not axis:
        return ufunc.reduce(x, axis, None, None, keepdims)
    return _reduced(x, ufunc=ufunc, axis=axis, keepdims=keepdims)


@specialized
def _accumulated(x: Array, *, ufunc: Any, axis: int) -> Array:
    return ufunc.accumulate(x, axis)


def accumulate(ufunc: Any, x: Array, axis: int, dtype: DType | None) -> Array:
    """`x.cumsum` or `x.cumprod`."""
    if (
        type(x) is ndarray
        and x.size >= LARGE_MOVE
        and x.dtype.kind == "f"
        and (dtype is None or dtype == x.dtype)
    ):
        return _accumulated(x, ufunc=ufunc, axis=axis % x.ndim)
    return (x.cumsum if ufunc is np.add else x.cumprod)(axis=axis, dtype=dtype)


@overridable
def _by_rows(*arrays: Array, function: Callable[..., Array]) -> Array:
    return function(*arrays)


def by_rows(function: Callable[..., Array], x: Array, *others: Array, axis: int | None = None) -> Array:
    """`function(x, *others)`, which treats each element, or each line along `axis`, by itself.

    The arrays have one length, and so has the result. Threads may each take a part of that first axis, so
    the function should release the GIL, and must not warn.
    """
    large = type(x) is ndarray and x.size >= LARGE_MOVE and (axis is None or axis % x.ndim > 0)
    if large and all(type(each) is ndarray and each.flags.c_contiguous for each in (x, *others)):
        return _by_rows(x, *others, function=function)
    return function(x, *others)


def key_for(x: Array, indices: Sequence[Array], axes: Shape) -> tuple[Any, ...]:
    return tuple([indices[axes.index(i)] if i in axes else slice(None) for i in range(x.ndim)])


def _split_key(x: Array, key: tuple[Any, ...]) -> tuple[Array, list[Array], Shape] | None:
    """For a key of slices and integer arrays that picks many elements: a view, those arrays, their axes."""
    if type(x) is not ndarray or x.itemsize > 8:
        return None
    indices = [item for item in key if type(item) is ndarray]
    if x.size * math.prod([index.size for index in indices]) < LARGE_MOVE or not 0 < len(indices) <= 4:
        return None
    items: list[Any] = []
    for item in key:
        if item is Ellipsis:
            if len(key) > x.ndim:  # it stands for no axis, but still keeps indices apart
                return None
            items += [slice(None)] * (x.ndim - len(key) + 1)
        elif type(item) is slice or (type(item) is ndarray and item.ndim and item.dtype in _INDICES):
            items.append(item)
        else:
            return None
    axes = tuple([i for i, item in enumerate(items) if type(item) is ndarray])
    try:
        view = x[tuple([slice(None) if i in axes else item for i, item in enumerate(items)])]
        count = np.broadcast(*indices).size
    except (IndexError, ValueError):  # NumPy has its own words for these
        return None
    rest = math.prod([n for i, n in enumerate(view.shape) if i not in axes])
    return (view, indices, axes) if view.size and count * rest >= LARGE_MOVE else None


@specialized
def _gathered(x: Array, *indices: Array, axes: Shape, order: Any) -> Array:
    return np.asarray(x[key_for(x, indices, axes)], order=order)


def gather(x: Array, key: tuple[Any, ...]) -> Array:
    """`x[key]`."""
    if (found := _split_key(x, key)) is None:
        return x[key]
    return _gathered(found[0], *found[1], axes=found[2], order="K")


def take(x: Array, indices: Array, axis: int) -> Array:
    """`x.take(indices, axis)`."""
    if x.size * indices.size < LARGE_MOVE or not _split_key(x, (slice(None),) * axis + (indices,)):
        return x.take(indices, axis)
    return _gathered(x, indices, axes=(axis,), order="C")


@specialized
def _added_at(total: Array, values: Array, *indices: Array, axes: Shape) -> None:
    np.add.at(total, key_for(total, indices, axes), values)


def add_at(total: Array, key: tuple[Any, ...], values: Array) -> None:
    """`np.add.at(total, key, values)`, for indices that are known to be in bounds."""
    if type(values) is ndarray and values.dtype == total.dtype and (found := _split_key(total, key)):
        _added_at(found[0], values, *found[1], axes=found[2])
    elif type(total) is not ndarray and total.dtype == np.int64:  # CuPy 13 has only unsigned 64-bit atomics
        namespace(total).add.at(total.view(np.uint64), key, values.astype(np.int64).view(np.uint64))
    else:
        namespace(total).add.at(total, key, values)
