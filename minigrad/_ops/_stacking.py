"""Assembling tensors from parts, and adding or removing slices."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad._base.devices import CPU, is_gpu_array
from minigrad._base.dtypes import Array, DTypeLike, Shape
from minigrad._core.accumulate import Key, Scattered
from minigrad._core.checks import Check
from minigrad._core.op import explain, op
from minigrad._core.operands import as_tensor, as_tensors, common_device, is_tracked
from minigrad._core.tensor import ArrayLike, Tensor, describe, wrap
from minigrad._core.watching import watchers
from minigrad._ops._conversion import array, beside
from minigrad._ops._creation import arange, empty
from minigrad._ops._gathering import take
from minigrad._ops._indexing import where
from minigrad._ops._joining import concatenate
from minigrad._ops._positions import along, at, on_host
from minigrad._ops._promotion import promoted
from minigrad._ops._shape import broadcast_to, moveaxis
from minigrad._ops._sorting import argsort

__all__ = [
    "append", "atleast_1d", "atleast_2d", "atleast_3d", "block", "column_stack", "delete", "dstack", "hstack",
    "insert", "rollaxis", "vstack",
]  # fmt: skip


def _lifted(x: Tensor, rank: int) -> Tensor:
    """`x` with leading axes of size 1, up to `rank` dimensions."""
    return x if x.ndim >= rank else x.reshape((1,) * (rank - x.ndim) + x.shape)


def _with_depth(x: Tensor) -> Tensor:
    return x if x.ndim >= 3 else _lifted(x, 2)[..., None]


def _one_or_all(tensors: list[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def atleast_1d(*arys: ArrayLike) -> Any:
    """Each argument with at least one dimension, as a view."""
    return _one_or_all([_lifted(x, 1) for x in as_tensors("atleast_1d", *arys)])


def atleast_2d(*arys: ArrayLike) -> Any:
    """Each argument with at least two dimensions, as a view. A vector becomes a row."""
    return _one_or_all([_lifted(x, 2) for x in as_tensors("atleast_2d", *arys)])


def atleast_3d(*arys: ArrayLike) -> Any:
    """Each argument with at least three dimensions, as a view: (N,) gives (1, N, 1) and (M, N) (M, N, 1)."""
    return _one_or_all([_with_depth(x) for x in as_tensors("atleast_3d", *arys)])


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Tensor:
    """A view with `axis` moved to just before the axis that is now at `start`."""
    x = as_tensor(a, "rollaxis")
    axis = normalize_axis_index(axis, x.ndim, "rollaxis")
    start = start if start == x.ndim else normalize_axis_index(start, x.ndim, "rollaxis")
    return moveaxis(x, axis, start - 1 if axis < start else start)


def _join(caller: str, parts: list[Tensor], axis: int | None, **options: Any) -> Tensor:
    try:
        return concatenate(parts, axis, **options)
    except (ValueError, TypeError) as error:
        raise explain(error, caller, ()) from None


def vstack(tup: Iterable[ArrayLike], *, dtype: DTypeLike = None, casting: str = "same_kind") -> Tensor:
    """Join along the first axis, with vectors as rows."""
    parts = [_lifted(x, 2) for x in as_tensors("vstack", *tup)]
    return _join("vstack", parts, 0, dtype=dtype, casting=casting)


def hstack(tup: Iterable[ArrayLike], *, dtype: DTypeLike = None, casting: str = "same_kind") -> Tensor:
    """Join along the second axis, or vectors end to end."""
    parts = [_lifted(x, 1) for x in as_tensors("hstack", *tup)]
    return _join("hstack", parts, 1 if parts and parts[0].ndim > 1 else 0, dtype=dtype, casting=casting)


def dstack(tup: Iterable[ArrayLike]) -> Tensor:
    """Join along the third axis, after `atleast_3d`."""
    return _join("dstack", [_with_depth(x) for x in as_tensors("dstack", *tup)], 2)


def column_stack(tup: Iterable[ArrayLike]) -> Tensor:
    """Join along the second axis, with vectors as columns."""
    parts = [x if x.ndim > 1 else x.reshape(x.size, 1) for x in as_tensors("column_stack", *tup)]
    return _join("column_stack", parts, 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Tensor:
    """A copy of `arr` with `values` after it along `axis`, or with both flattened."""
    return _join("append", as_tensors("append", arr, values), axis)


def _blocks(arrays: Any) -> tuple[list[ArrayLike], int]:
    """The blocks in nested lists, in order, and how deep the lists go."""
    if isinstance(arrays, tuple):
        raise TypeError("block: only lists can arrange blocks, got a tuple")
    if not isinstance(arrays, list):
        return [arrays], 0
    found = [_blocks(item) for item in arrays]
    if len(depths := {depth for _, depth in found}) != 1:
        raise ValueError("block: no list may be empty, and every block must lie equally deep in the lists")
    return [x for blocks, _ in found for x in blocks], depths.pop() + 1


def block(arrays: ArrayLike) -> Tensor:
    """Assemble nested lists of blocks: the innermost join along the last axis, and so on outward."""
    blocks, depth = _blocks(arrays)
    parts = as_tensors("block", *blocks)
    remaining = iter(parts)
    dtype, rank = promoted(*{x.dtype for x in parts}), max(depth, *(x.ndim for x in parts))

    def unwrap(item: Any) -> Any:
        return [unwrap(inner) for inner in item] if isinstance(item, list) else next(remaining)._array

    def assemble(item: Any, axis: int) -> Tensor:
        if not isinstance(item, list):
            return _lifted(next(remaining), rank)
        return concatenate([assemble(inner, axis + 1) for inner in item], axis, dtype=dtype)

    try:
        # NumPy copies once, and not once for each level.
        if parts[0].device == CPU and not is_tracked(parts) and not watchers.get():
            return wrap(np.block(unwrap(arrays)))
        return assemble(arrays, -depth) if depth else parts[0].copy()
    except ValueError as error:
        raise explain(error, "block", ()) from None


def _is_traced_index(obj: Any) -> bool:
    """Whether `obj` holds integers that a trace must not read, since only their number decides a shape."""
    return isinstance(obj, Tensor) and obj.dtype.kind in "iu" and obj.ndim <= 1 and bool(watchers.get())


@Check
def _check_insertion(points: Array, *, length: int) -> None:
    if (bad := points[abs(points) > length]).size:
        raise IndexError(f"insert: index {bad[0]} is out of bounds for an axis of size {length}")


def _insertion_points(obj: Any, length: int) -> Array:
    if _is_traced_index(obj):
        points = _check_insertion(obj.astype(np.intp), length=length)
        return where(points < 0, points + length, points)
    points = np.arange(*obj.indices(length)) if isinstance(obj, slice) else on_host("insert", obj)
    if points.ndim > 1 or (points.dtype == bool and points.ndim == 0):
        raise ValueError(f"insert: obj must be an integer, a slice or 1-D, got {describe(points)}")
    if points.dtype.kind not in "biu" and points.size:
        raise TypeError(f"insert: obj must hold integers or booleans, got {describe(points)}")
    points = np.flatnonzero(points) if points.dtype == bool else points.astype(np.intp, copy=False)
    _check_insertion(points, length=length)
    return np.where(points < 0, points + length, points)


def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Tensor:
    """A copy of `arr` with `values` before the indices `obj` along `axis`, or in `arr` flattened."""
    device = common_device("insert", (arr, values))
    x, axis = along("insert", as_tensor(arr, "insert", device), axis)
    points = _insertion_points(obj, x.shape[axis])
    new = array(values, x.dtype, copy=None, ndmin=x.ndim, device=device)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if points.size == 1 or isinstance(points, Tensor):
        # Any number of slices can go in at one point. An integer lists them along their first axis.
        new = new if points.ndim else moveaxis(new, 0, axis)
        shape = (*before, new.shape[axis] if points.size == 1 else points.size, *after)
        new = broadcast_to(new, (1,) * (new.ndim - x.ndim) + shape).reshape(shape)
        if isinstance(points, Tensor):
            places = [broadcast_to(points.to(device), shape[axis]), arange(x.shape[axis], device=device)]
            return take(concatenate([new, x], axis), argsort(concatenate(places), stable=True), axis)
        point = points.item()
        return concatenate([x[at(axis, slice(point))], new, x[at(axis, slice(point, None))]], axis)
    points[np.argsort(points, kind="stable")] += np.arange(points.size)
    old = np.ones(x.shape[axis] + points.size, bool)
    old[points] = False
    result = empty((*before, old.size, *after), x.dtype, device=device)
    result[at(axis, points)] = new
    result[at(axis, old)] = x
    return result


def _kept(length: int, obj: Any, near: Array) -> Array:
    return beside(np.delete(np.arange(length), obj), near)


@op(amp="unchanged", pattern="moves")
def _delete(arr: Array, *, obj: Any, axis: int) -> Array:
    if is_gpu_array(arr):  # CuPy's own would wrap a bad index around
        return arr.take(_kept(arr.shape[axis], obj, arr), axis)
    return np.delete(arr, obj, axis)


@_delete.gradient("arr")
def _(g: Array, arr_shape: Shape, obj: Any, axis: int) -> Scattered:
    return Scattered(g, Key(at(axis, _kept(arr_shape[axis], obj, g)), repeats=False))


def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Tensor:
    """A copy of `arr` without the indices, slice or mask `obj` along `axis`, or in `arr` flattened."""
    x, axis = along("delete", as_tensor(arr, "delete"), axis)
    if _is_traced_index(obj) and obj.size == 0:
        return x.copy()
    if _is_traced_index(obj) and obj.size == 1:
        every = arange(x.shape[axis], device=x.device)
        return take(x, every[:-1] + (every[:-1] >= every[obj]), axis)
    if not isinstance(obj, slice):
        obj = on_host("delete", obj, private=x.requires_grad)
        obj = obj.astype(np.intp) if obj.size == 0 and obj.dtype != bool else obj
    return _delete.apply(x, obj=obj, axis=axis)
