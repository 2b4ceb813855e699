"""Reading elements by index or by condition."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from minigrad._base.devices import (
    BAD_INDEX,
    activate,
    device_of,
    flag_fault,
    is_array,
    is_gpu_array,
    move,
    to_host,
)
from minigrad._base.dtypes import Array
from minigrad._core.accumulate import Key, Scattered, Selected, select
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, common_device, tensors_in
from minigrad._core.sparse_fallback import sparse_aware
from minigrad._core.tensor import ArrayLike, Tensor, describe, raw
from minigrad._core.watching import announce, trace_as_one_step, watchers

__all__ = ["nonzero", "where"]


def _item(item: Any, x: Tensor, private: bool) -> Any:
    """One entry of an index, as an int, a slice of ints, None, `...`, a bool or a raw array."""
    if type(item) is int or item is None or item is Ellipsis or isinstance(item, bool):
        return item
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    if isinstance(item, np.bool_):
        return bool(item)
    if isinstance(item, Tensor):
        item = as_tensor(item, "index")
    if isinstance(item, list | tuple | range):
        array = as_tensor(item)._array if next(tensors_in(item), None) is not None else np.array(item)
        array = array.astype(np.intp) if array.size == 0 else array
    elif is_array(array := raw(item)):
        with activate(device_of(array)):
            array = array.copy() if private else array
    elif hasattr(item, "__index__"):
        return operator.index(item)
    else:
        array = np.array(item)
    if array.dtype.kind not in "biu":
        raise IndexError(
            "index: only integers, slices, `...`, None and integer or boolean arrays are valid indices, "
            f"got {describe(item)}"
        )
    if is_gpu_array(array) and device_of(array) != x.device:
        raise RuntimeError(f"index: the index is on {device_of(array)} but the tensor is on {x.device}")
    return array


def make_key(x: Tensor, index: Any, *, private: bool, wait: bool = False) -> Key:
    """`index`, checked and in raw form. With `private` its arrays are copies, safe to keep on the tape."""
    items = tuple([_item(item, x, private) for item in (index if type(index) is tuple else (index,))])
    arrays = [item for item in items if hasattr(item, "dtype")]
    repeats = any(array.dtype.kind != "b" and array.size > 1 for array in arrays)
    if arrays and is_gpu_array(x._array):
        with activate(x.device):
            _check_bounds(x, items, wait)
        items = tuple(move(item, x.device) if hasattr(item, "dtype") else item for item in items)
    return Key(items, repeats)


def _check_bounds(x: Tensor, items: tuple[Any, ...], wait: bool) -> None:
    """CuPy wraps a bad index around. Report it now, or at the next read if that would mean waiting."""

    def span(item: Any) -> int:
        if item is None or item is Ellipsis or isinstance(item, bool):
            return 0
        return int(item.ndim) if hasattr(item, "dtype") and item.dtype.kind == "b" else 1

    spare, axis = x.ndim - sum(map(span, items)), 0
    if spare < 0:
        raise IndexError(f"index: too many indices for {describe(x)}")
    if any(hasattr(item, "dtype") and item.dtype.kind != "b" and item.size == 0 for item in items):
        return  # nothing is read
    for item in items:
        if hasattr(item, "dtype") and item.dtype.kind != "b":
            size, indices = x.shape[axis], item.astype(np.int64, copy=False)
            bad = (indices < -size) | (indices >= size)
            if is_gpu_array(item) and not wait and size > 0:
                flag_fault(bad, BAD_INDEX)
            elif bad.any():
                first = to_host(indices)[to_host(bad)].flat[0]
                raise IndexError(f"index {first} is out of bounds for axis {axis} with size {size}")
        axis += spare if item is Ellipsis else span(item)


@op(amp="unchanged", name="index", pattern="moves", view=True)
def _getitem(x: Array, *, key: Key) -> Array:
    result = x[key.items]
    # One element is a copy in NumPy and a view in CuPy.
    if result.ndim == 0 and is_gpu_array(result) and not any(item is Ellipsis for item in key.items):
        return result.copy()
    return result


@_getitem.gradient("x")
def _(g: Array, key: Key) -> Scattered:
    return Scattered(g, key)


@sparse_aware
def getitem(x: Tensor, index: Any) -> Tensor:
    """`x[index]`, for every index that NumPy takes."""
    x = as_tensor(x, "index")
    if watchers.get() and (picks := list(tensors_in(index))):
        if any(pick.dtype == bool for pick in picks):
            announce("untraceable", "the shape that a boolean index gives depends on the data")
        return _gather(x, index)
    return _getitem.apply(x, key=make_key(x, index, private=x.requires_grad))


@trace_as_one_step
def _gather(x: Tensor, index: Any) -> Tensor:
    """`x[index]`, where `index` holds tensors."""
    return _getitem.apply(x, key=make_key(x, index, private=x.requires_grad))


@op(amp="widest", pattern="moves")
def _where(condition: Array, x: Array, y: Array) -> Array:
    dtype = np.result_type(*(getattr(value, "dtype", value) for value in (x, y)))
    chosen: Array = np.where(condition, x, y)
    return chosen.astype(dtype, copy=False)


@_where.gradient("x")
def _(g: Array, condition: Array) -> Selected:
    return select(condition, g)


@_where.gradient("y")
def _(g: Array, condition: Array) -> Selected:
    return select(~condition, g)


def where(condition: ArrayLike, x: ArrayLike = None, y: ArrayLike = None, /) -> Any:
    """`x` where `condition` holds and `y` elsewhere; with neither, `nonzero(condition)`.

    The side that is not chosen contributes exactly zero to gradients, even where its slope is not finite.
    """
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither")
    mask = as_tensor(condition, "where", common_device("where", (condition, x, y)))
    return _where.apply(mask if mask.dtype == bool else mask != 0, x, y)


@op(amp="unchanged")
def _nonzero(a: Array) -> Any:
    return tuple(np.nonzero(a))


def nonzero(a: ArrayLike) -> tuple[Tensor, ...]:
    """The indices of the nonzero elements, a tensor for each axis. This waits for a GPU."""
    x = as_tensor(a, "nonzero")
    if x.ndim == 0:
        raise ValueError("nonzero: needs at least one dimension; use x.reshape(1)")
    return _nonzero.apply_many(x)
