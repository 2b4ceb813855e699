"""The reductions that a kernel can do as it goes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.dtypes import FLOAT32, FLOAT64, FLOATS, DType, Shape
from minigrad._compiler import parts
from minigrad._compiler.fusion.moves import function_of
from minigrad._graph.graph import Step
from minigrad._ops._extrema import _max, _min
from minigrad._ops._logsumexp import _logsumexp
from minigrad._ops._moments import _mean, _spread
from minigrad._ops._reductions import _sum, _truth
from minigrad.nn._linear.linear import channel_sum


class Reduction(NamedTuple):
    """`ufunc` over `axes`, in `dtype` and from `start`. The total is divided by any `divisor`."""

    ufunc: str
    axes: Shape
    dtype: DType
    start: Any
    divisor: int | None = None


def reduction_of(step: Step) -> Reduction | None:
    function = function_of(step)
    if function not in (_sum, _mean, _max, _min, _truth, channel_sum):
        return None
    x, result = step.args[0], step.results[0]
    axes = (0, *range(2, len(x.shape))) if function is channel_sum else step.options["axis"]
    if function is _truth:
        every = step.options["every"]
        return Reduction("bitwise_and" if every else "bitwise_or", axes, result.dtype, every)
    if function is _sum and x.dtype.kind in "bi" and result.dtype.kind == "i":
        return Reduction("add", axes, result.dtype, 0)
    if x.dtype not in FLOATS or result.dtype != x.dtype:
        return None
    if function in (_max, _min):
        return Reduction(
            *(("maximum", axes, x.dtype, -np.inf) if function is _max else ("minimum", axes, x.dtype, np.inf))
        )
    return Reduction(
        "add", axes, FLOAT64, 0, math.prod(x.shape[i] for i in axes) if function is _mean else None
    )


def _two_passes(x: Any, *, axis: Shape, keepdims: bool, divisor: float, root: bool) -> Any:
    """A float32 variance. In float64 its passes cannot overflow or cancel."""
    center = x.astype(FLOAT64).sum(axis, keepdims=True) / math.prod(x.shape[i] for i in axis)
    variance = np.square(x - center).sum(axis, keepdims=keepdims) / divisor
    return (np.sqrt(variance) if root else variance).astype(FLOAT32)


def expanded(step: Step, large: int) -> list[Step]:
    """`step`, or for a large reduction of several passes, those."""
    x: Any = step.args[0] if step.function in (_spread, _logsumexp) else None
    if x is None or x.dtype not in (FLOAT32, FLOAT64) or x.device.type != "cpu" or math.prod(x.shape) < large:
        return [step]
    if step.function is _logsumexp:
        return parts.inlined(step)
    return parts.inlined(step, _two_passes) if x.dtype == FLOAT32 else [step]
