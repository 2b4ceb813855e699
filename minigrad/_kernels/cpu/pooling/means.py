"""Global pooling: each channel's mean, read in either usual layout, and the way back."""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.layout import channels_first, channels_last, dense
from minigrad._kernels.cpu.runtime.simd import (
    VECTOR_BYTES,
    Pointer,
    Vector,
    address,
    advance,
    full,
    lanes,
    load,
    store,
    sum_lanes,
    where,
)

BLOCK = 4096  # elements in an item of `_spread`, or else one cell
RUN = 32  # vectors that are summed plainly


@inline
def _sum(x: Pointer, step: int, vectors: int, count: int) -> Vector:
    """The sum of `count` lanes of vectors that lie `step` apart, with Kahan's correction between runs."""
    zero = full(x, 0)
    total = excess = zero
    for first in range(0, vectors, RUN):
        run = zero - excess
        for i in range(first, min(first + RUN, vectors)):
            run += load(advance(x, i * step), count, zero)
        total, excess = total + run, total + run - total - run
    return total


@kernel(outputs=1)
def _means(start: int, stop: int, out: Array, x: Array, divisor: float) -> None:
    """Over the middle axis of a dense (images, cells, channels). An item is a vector of channels."""
    (_, cells, channels), width = x.shape, lanes(x)
    if channels == 1:
        whole = cells // width
        for n in range(start, stop):
            rest = load(advance(address(x, (n,)), whole * width), cells - whole * width, full(x, 0))
            out[n, 0] = sum_lanes(_sum(address(x, (n,)), width, whole, width) + rest) / divisor
        return
    for item in range(start, stop):
        n, vector = divmod(item, ceil_div(channels, width))
        c = vector * width
        total = _sum(address(x, (n, 0, c)), channels, cells, channels - c)
        store(address(out, (n, c)), channels - c, total / divisor)


def means(x: Array, divisor: int) -> Array:
    """The sums over all but the first two axes, over `divisor`, as a flat array. A sum may overflow."""
    if x.strides[1] == x.itemsize:
        cells = channels_last(x).reshape(len(x), -1, x.shape[1])
    else:
        cells = dense(x).reshape(len(x) * x.shape[1], -1, 1)
    out = memory.empty((len(cells), cells.shape[2]), x.dtype)
    count = len(out) * ceil_div(out.shape[1] * x.itemsize, VECTOR_BYTES)
    _means.run(out, cells, float(divisor), count=count, cost=x.size // 4)
    return out.ravel()


@kernel(outputs=1)
def _spread(start: int, stop: int, out: Array, g: Array, winners: Array, block: int) -> None:
    """Fill a dense (images, cells, channels) with `g`, or if there are `winners`, only their cells."""
    (_, cells, channels), zero = out.shape, full(out, 0)
    for item in range(start, stop):
        n, part = divmod(item, ceil_div(cells, block))
        for cell in range(part * block, min((part + 1) * block, cells)):
            for c in range(0, channels, lanes(out)):
                values = load(address(g, (n, c)), channels - c, zero)
                if len(winners):
                    values = where(load(address(winners, (n, c)), channels - c, zero) == cell, values, zero)
                store(address(out, (n, cell, c)), channels - c, values)


def spread(g: Array, winners: Array | None, size: Shape) -> Array:
    """The channels-last gradient of images of `size`, each channel of which was pooled to one number."""
    g, cells = dense(g.reshape(g.shape[:2])), math.prod(size)
    winners = g[:0] if winners is None else np.ascontiguousarray(winners.reshape(g.shape), g.dtype)
    out, block = memory.empty((len(g), cells, g.shape[1]), g.dtype), ceil_div(BLOCK, g.shape[1])
    _spread.run(out, g, winners, block, count=len(g) * ceil_div(cells, block), cost=out.size // 2)
    return channels_first(out.reshape(len(g), *size, -1))
