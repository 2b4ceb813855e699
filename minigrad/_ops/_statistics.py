"""Weighted averages, ranges and covariances."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from minigrad._base.devices import CPU
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, FLOAT64, Array, DType, DTypeLike, Shape, as_dtype
from minigrad._base.summation import SINGLES, is_long
from minigrad._core.autocast import amp_class
from minigrad._core.checks import raise_if_any, warn_if_any
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors, common_device
from minigrad._core.tensor import ArrayLike, Tensor, wrap
from minigrad._ops._assignment import deliver
from minigrad._ops._clipping import clip
from minigrad._ops._creation import arange, full_like, ones, ones_like
from minigrad._ops._indexing import where as choose
from minigrad._ops._joining import concatenate
from minigrad._ops._logic import isfinite
from minigrad._ops._promotion import promoted, working
from minigrad._ops._range import scale_of
from minigrad._ops._reductions import as_axes, reduced_shape
from minigrad._ops._shape import Axes, broadcast_to
from minigrad._ops._shortcut import shortcut

__all__ = ["average", "corrcoef", "cov", "ptp"]


def ptp(a: ArrayLike, axis: Axes | None = None, out: Any = None, keepdims: bool = False) -> Tensor:
    """The largest element minus the smallest, overall or along `axis`."""
    x = as_tensor(a, "ptp")
    axes = as_axes("ptp", axis, x.ndim)
    if any(x.shape[i] == 0 for i in axes):
        raise ValueError(f"ptp: an axis of size 0 has no range, got shape {x.shape}")
    return deliver("ptp", x.max(axes, keepdims=keepdims) - x.min(axes, keepdims=keepdims), out)


@op(amp="unchanged")
def _scale(x: Array, *, axis: Shape) -> Array:
    return scale_of(x, axis) if x.size else x.real.sum(axis=axis, keepdims=True) + 1


def aligned_weights(caller: str, x: Tensor, weights: ArrayLike, axis: Axes | None) -> Tensor:
    """`weights`, which have the shape of `x` or of just its `axis`, arranged to broadcast with `x`."""
    _, given = as_tensors(caller, x, weights)
    if given.shape == x.shape:
        return given
    problem = (
        f"{caller}: weights must have the shape of a, {x.shape}, or of the axes named, got {given.shape}"
    )
    if axis is None:
        raise TypeError(f"{problem} and no axis")
    axes = normalize_axis_tuple(axis, x.ndim, caller)
    if given.shape != tuple(x.shape[i] for i in axes):
        raise ValueError(f"{problem} for axis {axis}")
    in_order = given.transpose(sorted(range(len(axes)), key=axes.__getitem__))
    return in_order.reshape([n if i in axes else 1 for i, n in enumerate(x.shape)])


def _shares(caller: str, weights: Tensor, axes: Shape) -> Tensor:
    """`weights` divided by their sum, which itself may be out of range."""
    scaled = weights / _scale.apply(weights, axis=axes)
    total = scaled.sum(axes, keepdims=True)
    if total.device is CPU:
        message = f"{caller}: the weights sum to zero, so they cannot be normalised"
        total = raise_if_any(total, total == 0, error=ZeroDivisionError, message=message)
    return scaled / total


@amp_class("full")
def average(
    a: ArrayLike,
    axis: Axes | None = None,
    weights: ArrayLike = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The mean under `weights`. With `returned`, also the sum of the weights."""
    x = as_tensor(a, "average", common_device("average", (a, weights)))
    axes = as_axes("average", axis, x.ndim)
    if weights is None:
        result = x.mean(axes, keepdims=keepdims)
        return (result, full_like(result, math.prod(x.shape[i] for i in axes))) if returned else result
    weights = as_tensors("average", x, weights)[1]
    aligned = aligned_weights("average", x, weights, axis)
    if not is_long(x, axes):
        quick = shortcut(np.average, x, axis, weights, returned, keepdims=keepdims)
        if quick is not None:
            return quick
    dtype = promoted(x, weights, None if x.dtype in DIFFERENTIABLE else FLOAT64)
    half, aligned = working(x, dtype) / 2, working(aligned, dtype)
    shares = _shares("average", aligned, axes)
    # Measured from a first estimate, a large offset does not swamp the weights' gradient.
    rough = (half.detach() * shares.detach()).sum(axes, keepdims=True)
    rough = choose(isfinite(rough), rough, 0)
    whole = (rough + ((half - rough) * shares).sum(axes, keepdims=True)) * 2
    result = whole.reshape(reduced_shape(x.shape, axes, keepdims)).astype(dtype, copy=False)
    if not returned:
        return result
    return result, broadcast_to(aligned.sum(axes, keepdims=keepdims), result.shape).astype(dtype)


def _variables(caller: str, m: ArrayLike, y: ArrayLike, rowvar: bool) -> Tensor:
    """The data as a matrix with a row for each variable."""
    rows = []
    for position, x in enumerate(as_tensors(caller, *((m,) if y is None else (m, y)))):
        if x.ndim > 2:
            raise ValueError(f"{caller}: the data must have at most 2 dimensions, got shape {x.shape}")
        if x.ndim < 2:
            rows.append(x.reshape(1, x.size))
        else:
            rows.append(x if rowvar or (position and len(x) == 1) else x.T)
    if rows[0].shape[1] != rows[-1].shape[1]:
        raise ValueError(
            f"{caller}: the variables need equally many observations, got {rows[0].shape[1]} and "
            f"{rows[-1].shape[1]}; check rowvar"
        )
    return rows[0] if y is None else concatenate(rows)


def _observation_weights(name: str, weights: ArrayLike, rows: Tensor) -> Tensor | None:
    """Checking the values waits for a GPU."""
    if weights is None:
        return None
    given = as_tensors("cov", rows, weights)[1].astype(FLOAT64, copy=False)
    if name == "fweights":
        message = "cov: fweights must be integers; aweights takes fractions"
        given = raise_if_any(given, given % 1 != 0, error=TypeError, message=message)
    if given.shape != rows.shape[1:]:
        raise RuntimeError(
            f"cov: {name} needs one weight for each of {rows.shape[1]} samples, got {given.shape}"
        )
    return raise_if_any(given, given < 0, error=ValueError, message=f"cov: {name} cannot be negative")


def _plain_covariance(rows: Array, **options: Any) -> Array:
    """NumPy's, which gives up if a variance is out of range, or so small that the mean's rounding shows."""
    matrix = np.atleast_2d(np.cov(rows, **options))
    variances, limits = matrix.diagonal().real, np.finfo(matrix.dtype)
    least = 1e4 * limits.eps * abs(rows[:, 0].astype(matrix.dtype)) ** 2 + limits.tiny / limits.eps
    if not ((variances > least) & (variances < np.inf)).all():
        raise FloatingPointError
    return matrix


def _covariance(
    rows: Tensor, dtype: DType, ddof: int, repeats: Tensor | None = None, trust: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """The covariance of the rows after dividing each by a scale, and the scales if any were needed."""
    if (
        rows.size
        and rows.shape[1] > ddof
        and dtype.itemsize > 2
        and (dtype not in SINGLES or not is_long(rows, (1,)))
    ):
        quick = shortcut(_plain_covariance, rows, ddof=ddof, fweights=repeats, aweights=trust, dtype=dtype)
        if quick is not None:
            return quick, None
    x = working(rows, dtype)
    real = x.real.dtype
    repeats = ones(x.shape[1], real, device=x.device) if repeats is None else repeats.astype(real)
    trust = ones_like(repeats) if trust is None else trust.astype(real)
    shares = _shares("cov", repeats * trust, (0,)) if x.shape[1] else repeats
    scale = _scale.apply(x, axis=(1,))
    x = x / scale
    for _ in range(2):  # the second pass removes the rounding error of the first
        x = x - (x * shares).sum(1, keepdims=True)
    total = (repeats * trust).sum()
    freedom = 1 - ddof * (shares * (trust / total)).sum() if x.shape[1] else total
    lacking = freedom <= 4 * np.finfo(real).eps
    lacking = warn_if_any(lacking, lacking, message="Degrees of freedom <= 0 for slice")
    with np.errstate(divide="ignore", invalid="ignore"):
        return (x * shares) @ x.conj().T / choose(lacking, 0, freedom), scale


def _result_dtype(caller: str, rows: Tensor, dtype: DTypeLike) -> DType:
    chosen = promoted(rows, FLOAT64) if dtype is None else as_dtype(dtype)
    if chosen not in DIFFERENTIABLE:
        raise TypeError(f"{caller}: dtype must be float or complex, got {chosen}")
    return chosen


@amp_class("full")
def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: DTypeLike = None,
) -> Tensor:
    """The covariance matrix of the rows of `m` and `y`, or of their columns if not `rowvar`."""
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"cov: ddof must be an integer, got {ddof}")
    rows = _variables("cov", m, y, rowvar)
    dtype = _result_dtype("cov", rows, dtype)
    repeats = _observation_weights("fweights", fweights, rows)
    trust = _observation_weights("aweights", aweights, rows)
    matrix, scale = _covariance(rows, dtype, int(not bias if ddof is None else ddof), repeats, trust)
    return (matrix if scale is None else matrix * scale * scale.T).astype(dtype, copy=False).squeeze()


def _plain_correlation(matrix: Array) -> Array:
    """Overwrites `matrix`, which nothing else holds."""
    spread = np.sqrt(matrix.diagonal().real)
    matrix /= spread[:, None]
    matrix /= spread
    parts = matrix.view(spread.dtype)
    parts.clip(-1, 1, out=parts)
    return matrix


@amp_class("full")
def corrcoef(x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, *, dtype: DTypeLike = None) -> Tensor:
    """The Pearson correlations between the rows of `x` and `y`, or between their columns if not `rowvar`."""
    rows = _variables("corrcoef", x, y, rowvar)
    dtype = _result_dtype("corrcoef", rows, dtype)
    matrix, scale = _covariance(rows, dtype, 1)
    if scale is None:
        return wrap(_plain_correlation(matrix._array)).squeeze()
    diagonal = arange(len(matrix), device=matrix.device)
    spread = matrix[diagonal, diagonal].real ** 0.5
    matrix = matrix / spread[:, None] / spread
    # Rounding can overshoot 1. Taking that off is no reason for the gradient to change.
    values = matrix.detach()
    bounded = clip(values.real, -1, 1)
    if values.dtype in COMPLEXES:
        bounded = bounded + 1j * clip(values.imag, -1, 1)
    return (matrix + (bounded - values)).astype(dtype, copy=False).squeeze()
