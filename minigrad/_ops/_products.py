"""Dot, outer and cross products, and their relatives."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad._base.casting import cast, widen
from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import Array, DTypeLike, accumulator
from minigrad._base.summation import dots
from minigrad._base.warn_once import warn
from minigrad._core.autocast import amp_class
from minigrad._core.backward import conjugate
from minigrad._core.op import op
from minigrad._core.operands import as_tensors
from minigrad._core.sparse_fallback import sparse_aware
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import deliver, only_out
from minigrad._ops._conversion import check_cast
from minigrad._ops._creation import zeros_like
from minigrad._ops._einsum import common_dtype
from minigrad._ops._joining import concatenate
from minigrad._ops._matmul import product
from minigrad._ops._shape import as_shape, expand_dims, moveaxis

__all__ = ["cross", "dot", "inner", "kron", "matvec", "outer", "tensordot", "vdot", "vecdot", "vecmat"]


def _sum_over(caller: str, a: Tensor, b: Tensor, axes_a: Sequence[int], axes_b: Sequence[int]) -> Tensor:
    """The products of `a` and `b` summed over pairs of axes, as one matrix product."""
    sizes_a, sizes_b = [a.shape[i] for i in axes_a], [b.shape[i] for i in axes_b]
    if sizes_a != sizes_b:
        raise ValueError(
            f"{caller}: the axes summed over must agree in size, got {sizes_a} for axes {list(axes_a)} of "
            f"{a.shape} and {sizes_b} for axes {list(axes_b)} of {b.shape}"
        )
    if a.ndim <= 2 and b.ndim <= 2 and list(axes_a) == [a.ndim - 1] and list(axes_b) == [0]:
        return product.apply(a, b)
    rest_a, rest_b = ([i for i in range(x.ndim) if i not in axes] for x, axes in ((a, axes_a), (b, axes_b)))
    rows, columns = [a.shape[i] for i in rest_a], [b.shape[i] for i in rest_b]
    left = a.transpose([*rest_a, *axes_a]).reshape(math.prod(rows), math.prod(sizes_a))
    right = b.transpose([*axes_b, *rest_b]).reshape(math.prod(sizes_a), math.prod(columns))
    return product.apply(left, right).reshape(rows + columns)


@sparse_aware
@amp_class("low")
def dot(a: ArrayLike, b: ArrayLike, out: Any = None) -> Tensor:
    """Products summed over the last axis of `a` and the second to last, or only, axis of `b`."""
    x, y = as_tensors("dot", a, b)
    result = _sum_over("dot", x, y, [x.ndim - 1], [max(y.ndim - 2, 0)]) if x.ndim and y.ndim else x * y
    return deliver("dot", result, out)


def inner(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """Products summed over the last axis of both, without conjugation."""
    x, y = as_tensors("inner", a, b)
    return _sum_over("inner", x, y, [x.ndim - 1], [y.ndim - 1]) if x.ndim and y.ndim else x * y


def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Tensor:
    """Products summed over the last `axes` axes of `a` and the first of `b`, or over two lists of axes."""
    x, y = as_tensors("tensordot", a, b)
    if np.iterable(axes):
        first, second = map(as_shape, axes)
    else:
        count = operator.index(axes)
        first, second = tuple(range(-count, 0)), tuple(range(count))
    axes_x, axes_y = (normalize_axis_tuple(i, z.ndim, "tensordot") for i, z in ((first, x), (second, y)))
    return _sum_over("tensordot", x, y, axes_x, axes_y)


def outer(a: ArrayLike, b: ArrayLike, out: Any = None) -> Tensor:
    """The matrix of products of each element of `a` with each of `b`."""
    x, y = as_tensors("outer", a, b)
    return deliver("outer", x.reshape(x.size, 1) * y.reshape(1, y.size), out)


def kron(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The Kronecker product: a block for each element of `a`, holding `b` times that element."""
    x, y = as_tensors("kron", a, b)
    blocks, block = ((1,) * (max(x.ndim, y.ndim) - z.ndim) + z.shape for z in (x, y))
    x = x.reshape([n for size in blocks for n in (size, 1)])
    y = y.reshape([n for size in block for n in (1, size)])
    return (x * y).reshape([m * n for m, n in zip(blocks, block, strict=True)])


@op(amp="low")
def _vecdot(x1: Array, x2: Array) -> Array:
    dtype = common_dtype(x1, x2)
    x1, x2 = widen(x1), widen(x2)
    if is_gpu_array(x1):
        return cast((conjugate(x1) * x2).sum(axis=-1, dtype=accumulator(dtype)), dtype)
    return cast(dots(x1, x2), dtype)


@_vecdot.gradient("x1")
def _(g: Array, x2: Array) -> Array:
    return conjugate(g[..., None] * x2)


@_vecdot.gradient("x2")
def _(g: Array, x1: Array) -> Array:
    return g[..., None] * conjugate(x1)


_vecdot.linear("x1", "x2")


def vdot(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The dot product of the flattened tensors, with `a` conjugated."""
    x, y = as_tensors("vdot", a, b)
    if x.size != y.size:
        raise ValueError(f"vdot: needs equally many elements, got shapes {x.shape} and {y.shape}")
    return _vecdot.apply(*(v if v.ndim == 1 else v.ravel() for v in (x, y)))


def _operands(
    caller: str, values: tuple[ArrayLike, ...], ranks: tuple[int, int], dtype: DTypeLike, casting: str
) -> list[Tensor]:
    a, b = tensors = as_tensors(caller, *values)
    if a.ndim < ranks[0] or b.ndim < ranks[1]:
        raise ValueError(
            f"{caller}: needs at least {ranks[0]} and {ranks[1]} dimensions, got {a.shape} and {b.shape}"
        )
    dtype = common_dtype(a, b) if dtype is None else dtype
    for x in tensors:
        if x.dtype != dtype:
            check_cast(caller, x.dtype, dtype, casting)
    return [x if x.dtype == dtype else x.astype(dtype) for x in tensors]


def _require_agreement(caller: str, a: Tensor, b: Tensor, axis_a: int, axis_b: int) -> None:
    if a.shape[axis_a] != b.shape[axis_b]:
        raise ValueError(
            f"{caller}: the axes summed over must agree in size, got axis {axis_a} of {a.shape} and "
            f"axis {axis_b} of {b.shape}"
        )


@amp_class("low")
def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    out: Any = None,
    *,
    axis: int = -1,
    keepdims: bool = False,
    dtype: DTypeLike = None,
    casting: str = "same_kind",
) -> Tensor:
    """Dot products along `axis`, with `x1` conjugated and the other axes broadcast."""
    a, b = _operands("vecdot", (x1, x2), (1, 1), dtype, casting)
    _require_agreement("vecdot", a, b, *(normalize_axis_index(axis, x.ndim, "vecdot") for x in (a, b)))
    result = _vecdot.apply(*(x if axis == -1 else moveaxis(x, axis, -1) for x in (a, b)))
    return deliver("vecdot", expand_dims(result, axis) if keepdims else result, only_out(out), casting)


@amp_class("low")
def matvec(
    x1: ArrayLike, x2: ArrayLike, /, out: Any = None, *, dtype: DTypeLike = None, casting: str = "same_kind"
) -> Tensor:
    """Matrices times vectors, broadcast over leading axes."""
    a, b = _operands("matvec", (x1, x2), (2, 1), dtype, casting)
    _require_agreement("matvec", a, b, -1, -1)
    result = product.apply(a, b) if b.ndim == 1 else product.apply(a, b[..., None])[..., 0]
    return deliver("matvec", result, only_out(out), casting)


@amp_class("low")
def vecmat(
    x1: ArrayLike, x2: ArrayLike, /, out: Any = None, *, dtype: DTypeLike = None, casting: str = "same_kind"
) -> Tensor:
    """Conjugated vectors times matrices, broadcast over leading axes."""
    a, b = _operands("vecmat", (x1, x2), (1, 2), dtype, casting)
    _require_agreement("vecmat", a, b, -1, -2)
    a = conjugate(a)
    result = product.apply(a, b) if a.ndim == 1 else product.apply(a[..., None, :], b)[..., 0, :]
    return deliver("vecmat", result, only_out(out), casting)


@op(amp="widest")
def _cross(a: Array, b: Array) -> Array:
    return cast(np.cross(widen(a), widen(b)), common_dtype(a, b))


@_cross.gradient("a")
def _(g: Array, b: Array) -> Array:
    return _cross(b, g)


@_cross.gradient("b")
def _(g: Array, a: Array) -> Array:
    return _cross(g, a)


_cross.linear("a", "b")


def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """Cross products of the vectors along `axisa` and `axisb`, laid along `axisc`. `axis` sets all three."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = as_tensors("cross", a, b)
    x, y = (moveaxis(z, normalize_axis_index(i, z.ndim, "cross"), -1) for z, i in ((x, axisa), (y, axisb)))
    lengths = {x.shape[-1], y.shape[-1]}
    if not lengths <= {2, 3}:
        raise ValueError(f"cross: needs vectors of 3 elements, got {x.shape[-1]} and {y.shape[-1]}")
    if 2 in lengths:
        message = "cross: NumPy has deprecated vectors of 2 elements; append a zero to each"
        warn(message, DeprecationWarning)
        x, y = (z if z.shape[-1] == 3 else concatenate([z, zeros_like(z[..., :1])], -1) for z in (x, y))
    result = _cross.apply(x, y)
    return moveaxis(result, -1, axisc) if 3 in lengths else result[..., 2]
