"""The ops behind every kind of pooling, over any number of spatial axes."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import is_gpu_array, namespace
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import FLOAT64, FLOATS, Array, Shape, accumulator
from minigrad._core.accumulate import zero_unless
from minigrad._core.op import op
from minigrad._ops._conversion import beside
from minigrad.nn._windows import adaptive_spans, pooling_taps

# Scaling by a power of two is exact, and by this one keeps any window's sum in range.
_SHRINK = 2.0**-64


@op(amp="unchanged", residuals=("winners",))
@overridable
def _max_pool(
    x: Array, *, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, out_size: Shape
) -> tuple[Array, Array]:
    """The maxima, and each one's position in its window. The first maximum wins, or the first NaN."""
    xp, shape, values = namespace(x), (*x.shape[:2], *out_size), widen(x)
    best = xp.full(shape, -np.inf if x.dtype in FLOATS else np.iinfo(x.dtype).min, values.dtype)
    winners = xp.zeros(shape, np.uint8 if math.prod(kernel) <= 256 else np.int32)
    untouched = xp.ones(out_size, bool)
    for position, outputs, inputs in pooling_taps(
        x, x.shape[2:], out_size, kernel, stride, padding, dilation
    ):
        new, old = values[inputs], best[outputs]
        wins = untouched[outputs] | (~(new <= old) & (old == old))
        best[outputs] = np.where(wins, new, old)
        winners[outputs] = np.where(wins, position, winners[outputs])
        untouched[outputs] = False
    return cast(best, x.dtype), winners


@overridable
def _max_pool_backward(
    g: Array,
    winners: Array,
    *,
    input_size: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
) -> Array:
    wide = widen(g)
    dx = np.zeros_like(wide, shape=(*g.shape[:2], *input_size))
    for position, outputs, inputs in pooling_taps(
        g, input_size, g.shape[2:], kernel, stride, padding, dilation
    ):
        dx[inputs] += np.where(winners[outputs] == position, wide[outputs], 0)
    return cast(dx, g.dtype)


@_max_pool.gradient("x")
def _(g: Array, winners: Array, x_shape: Shape, options: dict[str, Any]) -> Array:
    return _max_pool_backward(g, winners, **_reversed(options, x_shape))


@_max_pool.tangent("x")
def _(t: Array, winners: Array, x_shape: Shape, options: dict[str, Any]) -> Array:
    window = (options[name] for name in ("out_size", "kernel", "stride", "padding", "dilation"))
    picked = np.zeros_like(t, shape=winners.shape)
    for position, outputs, inputs in pooling_taps(t, x_shape[2:], *window):
        picked[outputs] += zero_unless(winners[outputs] == position, t[inputs])
    return picked


def _reversed(options: dict[str, Any], x_shape: Shape) -> dict[str, Any]:
    """A backward pass's options: the forward's, with the input's size for the output's."""
    return {name: value for name, value in options.items() if name != "out_size"} | {
        "input_size": x_shape[2:]
    }


def _divisors(
    like: Array,
    size: Shape,
    out_size: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    with_padding: bool,
) -> Array:
    """How many cells each window has. What hangs over the end of the padding never counts."""
    counts = []
    for n, count, k, s, p in zip(size, out_size, kernel, stride, padding, strict=True):
        starts, margin = np.arange(count) * s - p, p if with_padding else 0
        starts, stops = (starts, starts + k) if s else adaptive_spans(n, count)
        counts.append(np.minimum(stops, n + margin) - np.maximum(starts, -margin))
    return beside(functools.reduce(np.multiply.outer, counts).astype(accumulator(like.dtype)), like)


@op(amp="unchanged")
@overridable
def _avg_pool(
    x: Array,
    *,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    out_size: Shape,
    count_include_pad: bool,
    divisor: int | None,
) -> Array:
    size, values = x.shape[2:], cast(x, FLOAT64)  # one running sum would drift in float32
    counts = divisor or _divisors(values, size, out_size, kernel, stride, padding, count_include_pad)

    def average(values: Array) -> Array:
        total = namespace(x).zeros((*x.shape[:2], *out_size), FLOAT64)
        for _, outputs, inputs in pooling_taps(x, size, out_size, kernel, stride, padding, (1,) * len(size)):
            total[outputs] += values[inputs]
        return total / counts

    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        y = average(values)
        # A sum can overflow where the average does not. Asking a GPU whether one did would stall it.
        if x.dtype == FLOAT64 and (is_gpu_array(y) or not np.isfinite(y).all()):
            y = np.where(np.isfinite(y), y, average(values * _SHRINK) / _SHRINK)
    return cast(y, x.dtype)


@overridable
def _avg_pool_backward(
    g: Array,
    *,
    input_size: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    count_include_pad: bool,
    divisor: int | None,
) -> Array:
    out_size = g.shape[2:]
    shares = widen(g) / (
        divisor or _divisors(g, input_size, out_size, kernel, stride, padding, count_include_pad)
    )
    dx = np.zeros_like(shares, shape=(*g.shape[:2], *input_size))
    for _, outputs, inputs in pooling_taps(
        g, input_size, out_size, kernel, stride, padding, (1,) * len(kernel)
    ):
        dx[inputs] += shares[outputs]
    return cast(dx, g.dtype)


@_avg_pool.gradient("x")
def _(g: Array, x_shape: Shape, options: dict[str, Any]) -> Array:
    return _avg_pool_backward(g, **_reversed(options, x_shape))


_avg_pool.linear("x")
