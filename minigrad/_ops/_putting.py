"""Functions that write into their first argument. They are recorded and checked as `x[key] = value` is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.devices import is_array, is_gpu_array
from minigrad._core.checks import raise_if_any
from minigrad._core.mutation import begin_write, end_write
from minigrad._core.op import explain
from minigrad._core.operands import as_tensor, as_tensors, common_device
from minigrad._core.tensor import ArrayLike, Tensor, describe, metadata, raw
from minigrad._core.watching import watchers
from minigrad._ops._assignment import as_destination
from minigrad._ops._conversion import asarray, check_cast
from minigrad._ops._indexing import where as choose
from minigrad._ops._positions import along, as_indices, check_mode, confine, lane_indices, lanes
from minigrad._ops._reductions import as_mask
from minigrad._ops._repeating import resize

__all__ = ["copyto", "place", "put", "put_along_axis", "putmask"]


def _target_and_values(caller: str, a: Any, values: ArrayLike, casting: str) -> tuple[Tensor, Tensor]:
    """The tensor to write to, and `values` in its dtype. As in NumPy, `casting` binds only arrays."""
    if not (isinstance(a, Tensor) or is_array(a)):
        raise TypeError(f"{caller}: writes in place, so it needs a Tensor or an array, got {describe(a)}")
    target = as_destination(caller, a, values)
    if getattr(values, "ndim", 0):
        check_cast(caller, values.dtype, target.dtype, casting)
    values = asarray(values, target.dtype, device=common_device(caller, (target, values)))
    return target, as_tensor(values, caller)


def _left_to_numpy(function: Callable[..., None], target: Tensor, *args: Any, **options: Any) -> bool:
    """Have NumPy's `function` make a write on the CPU that is not recorded or watched. Say whether it did."""
    caller = function.__name__
    if begin_write(caller, target, *args) or watchers.get():
        return False
    if any(is_gpu_array(metadata(x)) for x in (target, *args)):
        return False
    arrays = [raw(x) for x in args]
    # Some of these functions would read values that they have already overwritten.
    arrays = [x.copy() if is_array(x) and np.may_share_memory(x, target._array) else x for x in arrays]
    try:
        function(target._array, *arrays, **options)
    except (ValueError, TypeError, IndexError) as error:
        raise explain(error, caller, (target, *args)) from None
    finally:  # a bad index is found only after the ones before it are written
        end_write(target)
    return True


def _assign_flat(target: Tensor, index: Any, values: Tensor) -> None:
    flat = target.ravel()
    flat[index] = values
    if flat._storage is not target._storage:  # this layout has no flat view
        target[...] = flat.reshape(target.shape)


def _mask_for(caller: str, target: Tensor, mask: ArrayLike) -> Tensor:
    _, chosen = as_tensors(caller, target, mask)
    if chosen.size != target.size:
        raise ValueError(
            f"{caller}: the mask needs one entry for each element, got shape {chosen.shape} for "
            f"{target.shape}; copyto(where=) broadcasts"
        )
    return chosen.astype(bool, copy=False).reshape(target.shape)


def put(a: Any, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    """Write `v`, repeated if it is short, at the flat indices `ind`. Where an index repeats the last wins."""
    check_mode("put", mode)
    target, values = _target_and_values("put", a, v, "unsafe")
    indices = as_indices("put", ind)
    if not _left_to_numpy(np.put, target, indices, values, mode=mode) and values.size:
        _assign_flat(target, confine(indices, target.size, mode), resize(values, indices.shape))


def put_along_axis(arr: Any, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Write `values` into each lane along `axis`, at that lane's `indices`."""
    target, new = _target_and_values("put_along_axis", arr, values, "unsafe")
    begin_write("put_along_axis", target, new)
    x, lane_axis = along("put_along_axis", target, axis)
    index = lanes(x.shape, lane_indices("put_along_axis", x, indices), lane_axis)
    if axis is None:
        _assign_flat(target, index, new)
    else:
        target[index] = new


def putmask(a: Any, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Where `mask` holds, write the element that `values`, repeated to fill `a`, has there."""
    target, new = _target_and_values("putmask", a, values, "safe")
    chosen = _mask_for("putmask", target, mask)
    if not _left_to_numpy(np.putmask, target, chosen, new) and new.size:
        target[...] = choose(chosen, resize(new, target.shape), target)


def place(arr: Any, mask: ArrayLike, vals: ArrayLike) -> None:
    """Write `vals` one after another, repeated if need be, where `mask` holds."""
    target, values = _target_and_values("place", arr, vals, "safe")
    chosen = _mask_for("place", target, mask)
    if values.size == 0:
        message = "place: the mask selects elements, but vals is empty"
        target[...] = choose(raise_if_any(chosen, chosen, error=ValueError, message=message), target, target)
    elif not _left_to_numpy(np.place, target, chosen, values):
        turns = (chosen.cumsum() - 1).reshape(target.shape) % values.size
        target[...] = choose(chosen, values.ravel()[turns], target)


def copyto(dst: Any, src: ArrayLike, casting: str = "same_kind", where: ArrayLike = True) -> None:
    """Write `src`, broadcast, into `dst` wherever `where` holds."""
    weak = type(src) in (int, float, complex)
    source = src if weak else as_tensor(src, "copyto", common_device("copyto", (dst, src)))
    target, values = _target_and_values("copyto", dst, source, casting)
    check_cast("copyto", np.result_type(target.dtype, src) if weak else source.dtype, target.dtype, casting)
    mask = True if where is True else as_mask("copyto", target, where)
    if not _left_to_numpy(np.copyto, target, values, "no", mask):
        target[...] = values if mask is True else choose(mask, values, target)
