"""Adding up probabilities that are held as logarithms."""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import Array, Shape
from minigrad._base.large_arrays import call_if_large, reduce
from minigrad._base.summation import add_up
from minigrad._core.op import op
from minigrad._core.operands import as_operands, as_tensor, common_device
from minigrad._core.plans import per_signature
from minigrad._core.rules import constant
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._arithmetic import ratio
from minigrad._ops._promotion import inexact, promoted
from minigrad._ops._reductions import as_axes, reduced_shape, restore_axes
from minigrad._ops._shape import Axes, broadcast_arrays
from minigrad._ops._ufunc_methods import AT_ONCE

__all__ = ["logsumexp"]


def _exponentials(a: Array, levels: Array, shift: Array) -> Array:
    return np.exp(np.where(levels == np.inf, 0, a - shift))  # infinite terms tie


def _leading_and_other(terms: Array, weighted: Array) -> tuple[Array, Array]:
    return np.where(leads := terms == 1, weighted, 0), np.where(leads, 0, weighted)


def _share(g: Array, terms: Array, total: Array) -> Array:
    return g * ratio(terms, total)


def _terms(a: Array, b: Array, axis: Shape) -> tuple[Array, Array, Array]:
    """A shift that keeps `exp(a - shift)` in range, those exponentials, and the same times `b`."""
    a = widen(a)
    levels = constant(a).real if b is None else np.where(b == 0, -np.inf, constant(a).real)
    shift = reduce(np.maximum, levels, axis, True) if a.size else levels.sum(axis=axis, keepdims=True)
    shift = np.where(shift == -np.inf, 0, shift)
    terms = call_if_large(_exponentials, a, levels, shift)
    if b is None:
        return shift, terms, terms
    return shift, terms, widen(b) * np.where((b == 0) & ~np.isfinite(terms), 0, terms)


@op(amp="full", pattern="rows")
def _logsumexp(a: Array, b: Array, *, axis: Shape, keepdims: bool) -> Array:
    with np.errstate(all="ignore"):
        shift, terms, weighted = _terms(a, b, axis)
        # Kept apart from the leading terms, the others still count when they are too small to change the sum.
        lead, rest = (
            add_up(x, axis, keepdims=True) for x in call_if_large(_leading_and_other, terms, weighted)
        )
        result = shift + np.where(lead == 1, np.log1p(rest), np.log(lead + rest))
    return cast(result, a.dtype).reshape(reduced_shape(a.shape, axis, keepdims))


# The rules start again from the inputs: `exp(a - out)` would inherit the rounding of a large result.


@_logsumexp.gradient("a")
def _(g: Array, a: Array, b: Array, axis: Shape) -> Array:
    _, _, weighted = _terms(a, b, axis)
    return call_if_large(
        _share, restore_axes(g, a.shape, axis), weighted, add_up(weighted, axis, keepdims=True)
    )


@_logsumexp.gradient("b")
def _(g: Array, a: Array, b: Array, axis: Shape) -> Array:
    _, terms, weighted = _terms(a, b, axis)
    return restore_axes(g, a.shape, axis) * ratio(terms, add_up(weighted, axis, keepdims=True))


@per_signature
def logsumexp(a: ArrayLike, axis: Axes | None = None, b: ArrayLike = None, keepdims: bool = False) -> Tensor:
    """`log(sum(b * exp(a)))` without overflow. An empty or all -inf slice gives -inf and gradient 0."""
    x = as_tensor(a, "logsumexp", common_device("logsumexp", (a, b)))
    _, scale = as_operands("logsumexp", x, b)
    dtype = inexact(promoted(x, scale))
    x = x.astype(dtype, copy=False)
    if scale is not None:
        x, scale = broadcast_arrays(x, as_tensor(scale, "logsumexp", x.device).astype(dtype, copy=False))
    return _logsumexp.apply(x, scale, axis=as_axes("logsumexp", axis, x.ndim), keepdims=keepdims)


AT_ONCE[np.logaddexp] = lambda rows: logsumexp(rows, 0)
AT_ONCE[np.logaddexp2] = lambda rows: logsumexp(rows * math.log(2), 0) / math.log(2)
