"""The same elements in another arrangement. Results are views wherever NumPy's are."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad._base import large_arrays
from minigrad._base.dtypes import Array, Shape
from minigrad._core.linked_copies import link_if_layout_forced
from minigrad._core.op import op, unwatched
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.sparse_fallback import sparse_aware
from minigrad._core.storage import owner
from minigrad._core.tensor import ArrayLike, Step, Tensor, metadata

__all__ = [
    "broadcast_arrays", "broadcast_to", "expand_dims", "matrix_transpose", "moveaxis", "ndim", "permute_dims",
    "ravel", "reshape", "shape", "size", "squeeze", "swapaxes", "transpose",
]  # fmt: skip

Axes: TypeAlias = int | Sequence[int]


def as_shape(sizes: Any) -> Shape:
    try:
        return (operator.index(sizes),)
    except TypeError:
        return tuple(map(operator.index, sizes))


def shape(a: ArrayLike) -> Shape:
    """The size of each axis."""
    return tuple(a.shape) if hasattr(a, "shape") else as_tensor(a).shape


def ndim(a: ArrayLike) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: ArrayLike, axis: Axes | None = None) -> int:
    """The number of elements, in all or along `axis`."""
    sizes = shape(a)
    return math.prod(
        sizes if axis is None else (sizes[i] for i in normalize_axis_tuple(axis, len(sizes), "size"))
    )


@op(amp="unchanged", pattern="moves", view=True)
def _reshape(a: Array, *, shape: Shape) -> Array:
    if type(a) is np.ndarray and not a.flags.c_contiguous:
        try:
            return a.reshape(shape, copy=False)
        except ValueError:
            a = large_arrays.copy(a)
    return a.reshape(shape)


@_reshape.gradient("a")
def _(g: Array, a_shape: Shape) -> Array:
    return _reshape(g, shape=a_shape)


@_reshape.tangent("a")
def _(t: Array, out_shape: Shape, lead: Shape) -> Array:
    return _reshape(t, shape=lead + out_shape)


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    result = _reshape.apply(x, shape=shape)
    if result._view is None:
        link_if_layout_forced(x, Step(None, _reshape, {"shape": shape}), result)
    return result


def _is_column_major(x: Tensor, order: str | None, caller: str) -> bool:
    # "A" would make the result depend on the layout, which kernels are free to choose.
    if order not in ("C", "F", None):
        raise ValueError(f"{caller}: order must be 'C' or 'F', since layouts are not fixed; got {order!r}")
    return order == "F" and x.ndim > 0


def reshape(a: ArrayLike, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    """The same elements in `shape`, where one size may be -1. A view where the layout allows."""
    if type(shape) is tuple and order == "C" and not copy and (array := unwatched(a)) is not None:
        try:
            view = array.reshape(shape, copy=False)
        except (TypeError, ValueError):
            pass
        else:
            if view.shape:
                return _reshape.view_of(a, view, {"shape": view.shape})
    x, sizes = as_tensor(a, "reshape"), as_shape(shape)
    if _is_column_major(x, order, "reshape"):
        return transpose(reshape(transpose(x), sizes[::-1], copy=copy))
    result = _reshaped(x.copy() if copy else x, sizes)
    if copy is False and x.size and owner(metadata(result)) is not owner(metadata(x)):
        raise ValueError(f"reshape: copy=False, but strides {x.strides} have no view of shape {sizes}")
    return result


def ravel(a: ArrayLike, order: str = "C") -> Tensor:
    """The elements in one dimension. A view where the layout allows."""
    x = as_tensor(a, "ravel")
    return _reshaped(transpose(x) if _is_column_major(x, order, "ravel") else x, (x.size,))


def expand_dims(a: ArrayLike, axis: Axes = 0) -> Tensor:
    """A view with new axes of size 1 at `axis`."""
    if type(axis) is int and (array := unwatched(a)) is not None and ~array.ndim <= axis <= array.ndim < 64:
        at = axis % (array.ndim + 1)
        shape = (*array.shape[:at], 1, *array.shape[at:])
        return _reshape.view_of(a, array.reshape(shape), {"shape": shape})
    x = as_tensor(a, "expand_dims")
    rank = x.ndim + len(as_shape(axis))
    new, sizes = normalize_axis_tuple(axis, rank, "expand_dims"), iter(x.shape)
    return _reshape.apply(x, shape=tuple(1 if i in new else next(sizes) for i in range(rank)))


def squeeze(a: ArrayLike, axis: Axes | None = None) -> Tensor:
    """A view without the axes of size 1, or without just those in `axis`."""
    array = unwatched(a) if type(axis) is int else None
    if array is not None and array.ndim > 1 and -array.ndim <= axis < array.ndim and array.shape[axis] == 1:
        return _reshape.view_of(a, view := array.squeeze(axis), {"shape": view.shape})
    x = as_tensor(a, "squeeze")
    if axis is None or (x.ndim == 0 and axis in (0, -1)):
        axis = [i for i, n in enumerate(x.shape) if n == 1]
    axes = normalize_axis_tuple(axis, x.ndim, "squeeze")
    if any(x.shape[i] != 1 for i in axes):
        raise ValueError(f"squeeze: only axes of size 1 can be removed, got axis {axis} of shape {x.shape}")
    return _reshape.apply(x, shape=tuple(n for i, n in enumerate(x.shape) if i not in axes))


@op(amp="unchanged", pattern="moves", view=True)
def _transpose(a: Array, *, axes: Shape) -> Array:
    return a.transpose(axes)


@_transpose.gradient("a")
def _(g: Array, axes: Shape) -> Array:
    return g.transpose(tuple(sorted(range(len(axes)), key=axes.__getitem__)))


@_transpose.tangent("a")
def _(t: Array, axes: Shape, lead: Shape) -> Array:
    return t.transpose((*range(len(lead)), *(len(lead) + axis for axis in axes)))


def _transposed(x: Tensor, axes: Shape) -> Tensor:
    if axes and (array := unwatched(x)) is not None:
        return _transpose.view_of(x, array.transpose(axes), {"axes": axes})
    return _transpose.apply(x, axes=axes)


@sparse_aware
def transpose(a: ArrayLike, axes: Axes | None = None) -> Tensor:
    """A view with the axes in the order `axes`, or reversed."""
    x = as_tensor(a, "transpose")
    order = (
        tuple(reversed(range(x.ndim))) if axes is None else normalize_axis_tuple(axes, x.ndim, "transpose")
    )
    if len(order) != x.ndim:
        raise ValueError(
            f"transpose: axes must name all {x.ndim} axes of shape {x.shape}, got {axes}; "
            "to exchange two of them use swapaxes"
        )
    return _transposed(x, order)


permute_dims = transpose


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged."""
    x = as_tensor(a, "swapaxes")
    order = list(range(x.ndim))
    i, j = (
        normalize_axis_index(axis1, len(order), "swapaxes"),
        normalize_axis_index(axis2, len(order), "swapaxes"),
    )
    order[i], order[j] = j, i
    return _transposed(x, tuple(order))


def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """A view with the last two axes exchanged."""
    if ndim(x) < 2:
        raise ValueError(f"matrix_transpose: needs at least 2 dimensions, got shape {shape(x)}")
    return swapaxes(x, -1, -2)


def moveaxis(a: ArrayLike, source: Axes, destination: Axes) -> Tensor:
    """A view with the axes `source` at the positions `destination`, and the rest in their order."""
    x = as_tensor(a, "moveaxis")
    old, new = (normalize_axis_tuple(axes, x.ndim, "moveaxis") for axes in (source, destination))
    if len(old) != len(new):
        raise ValueError(f"moveaxis: needs one destination for each source, got {source} and {destination}")
    moved, rest = dict(zip(new, old, strict=True)), (i for i in range(x.ndim) if i not in old)
    return _transpose.apply(x, axes=tuple(moved[i] if i in moved else next(rest) for i in range(x.ndim)))


@op(amp="unchanged", pattern="moves", view=True)
def _broadcast_to(array: Array, *, shape: Shape) -> Array:
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(
            f"broadcast_to: only new leading axes and axes of size 1 can grow, got {array.shape} to {shape}"
        ) from None


@_broadcast_to.gradient("array")
def _(g: Array) -> Array:
    return g


def broadcast_to(array: ArrayLike, shape: Any, subok: bool = False) -> Tensor:
    """A read-only view that repeats `array` to fill `shape`."""
    return _broadcast_to.apply(as_tensor(array, "broadcast_to"), shape=as_shape(shape))


def broadcast_arrays(*args: ArrayLike, subok: bool = False) -> tuple[Tensor, ...]:
    """Views of `args`, all in their common shape."""
    tensors = as_tensors("broadcast_arrays", *args)
    common = np.broadcast_shapes(*(x.shape for x in tensors))
    return tuple(x if x.shape == common else broadcast_to(x, common) for x in tensors)
