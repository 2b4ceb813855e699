"""Norms that stay in range whenever their value does, with gradient 0 at 0, and condition numbers."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from minigrad._base.casting import cast
from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import COMPLEXES, HALVES, Array, Shape
from minigrad._base.summation import add_up, dots
from minigrad._core.autocast import amp_class
from minigrad._core.backward import conjugate
from minigrad._core.op import op
from minigrad._core.operands import as_tensor
from minigrad._core.rules import constant, known_all, opaque
from minigrad._core.tensor import ArrayLike, Tensor, metadata
from minigrad._ops._arithmetic import cone, ratio
from minigrad._ops._indexing import where
from minigrad._ops._range import scale_of
from minigrad._ops._reductions import kept_shape, reduced_shape
from minigrad._ops._shape import Axes, moveaxis
from minigrad.linalg._lapack import as_matrices, factorisation, inexact
from minigrad.linalg._solving import inverse_or_nan
from minigrad.linalg._svd import svdvals


def _sum_of_powers(a: Array, axis: Shape, p: float) -> Array:
    if p == 2 and len(axis) == a.ndim and not is_gpu_array(a):
        flat = a.ravel(order="K")
        return np.asarray(dots(flat, flat).real).reshape((1,) * a.ndim)
    return add_up((conjugate(a) * a).real if p == 2 else abs(a) ** p, axis, keepdims=True)


def _is_in_range(x: Array) -> bool:
    """Whether `x` is finite, and too large for underflow to have mattered. A GPU is not asked."""
    limits = np.finfo(x.dtype)
    return not is_gpu_array(metadata(x)) and known_all((x > limits.tiny / limits.eps) & (x < np.inf))


def _scale(a: Array, axis: Shape, p: float) -> Array:
    """What to divide `a` by to bring the largest of its powers near 1."""
    if p == 2:
        return scale_of(a, axis)
    extreme = (abs(a).max if p > 0 else abs(a).min)(axis=axis, keepdims=True)
    usable = np.isfinite(extreme) & (extreme > 0)
    return np.where(usable, np.maximum(extreme, np.finfo(extreme.dtype).tiny), extreme.dtype.type(1))


@op(amp="full", name="norm", pattern="rows")
def _p_norm(a: Array, *, axis: Shape, p: float) -> Array:
    with np.errstate(all="ignore"):
        if a.size == 0 or not is_gpu_array(a):
            total = _sum_of_powers(a, axis, p)
            if a.size == 0 or _is_in_range(total):
                return total ** (1 / p)
        scale = _scale(a, axis, p)
        # Complex division would turn an infinity into NaN.
        return _sum_of_powers(abs(a) / scale, axis, p) ** (1 / p) * scale


@_p_norm.gradient("a")
@opaque
def _norm_backward(g: Array, a: Array, out: Array, axis: Shape, p: float, curvature: Any) -> Array:
    unscaled = a
    if a.size and not _is_in_range(out):  # the slope does not depend on the scale
        a = a / _scale(constant(a), axis, p)
        out = _p_norm(a, axis=axis, p=p)
    if p == 2:
        gradient = conjugate(a) / np.where(out == 0, np.inf, out) * g
        return cone(gradient, g, conjugate(unscaled), out, curvature)
    share = ratio(abs(a), out)
    slope = np.where(share == 0, 0, np.where(share == 0, 1, share) ** (p - 1))
    return g * slope * (ratio(conjugate(a), abs(a)) if a.dtype in COMPLEXES else np.sign(a))


def _extreme(sizes: Tensor, axis: Shape, order: float) -> Tensor:
    if order < 0:
        return sizes.min(axis, keepdims=True)
    return sizes.max(axis, keepdims=True, initial=None if sizes.size else 0)


def _of_vectors(caller: str, x: Tensor, axis: Shape, ord: Any) -> Tensor:
    if isinstance(ord, str):
        raise ValueError(f"{caller}: ord must be a number for vectors, got {ord!r}")
    p = 2.0 if ord is None else float(ord)
    if math.isinf(p):
        return _extreme(abs(x), axis, p)
    if p == 0:
        return (x != 0).sum(axis, keepdims=True).astype(x.real.dtype)
    return abs(x).sum(axis, keepdims=True) if p == 1 else _p_norm.apply(x, axis=axis, p=p)


def _of_matrices(caller: str, x: Tensor, axis: Shape, ord: Any) -> Tensor:
    if ord in (None, "fro", "f"):
        return _p_norm.apply(x, axis=axis, p=2.0)
    if ord in (1, -1, math.inf, -math.inf):
        summed, compared = axis if abs(ord) == 1 else axis[::-1]
        return _extreme(abs(x).sum(summed, keepdims=True), (compared,), ord)
    if ord not in (2, -2, "nuc"):
        raise ValueError(f"{caller}: ord must be 'fro', 'nuc', ±1, ±2 or ±inf for matrices, got {ord!r}")
    s = svdvals(moveaxis(x, axis, (-2, -1)))
    s = where(s == 0, 0, s)  # no slope at 0, as for abs
    return (s.sum(-1) if ord == "nuc" else _extreme(s, (-1,), ord)).reshape(kept_shape(x.shape, axis))


def _norm(caller: str, x: Tensor, axis: Shape, ord: Any, keepdims: bool, matrices: bool) -> Tensor:
    result = (_of_matrices if matrices else _of_vectors)(caller, inexact(x), axis, ord)
    result = result if keepdims else result.reshape(reduced_shape(x.shape, axis, False))
    return result.astype(x.dtype) if x.dtype in HALVES else result


@amp_class("full")
def vector_norm(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False, ord: Any = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` along `axis` or overall, with its limits for 0 and ±inf."""
    a = as_tensor(x, "vector_norm")
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim, "vector_norm")
    return _norm("vector_norm", a, axes, ord, keepdims, matrices=False)


@amp_class("full")
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The norm of each matrix: "fro", "nuc", or the extreme column sum (±1), row sum (±inf) or gain (±2)."""
    a = as_tensor(x, "matrix_norm")
    return _norm("matrix_norm", a, normalize_axis_tuple((-2, -1), a.ndim, "matrix_norm"), ord, keepdims, True)


@amp_class("full")
def norm(x: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`vector_norm` along one axis or `matrix_norm` along two. By default, the length of flattened `x`."""
    a = as_tensor(x, "norm")
    if axis is None:
        axes = tuple(range(a.ndim))
    else:
        axes = normalize_axis_tuple(axis if isinstance(axis, tuple) else operator.index(axis), a.ndim, "norm")
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError(
            f"norm: works along 1 or 2 axes, got axis={axis} of shape {a.shape}; vector_norm takes any number"
        )
    return _norm("norm", a, axes, ord, keepdims, matrices=len(axes) == 2)


@factorisation
def cond(x: ArrayLike, p: Any = None) -> Tensor:
    """The condition number of each matrix in the norm `p`, by default 2. It is inf for a singular one."""
    by_svd = p in (None, 2, -2)
    a = as_matrices("cond", x, square=not by_svd)
    if 0 in a.shape[-2:]:
        raise LinAlgError(f"cond: an empty matrix has no condition number, got shape {a.shape}")
    with np.errstate(all="ignore"):
        if by_svd:
            s = svdvals(a)
            result = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        else:
            result = matrix_norm(a, ord=p) * matrix_norm(inverse_or_nan.apply(a), ord=p)
    singular = (result != result) & (a == a).all((-2, -1))
    return as_tensor(cast(where(singular, np.inf, result), result.dtype))
