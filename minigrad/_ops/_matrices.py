"""Diagonals and triangles: reading them, building them and indexing them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad._base.casting import cast, widen
from minigrad._base.devices import DeviceLike, activate, is_gpu_array, namespace
from minigrad._base.dtypes import Array, DTypeLike, Shape, as_dtype
from minigrad._base.large_arrays import LARGE, call_large
from minigrad._core.accumulate import Key, Scattered, Selected, select
from minigrad._core.autocast import amp_class
from minigrad._core.op import op
from minigrad._core.operands import SCALARS, as_tensor, as_tensors
from minigrad._core.tensor import ArrayLike, Tensor, metadata, wrap
from minigrad._ops._assignment import as_destination, assign, deliver
from minigrad._ops._creation import create

__all__ = [
    "diag", "diag_indices", "diag_indices_from", "diagflat", "diagonal", "fill_diagonal", "trace", "tri",
    "tril", "tril_indices", "tril_indices_from", "triu", "triu_indices", "triu_indices_from", "vander",
]  # fmt: skip


@op(amp="unchanged", name="diagonal", pattern="moves", view=True)
def last_diagonal(a: Array, *, offset: int, writeable: bool) -> Array:
    """A view of a diagonal of the last two axes."""
    view = a.diagonal(offset, -2, -1)
    if writeable and not is_gpu_array(a):
        view.setflags(write=a.flags.writeable)
    return view


@last_diagonal.gradient("a")
def _(g: Array, offset: int) -> Scattered:
    steps = namespace(metadata(g)).arange(g.shape[-1])
    return Scattered(g, Key((..., steps + max(-offset, 0), steps + max(offset, 0)), repeats=False))


def _read_diagonal(caller: str, a: ArrayLike, offset: int, axis1: int, axis2: int) -> Tensor:
    x = as_tensor(a, caller)
    if x.ndim < 2:
        raise ValueError(f"{caller}: needs at least 2 dimensions, got shape {x.shape}; diag builds a matrix")
    pair = [normalize_axis_index(axis, x.ndim, caller) for axis in (axis1, axis2)]
    if pair[0] == pair[1]:
        raise ValueError(f"{caller}: axis1 and axis2 must be different axes, got {axis1} and {axis2}")
    if pair != [x.ndim - 2, x.ndim - 1]:
        x = x.transpose([i for i in range(x.ndim) if i not in pair] + pair)
    return last_diagonal.apply(x, offset=operator.index(offset), writeable=False)


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A read-only view of the diagonal across two axes, as the last axis. Write with `fill_diagonal`."""
    return _read_diagonal("diagonal", a, offset, axis1, axis2)


@amp_class("full")
def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None, out: Any = None
) -> Tensor:
    """The sum of the diagonal across two axes."""
    return deliver("trace", _read_diagonal("trace", a, offset, axis1, axis2).sum(-1, dtype), out, "unsafe")


@op(amp="unchanged", pattern="moves")
def _diag(v: Array, *, k: int) -> Array:
    return np.diag(v, k)


@_diag.gradient("v")
def _(g: Array, k: int) -> Array:
    return last_diagonal(g, offset=k, writeable=False)


def diag(v: ArrayLike, k: int = 0) -> Tensor:
    """A matrix with the vector `v` on diagonal `k`, or a read-only view of that diagonal of a matrix."""
    x = as_tensor(v, "diag")
    if x.ndim not in (1, 2):
        raise ValueError(f"diag: needs a vector or a matrix, got shape {x.shape}; see diagonal and diagflat")
    return diagonal(x, k) if x.ndim == 2 else _diag.apply(x, k=operator.index(k))


def diagflat(v: ArrayLike, k: int = 0) -> Tensor:
    """A matrix with the flattened `v` on diagonal `k`."""
    return diag(as_tensor(v, "diagflat").ravel(), k)


def _require_cube(caller: str, shape: Shape) -> None:
    if len(shape) < 2 or len(set(shape)) > 1:
        raise ValueError(f"{caller}: needs at least 2 dimensions, all of one size, got shape {shape}")


def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False) -> None:
    """Write `val`, repeated as needed, on the main diagonal. `wrap` starts again lower in a tall matrix."""
    target = as_destination("fill_diagonal", a, val)
    if target.ndim != 2:
        _require_cube("fill_diagonal", target.shape)
    xp = namespace(metadata(target))
    with activate(target.device):
        if wrap and target.ndim == 2 and target.size:
            flat, columns = xp.arange(0, target.size, target.shape[1] + 1), target.shape[1]
            key = (flat // columns, flat % columns)
        else:
            key = (xp.arange(min(target.shape)),) * target.ndim
        if not isinstance(val, SCALARS):
            val = as_tensors("fill_diagonal", target, val)[1].ravel()
            if val.size == 0:
                return
            if val.size != key[0].size:
                val = val[xp.arange(key[0].size) % val.size]
    assign(target, key, val)


@op(amp="unchanged", pattern="moves")
def _triangle(m: Array, *, k: int, lower: bool) -> Array:
    if type(m) is np.ndarray and m.size >= LARGE:
        below, zero = np.tri(m.shape[-2], m.shape[-1], k if lower else k - 1, bool), m.dtype.type(0)
        return call_large(np.where, below, *((m, zero) if lower else (zero, m)))
    return cast(np.tril(m, k) if lower else np.triu(m, k), m.dtype)


@_triangle.gradient("m")
def _(g: Array, k: int, lower: bool) -> Selected:
    below = namespace(metadata(g)).tri(*g.shape[-2:], k if lower else k - 1, bool)
    return select(below if lower else ~below, g)


def _keep_triangle(caller: str, m: ArrayLike, k: int) -> Tensor:
    x = as_tensor(m, caller)
    if x.ndim == 0:
        raise TypeError(f"{caller}: needs at least 1 dimension, got a scalar")
    if x.ndim == 1:
        x = np.broadcast_to(x, x.shape * 2)  # type: ignore[assignment]
    return _triangle.apply(x, k=operator.index(k), lower=caller == "tril")


def tril(m: ArrayLike, k: int = 0) -> Tensor:
    """A copy with zeros above diagonal `k` of the last two axes."""
    return _keep_triangle("tril", m, k)


def triu(m: ArrayLike, k: int = 0) -> Tensor:
    """A copy with zeros below diagonal `k` of the last two axes."""
    return _keep_triangle("triu", m, k)


def tri(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike = float,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """An N by M matrix with ones on and below diagonal `k`."""
    return create("tri", lambda xp: xp.tri(N, M, k, as_dtype(dtype)), device, requires_grad)


def _indices(name: str, device: DeviceLike, *arguments: Any) -> tuple[Tensor, ...]:
    # On the host, since a GPU would have to be waited for to count them.
    return tuple(wrap(index).to(device) for index in getattr(np, name)(*arguments))


def tril_indices(
    n: int, k: int = 0, m: int | None = None, *, device: DeviceLike = None
) -> tuple[Tensor, ...]:
    """The rows and the columns of the elements on and below diagonal `k` of an n by m matrix."""
    return _indices("tril_indices", device, n, k, m)


def triu_indices(
    n: int, k: int = 0, m: int | None = None, *, device: DeviceLike = None
) -> tuple[Tensor, ...]:
    """The rows and the columns of the elements on and above diagonal `k` of an n by m matrix."""
    return _indices("triu_indices", device, n, k, m)


def _indices_from(name: str, arr: ArrayLike, k: int) -> tuple[Tensor, ...]:
    x = as_tensor(arr, f"{name}_from")
    if x.ndim != 2:
        raise ValueError(f"{name}_from: needs a matrix, got shape {x.shape}")
    return _indices(name, x.device, x.shape[0], k, x.shape[1])


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Tensor, ...]:
    """`tril_indices` for the shape and device of `arr`."""
    return _indices_from("tril_indices", arr, k)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Tensor, ...]:
    """`triu_indices` for the shape and device of `arr`."""
    return _indices_from("triu_indices", arr, k)


def diag_indices(n: int, ndim: int = 2, *, device: DeviceLike = None) -> tuple[Tensor, ...]:
    """The index of the main diagonal of a tensor with `ndim` axes of size `n`."""
    return (create("diag_indices", lambda xp: xp.arange(n), device, False),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[Tensor, ...]:
    """`diag_indices` for the shape and device of `arr`."""
    x = as_tensor(arr, "diag_indices_from")
    _require_cube("diag_indices_from", x.shape)
    return diag_indices(x.shape[0], x.ndim, device=x.device)


@op(amp="full")
def _vander(x: Array, *, columns: int, increasing: bool) -> Array:
    x = widen(x)
    return np.vander(cast(x, np.promote_types(x.dtype, int)), columns, increasing)


@_vander.gradient("x")
def _(g: Array, out: Array, columns: int, increasing: bool) -> Array:
    if not increasing:
        g, out = g[:, ::-1], out[:, ::-1]
    return (g[:, 1:] * out[:, :-1] * namespace(metadata(g)).arange(columns)[1:]).sum(axis=1)


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Tensor:
    """A matrix whose columns are the powers of the vector `x`, from `N - 1` down to 0 or the other way."""
    points = as_tensor(x, "vander")
    if points.ndim != 1:
        raise ValueError(f"vander: needs a vector, got shape {points.shape}")
    return _vander.apply(
        points, columns=points.size if N is None else operator.index(N), increasing=increasing
    )
