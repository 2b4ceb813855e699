"""Finding, converting and checking indices. The results are integers, so nothing here has a rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad._base.devices import activate, device_of, namespace, to_host
from minigrad._base.dtypes import Array, Shape
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.tensor import ArrayLike, Tensor, describe, metadata
from minigrad._ops._indexing import nonzero
from minigrad._ops._reductions import as_axes, reduced_shape
from minigrad._ops._shape import Axes, as_shape

__all__ = ["argwhere", "count_nonzero", "flatnonzero", "ix_", "ravel_multi_index", "unravel_index"]


def at(axis: int, item: Any) -> tuple[Any, ...]:
    """The index that applies `item` to `axis`, counted from the front."""
    return (*(slice(None),) * axis, item)


def along(caller: str, x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """`x` and `axis` counted from the front, where None stands for the only axis of `x` flattened."""
    if axis is None:
        return x.ravel(), 0
    return x, normalize_axis_index(axis, x.ndim, caller)


def as_indices(caller: str, indices: ArrayLike) -> Tensor:
    """`indices` as a tensor of `intp`, on the device where they are."""
    x = as_tensor(indices, caller)
    if x.dtype.kind not in "biu" and x.size:
        raise TypeError(f"{caller}: indices must be integers, got {describe(x)}; convert with astype(int)")
    return x.astype(np.intp, copy=False)


def on_host(caller: str, values: ArrayLike, private: bool = False) -> Array:
    """An argument that decides a result's shape, as a NumPy array. With `private` the tape can keep it."""
    array = to_host(as_tensor(values, caller)._array)
    return array.copy() if private else array


def check_mode(caller: str, mode: str) -> None:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"{caller}: mode must be 'raise', 'wrap' or 'clip', got {mode!r}")


def confine(indices: Array, size: int, mode: str) -> Array:
    """`indices` wrapped or clipped to an axis of `size`. Under "raise", indexing will check them."""
    if mode == "raise" or size == 0:
        return indices
    with activate(device_of(metadata(indices))):
        inside = indices % size if mode == "wrap" else indices.clip(0, size - 1)
    return np.asarray(inside) if isinstance(inside, np.generic) else inside


def lanes(shape: Shape, indices: Array, axis: int) -> tuple[Array, ...]:
    """The index that takes `indices` along `axis`, and keeps its place along the other axes."""

    def every(i: int) -> Array:
        return namespace(like).arange(shape[i]).reshape((shape[i],) + (1,) * (len(shape) - 1 - i))

    with activate(device_of(like := metadata(indices))):
        return tuple(indices if i == axis else every(i) for i in range(len(shape)))


def lane_indices(caller: str, x: Tensor, indices: ArrayLike) -> Tensor:
    """A user's `indices`, checked for `lanes`."""
    picks = as_tensor(indices, caller)
    if picks.dtype.kind not in "iu":
        raise IndexError(f"{caller}: indices must be integers, got {describe(picks)}")
    if picks.ndim != x.ndim:
        raise ValueError(
            f"{caller}: indices need as many dimensions as the array, or one if axis is None, got shapes "
            f"{picks.shape} and {x.shape}; argmax and argmin give that with keepdims=True"
        )
    return picks


@op(amp="unchanged")
def _argwhere(a: Array) -> Array:
    return np.argwhere(a)


def argwhere(a: ArrayLike) -> Tensor:
    """The indices of the nonzero elements, a row for each. This waits for a GPU."""
    return _argwhere.apply(as_tensor(a, "argwhere"))


def flatnonzero(a: ArrayLike) -> Tensor:
    """The indices of the nonzero elements in the flattened tensor. This waits for a GPU."""
    return nonzero(as_tensor(a, "flatnonzero").ravel())[0]


@op(amp="unchanged")
def _count_nonzero(a: Array, *, axis: Shape, keepdims: bool) -> Array:
    counts = np.count_nonzero(a, axis=None if len(axis) == a.ndim else axis)
    return namespace(a).asarray(counts, np.intp).reshape(reduced_shape(a.shape, axis, keepdims))


def count_nonzero(a: ArrayLike, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
    """The number of nonzero elements, overall or along `axis`."""
    x = as_tensor(a, "count_nonzero")
    return _count_nonzero.apply(x, axis=as_axes("count_nonzero", axis, x.ndim), keepdims=keepdims)


@op(amp="unchanged", checks=True)
def _unravel_index(indices: Array, *, shape: Shape, order: Any) -> Any:
    try:
        return tuple(np.unravel_index(indices, shape, order))
    except ValueError:
        np.unravel_index(to_host(indices), shape, order)  # whose message has the index, as CuPy's does not
        raise


def unravel_index(indices: ArrayLike, shape: Any, order: str = "C") -> tuple[Tensor, ...]:
    """The coordinates in `shape` of flat `indices`, a tensor for each axis. This waits for a GPU."""
    return _unravel_index.apply_many(as_tensor(indices, "unravel_index"), shape=as_shape(shape), order=order)


@op(amp="unchanged", checks=True)
def _ravel_multi_index(*coordinates: Array, dims: Shape, mode: Any, order: Any) -> Array:
    return np.ravel_multi_index(coordinates, dims, mode, order)


def ravel_multi_index(
    multi_index: ArrayLike, dims: Any, mode: str | Sequence[str] = "raise", order: str = "C"
) -> Tensor:
    """The flat indices of coordinates in the shape `dims`. This waits for a GPU."""
    coordinates = as_tensors("ravel_multi_index", *multi_index)
    return _ravel_multi_index.apply(*coordinates, dims=as_shape(dims), mode=mode, order=order)


def ix_(*args: ArrayLike) -> tuple[Tensor, ...]:
    """Indices for every combination of 1-D indices or masks: `x[ix_(rows, columns)]` is a submatrix."""
    mesh = []
    for axis, (given, x) in enumerate(zip(args, as_tensors("ix_", *args), strict=True)):
        if x.ndim != 1:
            raise ValueError(f"ix_: each index must have one dimension, got {describe(x)}")
        if x.dtype == bool:
            x = flatnonzero(x)
        elif x.size == 0 and not hasattr(given, "dtype"):
            x = x.astype(np.intp)
        mesh.append(x.reshape([x.size if i == axis else 1 for i in range(len(args))]))
    return tuple(mesh)
