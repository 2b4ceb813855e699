"""Running sums and products."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import FLOAT32, FLOAT64, HALVES, Array, DType, DTypeLike, accumulator, as_dtype
from minigrad._base.large_arrays import LARGE, accumulate, call_large
from minigrad._base.summation import add_up, running_sum
from minigrad._core.autocast import amp_class
from minigrad._core.op import Op, op
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import deliver

__all__ = ["cumprod", "cumsum"]


def widest(dtype: DType) -> DType:
    """The double-precision dtype of the same kind, where long products have room."""
    return np.promote_types(accumulator(dtype), FLOAT64)


def _reverse(x: Array, axis: int = -1) -> Array:
    return x[(*(slice(None),) * (axis % x.ndim), slice(None, None, -1))]


def _running(scan: Callable[..., Array], a: Array, axis: int, dtype: Any) -> Array:
    if dtype is not None and dtype in HALVES:
        return scan(widen(a), axis, accumulator(dtype)).astype(dtype)
    return scan(a, axis, dtype)


@op(amp="full")
def _cumsum(a: Array, *, axis: int, dtype: Any) -> Array:
    return _running(running_sum, a, axis, dtype)


@_cumsum.gradient("a")
def _(g: Array, axis: int) -> Array:
    return _reverse(running_sum(_reverse(widen(g), axis), axis), axis)


_cumsum.linear("a")


@op(amp="full")
def _cumprod(a: Array, *, axis: int, dtype: Any) -> Array:
    return _running(functools.partial(accumulate, np.multiply), a, axis, dtype)


@_cumprod.gradient("a")
def _(g: Array, a: Array, axis: int) -> Array:
    # Element i multiplies what came before it by g[i] + a[i+1] * (g[i+1] + ...). Zeros are fine.
    if type(a) is type(g) is np.ndarray and a.size >= LARGE and a.dtype == g.dtype == FLOAT32:
        with np.errstate(all="raise"), contextlib.suppress(FloatingPointError):
            # Where nothing is zero or leaves the range of float64, each term may be divided by its factor.
            wide = cast(a, FLOAT64)
            terms = call_large(np.multiply, accumulate(np.multiply, wide, axis, None), g)
            quotients = call_large(np.divide, _reverse(running_sum(_reverse(terms, axis), axis), axis), wide)
            if np.isfinite(add_up(quotients, None)):
                return quotients
    dtype = widest(g.dtype)
    rows, g = cast(widen(a), dtype).swapaxes(axis, -1), cast(widen(g), dtype).swapaxes(axis, -1)
    return (products_before(rows) * _backward_recurrence(rows, g)).swapaxes(axis, -1)


def _shifted(x: Array, first: int) -> Array:
    """`x` moved one place along its last axis, with `first` coming in."""
    return np.concatenate([np.zeros_like(x[..., :1]) + first, x[..., :-1]], axis=-1)


def products_before(rows: Array) -> Array:
    """For each element, the product of those before it along the last axis."""
    return accumulate(np.multiply, _shifted(rows, 1), -1, None)


@op(amp="full", name="linear_recurrence")
def _recurrence(factors: Array, terms: Array) -> Array:
    """`out[i] = factors[i] * out[i - 1] + terms[i]` along the last axis, in log(n) doubling steps."""
    factors, out, step = factors.copy(), terms.copy(), 1
    while step < out.shape[-1]:
        out[..., step:] += factors[..., step:] * out[..., :-step]
        factors[..., step:] = factors[..., step:] * factors[..., :-step]
        step *= 2
    return out


def _backward_recurrence(factors: Array, terms: Array) -> Array:
    """`out[i] = factors[i + 1] * out[i + 1] + terms[i]`, which is the transpose of `_recurrence`."""
    return _reverse(_recurrence(_shifted(_reverse(factors), 0), _reverse(terms)))


@_recurrence.gradient("terms")
def _(g: Array, factors: Array) -> Array:
    return _backward_recurrence(factors, g)


@_recurrence.gradient("factors")
def _(g: Array, factors: Array, out: Array) -> Array:
    return _backward_recurrence(factors, g) * _shifted(out, 0)


def _accumulate(run: Op, a: ArrayLike, axis: int | None, dtype: DTypeLike, out: Any) -> Tensor:
    x = as_tensor(a, run.name)
    if axis is None or x.ndim == 0:
        x = x.ravel()
    dtype = x.dtype if dtype is None and x.dtype in HALVES else dtype and as_dtype(dtype)
    result = run.apply(x, axis=normalize_axis_index(axis or 0, x.ndim, run.name), dtype=dtype)
    return deliver(run.name, result, out, "unsafe")


@amp_class("full")
def cumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: Any = None) -> Tensor:
    """The running sum along `axis`, or of the flattened tensor."""
    return _accumulate(_cumsum, a, axis, dtype, out)


@amp_class("full")
def cumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: Any = None) -> Tensor:
    """The running product along `axis`, or of the flattened tensor."""
    return _accumulate(_cumprod, a, axis, dtype, out)
