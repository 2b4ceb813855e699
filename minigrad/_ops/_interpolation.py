"""Values between known ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dtypes import COMPLEXES, FLOAT64, Array
from minigrad._core.accumulate import Selected, select
from minigrad._core.op import op
from minigrad._core.operands import as_operands, as_tensor, as_tensors, common_device
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._indexing import where as choose
from minigrad._ops._joining import concatenate
from minigrad._ops._shortcut import shortcut

__all__ = ["interp"]


@op(amp="full", pattern="elementwise")
def lerp(start: Array, end: Array, t: Array) -> Array:
    """The point a fraction `t` of the way. It is exact at both ends, and cannot overflow between them."""
    with np.errstate(all="ignore"):
        half = end / 2 - start / 2
        between = np.where(t < 0.5, start + half * (2 * t), end - half * (2 - 2 * t))
        between = np.where(np.isfinite(half), between, start * (1 - t) + end * t)
    return np.where(t == 0, start, np.where(t == 1, end, between))


def _share(g: Array, weight: Array) -> Selected:
    part = g * weight
    return select(np.broadcast_to(weight != 0, part.shape), part)


lerp.gradient("start")(lambda g, t: _share(g, 1 - t))
lerp.gradient("end")(lambda g, t: _share(g, t))
lerp.gradient("t")(lambda g, start, end: g * (end - start))


@op(amp="unchanged")
def interval_of(x: Array, edges: Array) -> Array:
    """For each element, the last of the sorted `edges` that it has reached, counting only inner ones."""
    if len(edges) <= 2:
        return np.zeros_like(x, np.intp)
    return np.searchsorted(edges[1:-1], x.reshape(-1), side="right").reshape(x.shape)


@op(amp="unchanged")
def _order(x: Array) -> Array:
    return np.argsort(x)


def _one_turn(knots: Tensor, values: Tensor, period: Any) -> tuple[Tensor, Tensor]:
    """The knots within one period, in order, with one more from the period on either side."""
    knots = knots % period
    order = _order.apply(knots)
    knots, values = knots[order], values[order]
    return (
        concatenate([knots[-1:] - period, knots, knots[:1] + period]),
        concatenate([values[-1:], values, values[:1]]),
    )


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike = None,
    right: ArrayLike = None,
    period: ArrayLike = None,
) -> Tensor:
    """The broken line through the points `(xp, fp)`, at `x`. A knot has the slope of the next piece."""
    device = common_device("interp", (x, xp, fp, left, right, period))
    points, knots, values = (as_tensor(v, "interp", device) for v in (x, xp, fp))
    _, left, right, period = as_operands("interp", points, left, right, period)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(
            f"interp: xp and fp must be 1-d, of one length above 0, got {knots.shape} and {values.shape}"
        )
    if points.dtype in COMPLEXES or knots.dtype in COMPLEXES:
        raise TypeError(f"interp: x and xp must be real, got {points.dtype} and {knots.dtype}")
    if period is not None and period == 0:
        raise ValueError("interp: period must not be zero; pass None if there is none")
    if (quick := shortcut(np.interp, points, knots, values, left, right, period)) is not None:
        return as_tensor(quick)
    points, knots = points.astype(FLOAT64, copy=False), knots.astype(FLOAT64, copy=False)
    values = values.astype(np.complex128 if values.dtype in COMPLEXES else FLOAT64, copy=False)
    if period is not None:
        points, left, right = points % abs(period), None, None
        knots, values = _one_turn(knots, values, abs(period))
    lower = interval_of.apply(points, knots)
    upper = lower + (knots.size > 1)
    start, width = knots[lower], knots[upper] - knots[lower]
    jump = (width == 0) & (points == points)  # between equal knots the later holds, but NaN stays NaN
    t = choose(jump, 1, (points - start) / choose(jump, 1, width))
    result = lerp.apply(values[lower], values[upper], t)
    for outside, given, end in ((points < knots[0], left, 0), (points > knots[-1], right, -1)):
        beyond = values[end] if given is None else as_tensors("interp", values, given)[1].astype(values.dtype)
        result = choose(outside, beyond, result)
    return result
