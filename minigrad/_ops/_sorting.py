"""Ordering and searching. NaN counts as the largest value, and among ties gradients follow a stable sort."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad._base.casting import cast, widen
from minigrad._base.devices import is_gpu_array, namespace, to_host
from minigrad._base.dtypes import COMPLEXES, FLOAT32, FLOAT64, Array, Shape, is_bfloat16
from minigrad._base.large_arrays import by_rows
from minigrad._core.accumulate import Key, Scattered
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad._ops._gathering import take, take_along_axis
from minigrad._ops._positions import along, lanes, on_host

__all__ = ["argpartition", "argsort", "digitize", "lexsort", "partition", "searchsorted", "sort", "topk"]

# The array API standard sorts stably by default, and NumPy several times faster. Up to this many
# elements the time is too short to matter.
_STABLE_UP_TO = 2**16


class TopKResult(NamedTuple):
    values: Tensor
    indices: Tensor


def comparable(a: Array) -> Array:
    """`a` in a dtype that the sorting routines of NumPy and CuPy know."""
    return widen(a) if is_bfloat16(a.dtype) else a


def _ascending(a: Array, axis: int, kind: Any) -> Array:
    """`np.argsort`. Its unstable sort is several times quicker, and serves for every row without a tie."""
    many_rows = type(a) is np.ndarray and a.ndim > 1 and a.size > 4096 and axis in (-1, a.ndim - 1)
    if kind != "stable" or not many_rows or a.dtype not in (FLOAT32, FLOAT64):
        return np.argsort(a, axis, kind)
    order, ordered = np.argsort(a), np.sort(a)
    tied = ~(ordered[..., 1:] > ordered[..., :-1]).all(-1)
    order[tied] = np.argsort(a[tied], kind="stable")
    return order


@op(amp="unchanged")
def _argsort(a: Array, *, axis: int, kind: Any = "stable", descending: bool = False) -> Array:
    def ranked(x: Array) -> Array:
        if not descending:
            return _ascending(x, axis, kind)
        # Reversed before and after, ties stay in their order.
        return x.shape[axis] - 1 - np.flip(_ascending(np.flip(x, axis), axis, kind), axis)

    return by_rows(ranked, comparable(a), axis=axis)


def _in_order(a: Array, axis: int, descending: bool = False) -> Key:
    """The index that sorts `a` stably."""
    return Key(lanes(a.shape, _argsort(a, axis=axis, descending=descending), axis), repeats=False)


@op(amp="unchanged", pattern="moves")
def _sort(a: Array, *, axis: int, kind: Any, descending: bool) -> Array:
    if not descending:
        return cast(by_rows(lambda x: np.sort(x, axis, kind), comparable(a), axis=axis), a.dtype)
    return np.flip(np.sort(np.flip(comparable(a), axis), axis, kind), axis).astype(a.dtype)


@_sort.gradient("a")
def _(g: Array, a: Array, axis: int, descending: bool) -> Scattered:
    return Scattered(g, _in_order(a, axis, descending))


def _refuse_fields(caller: str, order: Any) -> None:
    if order is not None:
        raise ValueError(f"{caller}: order names fields, and a tensor has none, got {order!r}; see lexsort")


def _algorithm(caller: str, x: Tensor, kind: str | None, order: Any, stable: bool | None) -> str | None:
    _refuse_fields(caller, order)
    if kind is not None and stable is not None:
        raise ValueError(f"{caller}: give kind or stable, not both")
    if kind not in (None, "quicksort", "heapsort", "mergesort", "stable"):
        raise ValueError(f"{caller}: kind must be quicksort, heapsort, mergesort or stable, got {kind!r}")
    if stable or x.device.type == "cuda" or (kind is None and stable is None and x.size <= _STABLE_UP_TO):
        return "stable"
    return kind


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Tensor:
    """A sorted copy, along `axis` or flattened."""
    x, axis = along("sort", as_tensor(a, "sort"), axis)
    return _sort.apply(x, axis=axis, kind=_algorithm("sort", x, kind, order, stable), descending=descending)


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Tensor:
    """The indices that sort along `axis`. Pass `stable=True` to keep ties in order at any size."""
    x = as_tensor(a, "argsort")
    x, axis = along("argsort", x if x.ndim else x.ravel(), axis)
    kind = _algorithm("argsort", x, kind, order, stable)
    return _argsort.apply(x, axis=axis, kind=kind, descending=descending)


# CuPy partitions only some dtypes, and mostly by sorting. A sorted lane is partitioned at every rank.


@op(amp="unchanged", pattern="moves")
def _partition(a: Array, *, kth: Shape, axis: int) -> Array:
    if is_gpu_array(a) or not kth:
        return _sort(a, axis=axis, kind=None, descending=False)
    return cast(by_rows(lambda x: np.partition(x, kth, axis), comparable(a), axis=axis), a.dtype)


@_partition.gradient("a")
def _(g: Array, a: Array, out: Array, axis: int) -> Scattered:
    # `argpartition` may arrange the sides differently, so inputs and results are matched by rank.
    return Scattered(g[_in_order(out, axis).items], _in_order(a, axis))


@op(amp="unchanged")
def _argpartition(a: Array, *, kth: Shape, axis: int) -> Array:
    if is_gpu_array(a) or not kth:
        return _argsort(a, axis=axis)
    return by_rows(lambda x: np.argpartition(x, kth, axis), comparable(a), axis=axis)


def _ranks(caller: str, x: Tensor, kth: ArrayLike, axis: int, kind: str, order: Any) -> Shape:
    _refuse_fields(caller, order)
    if kind != "introselect":
        raise ValueError(f"{caller}: kind must be 'introselect', got {kind!r}")
    ranks, length = on_host(caller, kth), x.shape[axis]
    if ranks.dtype.kind not in "iu" or ranks.ndim > 1:
        raise TypeError(f"{caller}: kth must be an integer or a sequence of them, got {describe(ranks)}")
    listed = tuple(ranks.ravel().tolist())
    if x.size and not all(-length <= rank < length for rank in listed):
        raise ValueError(f"{caller}: kth {ranks.tolist()} is out of bounds for an axis of size {length}")
    return listed


def partition(
    a: ArrayLike, kth: ArrayLike, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> Tensor:
    """A copy with element `kth` where sorting would put it, none larger before and none smaller after."""
    x, axis = along("partition", as_tensor(a, "partition"), axis)
    return _partition.apply(x, kth=_ranks("partition", x, kth, axis, kind, order), axis=axis)


def argpartition(
    a: ArrayLike, kth: ArrayLike, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> Tensor:
    """Indices that partition along `axis`."""
    x = as_tensor(a, "argpartition")
    x, axis = along("argpartition", x if x.ndim else x.ravel(), axis)
    return _argpartition.apply(x, kth=_ranks("argpartition", x, kth, axis, kind, order), axis=axis)


def _extremes(rows: Array, k: int, largest: bool) -> Array:
    """The indices, in increasing order, of the `k` largest or smallest in each of NumPy's `rows`."""
    rank = rows.shape[-1] - k if largest else k - 1
    last = by_rows(lambda x: np.partition(x, rank)[..., rank, None], rows, axis=-1)
    chosen = ~(rows < last if largest else rows > last)
    if np.count_nonzero(chosen) > k * last.size:  # ties with the last one in, or NaNs
        nans, last_nan = rows != rows, last != last
        tied = (rows == last) | (nans & last_nan)
        ahead = (rows > last) | (nans & ~last_nan) if largest else (rows < last) | (last_nan & ~nans)
        chosen = ahead | (tied & (tied.cumsum(axis=-1) <= k - ahead.sum(axis=-1, keepdims=True)))
    return (np.flatnonzero(chosen) % rows.shape[-1]).reshape((*rows.shape[:-1], k))


@op(amp="unchanged")
def _topk(x: Array, *, k: int, axis: int, largest: bool, by_value: bool) -> Array:
    rows = widen(x).swapaxes(axis, -1)
    if is_gpu_array(x) or k == 0 or x.size == 0:
        indices = _argsort(rows, axis=-1, descending=largest)[..., :k]
        indices = indices.copy() if by_value else np.sort(indices)
    else:
        indices = _extremes(rows, k, largest)
        if by_value:
            order = _argsort(np.take_along_axis(rows, indices, -1), axis=-1, descending=largest)
            indices = np.take_along_axis(indices, order, -1)
    return indices.swapaxes(axis, -1)


def topk(
    x: ArrayLike, k: int, axis: int | None = -1, largest: bool = True, sorted: bool = True
) -> TopKResult:
    """The `k` largest or smallest values along `axis`, and their indices.

    Among ties the lowest index comes first, and NaN is the largest value. Without `sorted`, the results are
    in the order of their indices.
    """
    source, axis = along("topk", as_tensor(x, "topk"), axis)
    if source.dtype in COMPLEXES:
        raise TypeError(f"topk: complex numbers have no largest, got {describe(source)}; rank abs(x) instead")
    if not 0 <= (k := operator.index(k)) <= source.shape[axis]:
        raise ValueError(f"topk: k must be between 0 and the axis's size, {source.shape[axis]}, got {k}")
    indices = _topk.apply(source, k=k, axis=axis, largest=largest, by_value=sorted)
    return TopKResult(take_along_axis(source, indices, axis), indices)


@op(amp="unchanged")
def _lexsort(*keys: Array, axis: int) -> Array:
    if keys[0].ndim == 0:
        return namespace(keys[0]).zeros((), np.intp)
    if not is_gpu_array(keys[0]):
        return np.lexsort([comparable(key) for key in keys], axis)
    order = _argsort(keys[0], axis=axis)  # CuPy's own takes only vectors of one dtype
    for key in keys[1:]:
        order = order[_in_order(key[lanes(key.shape, order, axis)], axis).items]
    return order


def lexsort(keys: ArrayLike, axis: int = -1) -> Tensor:
    """The indices that sort stably by the last of `keys`, breaking ties by the one before, and so on."""
    columns = as_tensors("lexsort", *keys)
    if not columns:
        raise TypeError("lexsort: needs at least one key")
    if len(shapes := {key.shape for key in columns}) > 1:
        raise ValueError(f"lexsort: all keys need the same shape, got {sorted(shapes)}")
    return _lexsort.apply(*columns, axis=normalize_axis_index(axis, columns[0].ndim or 1, "lexsort"))


@op(amp="unchanged")
def _searchsorted(a: Array, v: Array, *, side: Any) -> Array:
    ordered, v = comparable(a), comparable(v)
    if type(v) is not np.ndarray or ordered.dtype != v.dtype or not ordered.flags.c_contiguous:
        return np.searchsorted(ordered, v, side)
    return by_rows(lambda x: np.searchsorted(ordered, x, side), v)


def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike = None) -> Tensor:
    """Where each of `v` would go in `a`, which is sorted, or would be by the indices `sorter`."""
    line, values = as_tensors("searchsorted", a, v)
    if line.ndim != 1:
        raise ValueError(f"searchsorted: the sorted array must have one dimension, got {describe(line)}")
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', got {side!r}")
    if sorter is not None:
        if (order := as_tensor(sorter, "searchsorted")).shape != line.shape:
            raise ValueError(f"searchsorted: sorter needs the array's shape {line.shape}, got {order.shape}")
        line = take(line, order)
    return _searchsorted.apply(line, values, side=side)


@op(amp="unchanged")
def _digitize(x: Array, bins: Array, *, right: bool) -> Array:
    if is_gpu_array(bins):  # CuPy does not check that they are in order
        np.digitize([], to_host(comparable(bins)))
    return np.digitize(comparable(x), comparable(bins), right)


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Tensor:
    """The number of the bin that each value is in, given rising or falling edges. This waits for a GPU."""
    return _digitize.apply(*as_tensors("digitize", x, bins), right=right)
