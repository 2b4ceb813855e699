"""Reading channels-last images between their pixels, a register of channels at a time."""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.layout import channels_first, channels_last, dense
from minigrad._kernels.cpu.runtime.simd import address, fma, length, load, register, store, sum_lanes

BLOCK = 256  # points in an item


@inline
def _locate(at: float, n: int) -> tuple[int, float]:
    """The pixel before a position, and how far past it that is. A NaN reads pixel 0."""
    near = -2.0 if at < -2 else float(n) if at > n else at
    left = 0 if math.isnan(near) else math.floor(near)
    return left, near - left


@kernel(outputs=1)
def _read(start: int, stop: int, out: Array, x: Array, rows: Array, columns: Array) -> None:
    (_, height, width, channels), points, zero = x.shape, rows.shape[1], register(x)
    for item in range(start, stop):
        n, block = divmod(item, ceil_div(points, BLOCK))
        for p in range(block * BLOCK, min((block + 1) * BLOCK, points)):
            (top, down), (left, across) = _locate(rows[n, p], height), _locate(columns[n, p], width)
            for c in range(0, channels, length(zero)):
                total = zero
                for corner in range(4):
                    i, j = top + corner // 2, left + corner % 2
                    weight = (down if corner // 2 else 1 - down) * (across if corner % 2 else 1 - across)
                    inside = 0 <= i < height and 0 <= j < width
                    value = load(address(x, (n, i, j, c)), channels - c, zero) if inside else zero
                    total = fma(value, weight, total)
                store(address(out, (n, p, c)), channels - c, total)


@kernel(outputs=2)
def _spread(
    start: int, stop: int, dx: Array, slopes: Array, g: Array, x: Array, rows: Array, columns: Array
) -> None:
    """An item is an image, so that no two threads add to one pixel."""
    (_, height, width, channels), zero = x.shape, register(x)
    for n in range(start, stop):
        for k in range(height * width * channels):
            address(dx, (n,))[k] = 0
        for p in range(rows.shape[1]):
            (top, down), (left, across) = _locate(rows[n, p], height), _locate(columns[n, p], width)
            by_row = by_column = zero
            for c in range(0, channels, length(zero)):
                count = channels - c
                incoming = load(address(g, (n, p, c)), count, zero)
                for corner in range(4):
                    i, j, pull = top + corner // 2, left + corner % 2, zero * incoming
                    tall, wide = down if corner // 2 else 1 - down, across if corner % 2 else 1 - across
                    if 0 <= i < height and 0 <= j < width:
                        at = address(dx, (n, i, j, c))
                        store(at, count, fma(incoming, tall * wide, load(at, count, zero)))
                        pull = load(address(x, (n, i, j, c)), count, zero) * incoming
                    by_row = fma(pull, wide if corner // 2 else -wide, by_row)
                    by_column = fma(pull, tall if corner % 2 else -tall, by_column)
            slopes[0, n, p], slopes[1, n, p] = sum_lanes(by_row), sum_lanes(by_column)


def bilinear(x: Array, rows: Array, columns: Array) -> Array:
    out, count = memory.empty((*rows.shape, x.shape[1]), x.dtype), len(x) * ceil_div(rows.shape[1], BLOCK)
    _read.run(out, channels_last(x), dense(rows), dense(columns), count=count, cost=out.size + 20 * rows.size)
    return out


def bilinear_backward(g: Array, x: Array, rows: Array, columns: Array) -> tuple[Array, Array, Array]:
    x = channels_last(x)
    dx, slopes = memory.empty(x.shape, x.dtype), np.empty((2, *rows.shape), x.dtype)
    _spread.run(
        dx, slopes, dense(g), x, dense(rows), dense(columns), count=len(x), cost=g.size + 40 * rows.size
    )
    return channels_first(dx), slopes[0], slopes[1]
