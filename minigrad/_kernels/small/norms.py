"""The norms of arrays of up to 32 bits, in float64, where nothing overflows and a large mean does no harm."""

from __future__ import annotations

import functools
import math

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import FLOAT32, FLOAT64, Array, Shape

_sum = np.add.reduce


@np.errstate(all="ignore")
def standardize(
    x: Array, weight: Array | None, bias: Array | None, *, axes: Shape, eps: float, center: bool
) -> tuple[Array, Array]:
    scores = x.astype(FLOAT64)
    if x.size == x.shape[-1] and x.ndim - 1 in axes:
        y, moments = _one_row(scores, eps, center)
    else:
        y, moments = _groups(scores, axes, eps, center)
    if weight is not None:
        y *= widen(weight)
    if bias is not None:
        y += widen(bias)
    return cast(y, x.dtype), moments


def _one_row(scores: Array, eps: float, center: bool) -> tuple[Array, Array]:
    """As when a model decodes. Python's floats are quicker than arrays of one element."""
    row, moments = scores.ravel(), np.zeros((3,) + (1,) * scores.ndim, FLOAT32)
    if center:
        moments[0] = mean = float(_sum(row)) / len(row)
        moments[1] = mean - moments.item(0)
        row -= mean
    variance = float(row.dot(row)) / len(row)
    moments[2] = math.sqrt(variance)
    return (scores / math.sqrt(variance + eps)).astype(FLOAT32), moments


def _groups(scores: Array, axes: Shape, eps: float, center: bool) -> tuple[Array, Array]:
    mean = _sum(scores, axes, keepdims=True)
    moments, count = np.zeros((3, *mean.shape), FLOAT32), float(scores.size // mean.size)
    if center:
        mean /= count
        scores -= mean
        moments[0] = mean
        moments[1] = mean - moments[0]
    variance = _sum(scores * scores, axes, keepdims=True) / count
    moments[2] = np.sqrt(variance)
    return (scores / np.sqrt(variance + eps)).astype(FLOAT32), moments


@functools.lru_cache(maxsize=256)
def _stacked_axes(ndim: int, axes: Shape, affine: Shape) -> tuple[Shape, Shape]:
    """In a stack of arrays: the axes of a group, and those along which a weight is shared."""
    padded = (1,) * (ndim - len(affine)) + affine
    return tuple(axis + 1 for axis in axes), tuple(axis for axis, n in enumerate(padded, 1) if n == 1)


def standardize_backward(
    g: Array, x: Array, weight: Array | None, moments: Array,
    *, affine: Shape, axes: Shape, eps: float, center: bool,
) -> tuple[Array, ...]:  # fmt: skip
    group, shared = _stacked_axes(x.ndim, axes, affine)
    moments = moments.astype(FLOAT64)
    spread = np.hypot(moments[2], math.sqrt(eps))
    scores = (x - (moments[0] + moments[1])) / spread
    terms = np.array((g * scores, g))  # stacked, so that each sum takes one call
    totals = _sum(terms, shared).astype(FLOAT32).reshape(2, *affine) if affine else None
    if weight is not None:
        terms *= weight
    pulls = _sum(terms, group, keepdims=True) / float(x.size // spread.size)
    rest = terms[1] - scores * pulls[0]
    if center:
        rest -= pulls[1]
    dx = (rest / spread).astype(FLOAT32)
    return (dx,) if totals is None else (dx, totals[0], totals[1])
