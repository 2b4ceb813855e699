"""The geometry of sliding windows, for convolution and pooling over any number of spatial axes.

Adaptive windows are uneven, and are written as a stride of 0 with a kernel as long as the axis: window `i` of
`count` keeps only the cells that the `i`th of `count` equal parts of the axis touches.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._ops._conversion import beside

Index = tuple[Any, ...]
# Along one axis: a place in the window, the outputs that use it, and the inputs that they find there.
Tap = tuple[int, slice, slice]


def output_size(
    caller: str,
    size: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    ceil: bool = False,
) -> Shape:
    """How many windows fit along each axis. With `ceil`, the last may hang over the end."""
    counts = []
    for n, k, s, p, d in zip(size, kernel, stride, padding, dilation, strict=True):
        room = n + 2 * p - (d * (k - 1) + 1)
        count = (room + (s - 1 if ceil else 0)) // s + 1
        if ceil and (count - 1) * s >= n + p:  # but it may not start there
            count -= 1
        if count < 1 or n < 1:
            raise RuntimeError(
                f"{caller}: a window of size {kernel} with dilation {dilation} does not fit input of spatial "
                f"size {size} with padding {padding}; use a larger input, more padding or a smaller kernel"
            )
        counts.append(count)
    return tuple(counts)


def _sliding(n: int, count: int, kernel: int, stride: int, padding: int, dilation: int) -> Iterator[Tap]:
    for tap in range(kernel):
        offset = tap * dilation - padding
        first, stop = max(0, -(offset // stride)), min(count, (n - 1 - offset) // stride + 1)
        if first < stop:
            yield (
                tap,
                slice(first, stop),
                slice(offset + first * stride, offset + (stop - 1) * stride + 1, stride),
            )


def taps(
    size: Shape, out_size: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Iterator[tuple[int, Index, Index]]:
    """For each cell of the window: its row-major position, the outputs whose windows have it in bounds, and
    the inputs that it covers for them. Cells that only ever meet padding are left out."""
    for cell in itertools.product(*map(_sliding, size, out_size, kernel, stride, padding, dilation)):
        places, outputs, inputs = zip(*cell, strict=True)
        yield _position(places, kernel), (..., *outputs), (..., *inputs)


def _position(places: Sequence[Any], kernel: Shape) -> Any:
    position = 0
    for place, length in zip(places, kernel, strict=True):
        position = position * length + place
    return position


def adaptive_spans(n: int, count: int) -> tuple[Array, Array]:
    """Where each of `count` adaptive windows over `n` cells starts and stops."""
    window = np.arange(count)
    return window * n // count, -(-(window + 1) * n // count)


def _adaptive(n: int, count: int, stride: int) -> Iterator[Array]:
    """Like `_sliding`, as the three rows of an array."""
    starts, stops = adaptive_spans(n, count)
    apart = -(-count // n)  # windows this far apart start on different cells
    for step, first in np.ndindex(int((stops - starts).max(initial=0)), apart):
        windows = np.arange(first, count, apart)
        windows = windows[starts[windows] + step < stops[windows]]
        cells = starts[windows] + step
        if len(windows):
            yield np.stack([cells - windows * stride, windows, cells])


def pooling_taps(
    like: Array, size: Shape, out_size: Shape, kernel: Shape, stride: Shape, *rest: Shape
) -> Iterator[tuple[Any, Index, Index]]:
    """`taps`, or for adaptive windows, its equal in index arrays beside `like`. None repeats an input."""
    if all(stride):
        yield from taps(size, out_size, kernel, stride, *rest)
        return
    axes = ([beside(tap, like) for tap in axis] for axis in map(_adaptive, size, out_size, stride))
    for cell in itertools.product(*axes):
        grids = (tap.reshape((3, -1) + (1,) * (len(size) - axis)) for axis, tap in enumerate(cell, 1))
        places, outputs, inputs = zip(*grids, strict=True)
        yield _position(places, kernel), (..., *outputs), (..., *inputs)
