"""Pooling and unfolding by one gather or one scatter, through a cached table of each window's cells."""

from __future__ import annotations

import functools
import math

import numpy as np

from minigrad._base.dtypes import FLOAT32, FLOAT64, Array, Shape


class _Windows:
    """The windows over an array of `shape`. Tables have the axes (planes, windows, cells in a window)."""

    def __init__(self, shape: Shape, out_size: Shape, kernel: Shape, *steps: Shape) -> None:
        self.shape, self.size, self.pooled = shape, math.prod(shape), shape[:2] + out_size
        cells, inside, padded = np.zeros((1, 1), np.intp), np.ones((1, 1), bool), np.ones(1, FLOAT32)
        for n, count, k, stride, padding, dilation in zip(shape[2:], out_size, kernel, *steps, strict=True):
            window = np.arange(count)[:, None]
            at = window * stride - padding + np.arange(k) * dilation
            # An adaptive window has a stride of 0, and keeps its own share of the axis.
            start, stop = (0, n) if stride else (window * n // count, -(-(window + 1) * n // count))
            cells = (cells[:, None, :, None] * n + at[:, None]).reshape(len(cells) * count, -1)
            inside = np.kron(inside, (at >= start) & (at < stop))
            padded = np.kron(padded, ((at >= start) & (at < stop + padding) | (at < 0)).sum(1, FLOAT32))
        planes = np.arange(0, self.size, math.prod(shape[2:]))[:, None, None]
        # Padding is one more element, after the last.
        self.cells = np.where(inside, planes + cells, self.size)
        self.starts = np.arange(0, self.cells.size, cells.shape[1]).reshape(self.pooled)
        self.divisors = inside.sum(1, FLOAT32).reshape(out_size), padded.reshape(out_size)

    @functools.cached_property
    def columns(self) -> Array:
        return self.cells.swapaxes(1, 2).copy()

    @functools.cached_property
    def candidates(self) -> tuple[Array, Array]:
        """The cells and their positions in the window. Padding repeats the first cell, so it wins no tie."""
        inside, count = self.cells < self.size, self.cells.shape[2]
        positions = np.where(inside, np.arange(count), inside.argmax(2, keepdims=True))
        cells = np.take_along_axis(self.cells, positions, 2).reshape(*self.pooled, count)
        return cells, positions.astype(np.uint8 if count <= 256 else np.int32)

    def gather(self, x: Array, cells: Array) -> Array:
        return np.concatenate((x, np.zeros(1, x.dtype)), None).take(cells)

    def scatter(self, values: Array, cells: Array) -> Array:
        sums = np.bincount(cells.ravel(), values.ravel(), self.size + 1)
        return sums[:-1].astype(values.dtype).reshape(self.shape)


_windows = functools.lru_cache(maxsize=64)(_Windows)


def unfold(x: Array, *, out_size: Shape, window: tuple[Shape, ...]) -> Array:
    windows = _windows(x.shape, out_size, *window)
    return windows.gather(x, windows.columns).reshape(len(x), -1, math.prod(out_size))


def fold(columns: Array, *, size: Shape, out_size: Shape, window: tuple[Shape, ...]) -> Array:
    windows = _windows((len(columns), columns.shape[1] // math.prod(window[0]), *size), out_size, *window)
    return windows.scatter(columns, windows.columns)


def max_pool(
    x: Array, *, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, out_size: Shape
) -> tuple[Array, Array]:
    windows = _windows(x.shape, out_size, kernel, stride, padding, dilation)
    cells, positions = windows.candidates
    values = x.take(cells)
    winners = values.argmax(-1) + windows.starts
    return values.take(winners), positions.take(winners)


def max_pool_backward(
    g: Array, winners: Array,
    *, input_size: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape,
) -> Array:  # fmt: skip
    windows = _windows(g.shape[:2] + input_size, g.shape[2:], kernel, stride, padding, dilation)
    return windows.scatter(g, windows.cells.take(windows.starts + winners))


@np.errstate(invalid="ignore", under="ignore")
def avg_pool(
    x: Array,
    *, kernel: Shape, stride: Shape, padding: Shape, out_size: Shape, count_include_pad: bool,
    divisor: int | None,
) -> Array:  # fmt: skip
    windows = _windows(x.shape, out_size, kernel, stride, padding, (1,) * len(kernel))
    sums = np.add.reduce(windows.gather(x, windows.columns), 1, FLOAT64).reshape(windows.pooled)
    return (sums / (divisor or windows.divisors[count_include_pad])).astype(x.dtype)


def avg_pool_backward(
    g: Array,
    *, input_size: Shape, kernel: Shape, stride: Shape, padding: Shape, count_include_pad: bool,
    divisor: int | None,
) -> Array:  # fmt: skip
    windows = _windows(g.shape[:2] + input_size, g.shape[2:], kernel, stride, padding, (1,) * len(kernel))
    shares = g / (divisor or windows.divisors[count_include_pad])
    return windows.scatter(shares.repeat(windows.cells.shape[2]), windows.cells)
