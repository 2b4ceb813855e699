"""Reading elements by index or by condition."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad._base.channels_last import elementwise
from minigrad._base.devices import (
    BAD_INDEX,
    CPU,
    activate,
    device_of,
    flag_fault,
    is_array,
    is_gpu_array,
    move,
    to_host,
)
from minigrad._base.dtypes import Array, Shape
from minigrad._base.large_arrays import call_if_large, gather
from minigrad._core.accumulate import Key, Scattered, Selected, select
from minigrad._core.op import Op, op, unwatched
from minigrad._core.operands import as_tensor, common_device, tensors_in
from minigrad._core.rules import behind_lead
from minigrad._core.sparse_fallback import sparse_aware
from minigrad._core.storage import owner
from minigrad._core.tape import Node
from minigrad._core.tensor import ArrayLike, Tensor, describe, metadata

__all__ = ["nonzero", "where"]


_BOUNDS = frozenset({int, type(None)})


def plain_items(index: Any) -> tuple[Any, ...] | None:
    """The items of an index that has only ints, slices of them, None and `...`."""
    items = index if type(index) is tuple else (index,)
    for item in items:
        if (kind := type(item)) is slice:
            if not (
                type(item.start) in _BOUNDS and type(item.stop) in _BOUNDS and type(item.step) in _BOUNDS
            ):
                return None
        elif kind not in _BOUNDS and item is not Ellipsis:
            return None
    return items


def quick_view(x: Tensor, index: Any) -> Tensor | None:
    """`getitem`, if it gives a plain view on the CPU. None leaves all else to that, errors included."""
    if (array := unwatched(x)) is None or (items := plain_items(index)) is None:
        return None
    try:
        view = array[items]
    except (IndexError, ValueError, OverflowError):
        return None
    return _getitem.view_of(x, view, {"key": Key(items, False)}) if view.shape else None


def _item(item: Any, private: bool) -> Any:
    """One entry of an index, as an int, a slice of ints, None, `...`, a bool, a Tensor or a raw array."""
    if type(item) is int or item is None or item is Ellipsis or isinstance(item, bool):
        return item
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    if isinstance(item, np.bool_):
        return bool(item)
    array: Any
    if isinstance(item, Tensor):
        array = as_tensor(item, "index")
    elif isinstance(item, list | tuple | range):
        array = as_tensor(item) if next(tensors_in(item), None) is not None else np.array(item)
        array = array.astype(np.intp) if array.size == 0 else array
    elif is_array(item):
        with activate(device_of(item)):
            array = item.copy() if private else item
    elif hasattr(item, "__index__"):
        return operator.index(item)
    else:
        array = np.array(item)
    if array.dtype.kind not in "biu":
        raise IndexError(
            "index: only integers, slices, `...`, None and integer or boolean arrays are valid indices, "
            f"got {describe(item)}"
        )
    return array


def _parse(index: Any, private: bool) -> tuple[Key, list[Array]]:
    """`index` as a key, and the arrays and tensors in it."""
    items = tuple([_item(item, private) for item in (index if type(index) is tuple else (index,))])
    arrays = [item for item in items if hasattr(item, "dtype")]
    return Key(items, any(array.dtype.kind != "b" and array.size > 1 for array in arrays)), arrays


def make_key(x: Tensor, index: Any, *, private: bool, wait: bool = False) -> Key:
    """`index`, checked and in raw form. With `private` its arrays are copies, safe to keep on the tape."""
    key, arrays = _parse(index, private)
    if not arrays:
        return key
    items = tuple([_item(item._array, private) if isinstance(item, Tensor) else item for item in key.items])
    return Key(checked(x._array, items, wait), key.repeats)


def checked(x: Array, items: tuple[Any, ...], wait: bool = False) -> tuple[Any, ...]:
    """A raw index, with its arrays on the device of `x`. For a GPU their bounds are checked too."""
    device = device_of(x)
    for item in items:
        if is_gpu_array(item) and device_of(item) != device:
            raise RuntimeError(f"index: the index is on {device_of(item)} but the tensor is on {device}")
    if device is CPU:
        return items
    with activate(device):
        _check_bounds(x, items, wait)
    return tuple(move(item, device) if hasattr(item, "dtype") else item for item in items)


def _check_bounds(x: Array, items: tuple[Any, ...], wait: bool) -> None:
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
    result = gather(x, key.items) if key.repeats else x[key.items]
    # One element is a copy in NumPy and a view in CuPy.
    if result.ndim == 0 and is_gpu_array(result) and not any(item is Ellipsis for item in key.items):
        return result.copy()
    return result


@_getitem.gradient("x")
def _(g: Array, key: Key) -> Scattered:
    return Scattered(g, key)


@_getitem.tangent("x")
def _(t: Array, key: Key, lead: Shape) -> Array:
    if not lead or key.is_basic:
        return t[(slice(None),) * len(lead) + key.items]
    return np.moveaxis(np.moveaxis(t, 0, -1)[key.sparing_last().items], -1, 0)


class Gathering(Op):
    """Picks elements of its first input at the others, which may be on the host while it is on a GPU."""

    def __init__(self, forward: Callable[..., Array]) -> None:
        super().__init__(forward, amp="unchanged", pattern="moves", sparse=True, checks=True)

    def takes_constants(self, node: Node) -> bool:
        return False

    def execute(
        self, inputs: Sequence[Any], arrays: list[Array], options: dict[str, Any], forward: Callable[..., Any]
    ) -> tuple[Tensor, ...]:
        results = super().execute(inputs, arrays, options, forward)
        if not results[0].shape:
            results[0]._storage.scalar = True
        return results


def gathered(g: Array, items: tuple[Any, ...], repeats: bool = True) -> Scattered:
    """The gradient of a `Gathering` at `items`."""
    if is_gpu_array(like := metadata(g)):
        device = device_of(like)
        items = tuple(
            item.to(device) if isinstance(item, Tensor) else move(item, device) if is_array(item) else item
            for item in items
        )
    return Scattered(g, Key(items, repeats))


@Gathering
def _gather(x: Array, *indices: Array, key: Key) -> Array:
    result = gather(x, checked(x, key.filled(iter(indices)).items))
    return result.copy() if is_gpu_array(x) and owner(result) is owner(x) else result


@_gather.gradient("x")
def _(g: Array, indices: list[Array], key: Key) -> Scattered:
    return gathered(g, *key.filled(iter(indices)))


@sparse_aware
def getitem(x: Tensor, index: Any) -> Tensor:
    """`x[index]`, for every index that NumPy takes."""
    x = as_tensor(x, "index")
    key, arrays = _parse(index, x.requires_grad)
    if arrays:
        bare, tensors = key.split()
        if tensors:
            return _gather.apply(x, *tensors, key=bare)
        key = Key(checked(metadata(x), key.items), key.repeats)
    return _getitem.apply(x, key=key)


@op(amp="widest", pattern="moves")
def _where(condition: Array, x: Array, y: Array) -> Array:
    dtype = np.result_type(*(getattr(value, "dtype", value) for value in (x, y)))
    on_gpu = type(condition) is not np.ndarray and is_gpu_array(condition)
    chosen: Array = (elementwise if on_gpu else call_if_large)(np.where, condition, x, y)
    return chosen.astype(dtype, copy=False)


@_where.gradient("x")
def _(g: Array, condition: Array) -> Selected:
    return select(condition, g)


@_where.gradient("y")
def _(g: Array, condition: Array) -> Selected:
    return select(elementwise(np.invert, condition) if is_gpu_array(condition) else ~condition, g)


@_where.tangent()
def _(t: dict[int, Array], condition: Array, out_shape: Shape, lead: Shape) -> Array:
    zero = next(iter(t.values())).dtype.type(0)
    x, y = (behind_lead(t[i], lead, len(out_shape)) if i in t else zero for i in (1, 2))
    return np.where(condition, x, y)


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
