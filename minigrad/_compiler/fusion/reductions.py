"""The reductions that a kernel can do as it goes."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from minigrad import _ops
from minigrad._base.dtypes import FLOAT32, FLOAT64, FLOATS, DType, Shape
from minigrad._compiler.fusion.moves import function_of
from minigrad._graph.graph import Step, Value
from minigrad._ops._conversion import _astype
from minigrad._ops._extrema import _max, _min
from minigrad._ops._moments import _mean, _spread
from minigrad._ops._reductions import _sum, _truth, kept_shape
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


def expanded(step: Step, large: int) -> Iterator[Step]:
    """`step`, or for a float32 variance its two passes. In float64 they cannot overflow or cancel."""
    x: Any = step.args[0] if step.function is _spread else None
    if x is None or x.dtype != FLOAT32 or x.device.type != "cpu" or math.prod(x.shape) < large:
        yield step
        return
    result, axis = step.results[0], step.options["axis"]
    steps: list[Step] = []

    def add(like: Value, op: Any, *args: Any, **options: Any) -> Value:
        value = copy.copy(like)
        value.dtype, value.strides = FLOAT64, tuple([2 * stride for stride in like.strides])
        value.base, value.shares = None, False
        steps.append(Step(op, args, options, False, frozenset(), (value,), place=step.place))
        return value

    kept = copy.copy(x)
    kept.shape, kept.strides = kept_shape(x.shape, axis), ()
    total = add(kept, _sum, add(x, _astype, x, dtype=FLOAT64), axis=axis, dtype=None, keepdims=True)
    center = add(kept, _ops.divide, total, math.prod(x.shape[i] for i in axis))
    squares = add(x, _ops.square, add(x, _ops.subtract, x, center))
    total = add(result, _sum, squares, axis=axis, dtype=None, keepdims=step.options["keepdims"])
    spread = add(result, _ops.divide, total, step.options["divisor"])
    spread = add(result, _ops.sqrt, spread) if step.options["root"] else spread
    yield from steps
    yield Step(_astype, (spread,), {"dtype": FLOAT32}, False, frozenset(), (result,), place=step.place)
