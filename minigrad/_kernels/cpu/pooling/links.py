"""Tables that tell the pooling kernels what each position gathers from.

Going forward, a position is a window and its sources are cells. Going `back`, it is the reverse.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from minigrad._base.dtypes import Array, DType, Shape


class Axis(NamedTuple):
    """With a stride of 0 the windows are adaptive: each keeps its share of a kernel as long as the axis."""

    cells: int
    windows: int
    kernel: int
    stride: int
    padding: int
    dilation: int = 1

    def spans(self) -> tuple[Array, Array]:
        """Where each window starts and stops, in bounds or not."""
        window = np.arange(self.windows)
        if self.stride == 0:
            return window * self.cells // self.windows, -(-(window + 1) * self.cells // self.windows)
        starts = window * self.stride - self.padding
        return starts, starts + (self.kernel - 1) * self.dilation + 1

    def longest(self) -> int:
        """A bound on the taps that one window uses."""
        return self.kernel if self.stride else min(self.cells // self.windows + 2, self.cells)

    def counted(self, with_padding: bool) -> Array:
        """How many cells each window averages. Overhang beyond the padding never counts."""
        (starts, stops), margin = self.spans(), self.padding if with_padding else 0
        return np.maximum(np.minimum(stops, self.cells + margin) - np.maximum(starts, -margin), 1)

    def links(self) -> Array:
        """The window, the tap and the cell of every read that is in bounds, in that order."""
        starts, stops = self.spans()
        window, step = np.indices((self.windows, self.longest())).reshape(2, -1)
        cell = starts[window] + step * self.dilation
        inside = (cell >= 0) & (cell < np.minimum(stops, self.cells)[window])
        return np.stack([window, step if self.stride else cell, cell])[:, inside]


def columns(axis: Axis, back: bool) -> Array:
    """The table for the last axis.

    A position's sources are evenly spaced, and so are the taps that reach them. So a row of the table is:
    their number, the first source, the step between sources, the first tap and the step between taps.
    """
    window, tap, cell = axis.links()
    position, source = (cell, window) if back else (window, cell)
    common = math.gcd(axis.stride, axis.dilation)
    source_step, tap_step = (axis.dilation // common, -axis.stride // common) if back else (axis.dilation, 1)
    linked, first, counts = np.unique(position, return_index=True, return_counts=True)
    table = np.zeros((axis.cells if back else axis.windows, 5), np.int64)
    table[linked] = np.column_stack(
        np.broadcast_arrays(counts, source[first], source_step, tap[first], tap_step)
    )
    return table


def rows(axes: tuple[Axis, ...], back: bool) -> tuple[Array, Array]:
    """The tables for all the other axes, flattened into one of rows.

    Row `i` gathers from `lines[bounds[i]:bounds[i + 1]]`, each a source row and the first tap on it.
    """
    links = np.zeros((3, 1), np.int64)
    for axis in axes[:-1]:
        sizes = np.array([axis.windows, axis.kernel, axis.cells])
        links = ((links * sizes[:, None])[:, :, None] + axis.links()[:, None]).reshape(3, -1)
    window, tap, cell = links
    position, source = (cell, window) if back else (window, cell)
    order = np.argsort(position, stable=True)
    count = math.prod(axis.cells if back else axis.windows for axis in axes[:-1])
    bounds = np.searchsorted(position[order], np.arange(count + 1))
    return bounds, np.column_stack([source, tap * axes[-1].kernel])[order]


@functools.lru_cache(maxsize=64)
def factors(
    windows: tuple[Shape, ...], with_padding: bool, divisor: int | None, back: bool, dtype: DType
) -> Array:
    """What divides the sum of each window, as rows and columns. Going `back`, its reciprocal."""
    axes = tuple(map(Axis, *windows))
    if divisor is None:
        divisors = functools.reduce(np.multiply.outer, [axis.counted(with_padding) for axis in axes])
    else:
        divisors = np.full([axis.windows for axis in axes], divisor)
    return (1 / divisors if back else divisors).reshape(-1, axes[-1].windows).astype(dtype)
