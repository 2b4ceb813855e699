"""Sums, products and truth over axes, and the helpers that all reductions share."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from minigrad._base.casting import cast, widen
from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import COMPLEXES, HALVES, Array, DTypeLike, Shape, accumulator, as_dtype
from minigrad._base.summation import add_up, spread
from minigrad._core.autocast import amp_class
from minigrad._core.op import Op, op
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.plans import per_signature
from minigrad._core.rules import opaque
from minigrad._core.sparse_fallback import sparse_aware
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import deliver
from minigrad._ops._cumulative import products_before, widest
from minigrad._ops._indexing import where as choose
from minigrad._ops._range import in_range
from minigrad._ops._shape import Axes, broadcast_to

__all__ = ["all", "any", "prod", "sum"]


def as_axes(caller: str, axis: Axes | None, ndim: int) -> Shape:
    """`axis` as a sorted tuple of axes counted from the front."""
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    return tuple(sorted(normalize_axis_tuple(axis, ndim, caller)))


@functools.lru_cache(maxsize=1024)
def kept_shape(shape: Shape, axis: Shape) -> Shape:
    return tuple(1 if i in axis else n for i, n in enumerate(shape))


def restore_axes(reduced: Array, shape: Shape, axis: Shape) -> Array:
    """A reduction's result, or its gradient, as it would be with `keepdims`."""
    return reduced.reshape(kept_shape(shape, axis))


def reduced_shape(shape: Shape, axis: Shape, keepdims: bool) -> Shape:
    return kept_shape(shape, axis) if keepdims else tuple(n for i, n in enumerate(shape) if i not in axis)


def merge_axes(x: Array, axis: Shape) -> tuple[Array, Shape]:
    """`x` with `axis` merged into one last axis, and the order that the axes were put in."""
    rest = tuple(i for i in range(x.ndim) if i not in axis)
    shape = (*(x.shape[i] for i in rest), math.prod(x.shape[i] for i in axis))
    return x.transpose(rest + axis).reshape(shape), rest + axis


def as_mask(caller: str, x: Tensor, where: ArrayLike) -> Tensor:
    _, mask = as_tensors(caller, x, where)
    if mask.dtype != bool:
        raise TypeError(f"{caller}: where must be boolean, got {mask.dtype}")
    return broadcast_to(mask, x.shape)


def mask_out(caller: str, x: Tensor, where: ArrayLike, neutral: Any) -> Tensor:
    """`x` with `neutral` for the elements that a reduction's `where` leaves out."""
    if where is True:
        return x
    return as_tensor(choose(as_mask(caller, x, where), x, neutral))


def _total(
    reduce: Op,
    neutral: int,
    a: ArrayLike,
    axis: Axes | None,
    dtype: DTypeLike,
    keepdims: bool,
    where: ArrayLike,
) -> Tensor:
    x = as_tensor(a, reduce.name)
    x = mask_out(reduce.name, x, where, x.dtype.type(neutral))
    if dtype is not None and not np.can_cast(x.dtype, dtype) and as_dtype(dtype) not in HALVES:
        x = x.astype(dtype)
    dtype = x.dtype if dtype is None and x.dtype in HALVES else dtype and as_dtype(dtype)
    return reduce.apply(x, axis=as_axes(reduce.name, axis, x.ndim), dtype=dtype, keepdims=keepdims)


@op(amp="full", pattern="rows")
def _sum(a: Array, *, axis: Shape, dtype: Any, keepdims: bool) -> Array:
    if dtype is not None and dtype in HALVES:
        if is_gpu_array(a) and a.dtype in HALVES:  # its kernel adds in float32, and rounds
            return add_up(a, axis, keepdims, dtype)
        return add_up(a, axis, keepdims, accumulator(dtype)).astype(dtype)
    return add_up(a, axis, keepdims, dtype)


@_sum.gradient("a")
def _(g: Array, a_shape: Shape, axis: Shape) -> Array:
    return spread(restore_axes(g, a_shape, axis) if g.ndim else g, a_shape)


@_sum.tangent("a")
def _(t: Array, axis: Shape, dtype: Any, keepdims: bool, lead: Shape) -> Array:
    return _sum(t, axis=tuple([len(lead) + i for i in axis]), dtype=dtype, keepdims=keepdims)


@per_signature
@sparse_aware
@amp_class("full")
def sum(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Tensor:
    """The sum of the elements, overall or along `axis`. 16-bit floats are added up in float32."""
    result = _total(_sum, 0, a, axis, dtype, keepdims, where)
    if initial is not None:
        result = result + as_tensor(initial, "sum", result.device).astype(result.dtype)
    return deliver("sum", result, out, "unsafe")


def _product_of_rows(rows: Array) -> Array:
    """The product along the last axis, with the exponents added up apart from the mantissas."""
    if rows.dtype in COMPLEXES:
        return rows.astype(widest(rows.dtype)).prod(axis=-1).astype(rows.dtype)
    exponent = np.zeros_like(rows[..., 0], np.int64)
    while True:
        rows, exponents = np.frexp(rows)
        exponent = exponent + exponents.sum(axis=-1)
        if rows.shape[-1] == 1:
            return np.ldexp(rows[..., 0], np.clip(exponent, -(2**20), 2**20).astype(np.int32))
        whole = rows.shape[-1] // 64  # 64 mantissas multiply to at least 2**-64
        blocks = rows[..., : whole * 64].reshape((*rows.shape[:-1], whole, 64)).prod(axis=-1)
        rows = np.concatenate([blocks, rows[..., whole * 64 :].prod(axis=-1, keepdims=True)], axis=-1)


@op(amp="full", pattern="rows")
def _prod(a: Array, *, axis: Shape, dtype: Any, keepdims: bool) -> Array:
    if dtype is None and a.dtype.kind in "biu":
        return a.prod(axis=axis, keepdims=keepdims)
    dtype = dtype or a.dtype
    result = in_range(
        cast(widen(a), accumulator(dtype)),
        lambda x: x.prod(axis=axis, dtype=x.dtype, keepdims=keepdims),
        lambda x: _product_of_rows(merge_axes(x, axis)[0]).reshape(reduced_shape(x.shape, axis, keepdims)),
    )
    return cast(result, dtype)


@_prod.gradient("a")
@opaque
def _prod_backward(g: Array, a: Array, out: Array, axis: Shape) -> Array:
    g = restore_axes(g, a.shape, axis)
    if type(a) is np.ndarray and a.dtype not in HALVES and out.dtype not in HALVES:
        size = abs(out)
        if ((size >= np.finfo(out.dtype).tiny) & (size < np.inf)).all():
            return g * (restore_axes(out, a.shape, axis) / a)
    # Without dividing, zeros are no special case, at any order.
    rows, order = merge_axes(cast(widen(a), widest(a.dtype)), axis)
    others = products_before(rows) * products_before(rows[..., ::-1])[..., ::-1]
    return g * others.reshape([a.shape[i] for i in order]).transpose(tuple(map(int, np.argsort(order))))


@amp_class("full")
def prod(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Tensor:
    """The product of the elements, overall or along `axis`."""
    result = _total(_prod, 1, a, axis, dtype, keepdims, where)
    if initial is not None:
        result = result * as_tensor(initial, "prod", result.device).astype(result.dtype)
    return deliver("prod", result, out, "unsafe")


@op(amp="unchanged")
def _truth(a: Array, *, axis: Shape, keepdims: bool, every: bool) -> Array:
    return (a.all if every else a.any)(axis=axis, keepdims=keepdims)


def all(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Tensor:
    """Whether every element is nonzero, overall or along `axis`."""
    x = mask_out("all", as_tensor(a, "all"), where, True)
    return deliver(
        "all", _truth.apply(x, axis=as_axes("all", axis, x.ndim), keepdims=keepdims, every=True), out
    )


def any(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Tensor:
    """Whether some element is nonzero, overall or along `axis`."""
    x = mask_out("any", as_tensor(a, "any"), where, False)
    return deliver(
        "any", _truth.apply(x, axis=as_axes("any", axis, x.ndim), keepdims=keepdims, every=False), out
    )
