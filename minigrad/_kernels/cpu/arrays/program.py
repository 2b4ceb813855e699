"""Cutting arrays into tiles, and writing the interpreter's table of what to do with each.

A tile is some rows of the innermost axis. Threads share the tiles along the independent axes, and take
those along the others in order, so no result depends on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.arrays import numpy_loops
from minigrad._kernels.cpu.arrays.interpreter import (
    ALL_ROWS,
    EACH_ROW,
    FIRST_ARRAY,
    MOST_ARGUMENTS,
    WHOLE_TILE,
    interpret,
)
from minigrad._kernels.cpu.arrays.numpy_loops import Loop

WORKSPACE = -1  # in place of an array's position


class Axis(NamedTuple):
    size: int
    steps: Shape  # in bytes, for each array
    independent: bool = True  # different places along it write to different memory


class Argument(NamedTuple):
    """Where a loop finds a tile, all in bytes."""

    array: int
    offset: int
    step: int
    row_step: int

    def is_flat(self, columns: int) -> bool:
        return self.row_step == self.step * columns


class Call(NamedTuple):
    loop: Loop
    arguments: Sequence[Argument]
    cycles: int = 1  # for each element, roughly


def spread_strides(x: Array, ndim: int) -> Shape:
    """The strides of `x` when it is broadcast."""
    own = [s if n > 1 else 0 for n, s in zip(x.shape, x.strides, strict=True)]
    return (*[0] * (ndim - x.ndim), *own)


def dense_strides(shape: Shape, order: Sequence[int], itemsize: int) -> Shape:
    """Those of a new array whose axes lie in `order`, outermost first."""
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis], itemsize = itemsize, itemsize * shape[axis]
    return tuple(strides)


def outermost_first(strides: Shape) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def corner(x: Array) -> Array:
    """A few elements with the strides of `x`, on which NumPy shows how it would lay a result out."""
    return x[(slice(2),) * x.ndim + (...,)]


def is_distinct(x: Array) -> bool:
    """Whether the strides show that no two elements share memory."""
    reach = x.itemsize
    for stride, size in sorted(zip(map(abs, x.strides), x.shape, strict=True)):
        if size > 1 and stride < reach:
            return False
        reach += stride * (size - 1)
    return True


def can_write(out: Array, *sources: Array) -> bool:
    """Whether threads may fill `out` in any order."""
    return out.flags.writeable and not any(np.may_share_memory(out, x) for x in sources)


def merged_axes(
    shape: Shape, strides: Sequence[Shape], order: Iterable[int], dependent: Collection[int] = ()
) -> list[Axis]:
    """At least two axes. Neighbours in `order` become one where every array steps evenly through both."""
    axes: list[Axis] = []
    for i in order:
        if shape[i] > 1:
            axis = Axis(shape[i], tuple([each[i] for each in strides]), i not in dependent)
            if axes and axes[-1][1:] == (tuple([step * axis.size for step in axis.steps]), axis.independent):
                axis = axis._replace(size=axis.size * axes.pop().size)
            axes.append(axis)
    return [Axis(1, (0,) * len(strides))] * (2 - len(axes)) + axes


class Tiling(NamedTuple):
    axes: Sequence[Axis]
    rows: int
    columns: int
    row_axis: int = -2

    def argument(self, array: int) -> Argument:
        return Argument(array, 0, self.axes[-1].steps[array], self.axes[self.row_axis].steps[array])

    def arguments(self, *arrays: int) -> list[Argument]:
        return list(map(self.argument, arrays))

    @property
    def has_whole_rows(self) -> bool:
        return self.columns == self.axes[-1].size


class Program:
    """If it `flattens`, rows that lie end to end are passed to a loop as one."""

    def __init__(self, tiling: Tiling, calls: Sequence[Call], flattens: bool = True) -> None:
        axes, rows, columns, row_axis = tiling
        outer: list[list[int]] = []
        inner: list[list[int]] = []
        for i, axis in enumerate(axes, -len(axes)):
            height, width = rows * (i == row_axis), columns * (i == -1)
            length = height or width or 1
            steps = [-height, -width, 0, *[step * length for step in axis.steps]]
            (outer if axis.independent else inner).append([-(-axis.size // length), *steps])
        items, tiles = (math.prod([each[0] for each in group]) for group in (outer, inner))
        cost = math.prod([axis.size for axis in axes]) * sum([call.cycles for call in calls])
        self.loops = [call.loop for call in calls]
        table = [numpy_loops.TAKE_ERRORS, tiles, len(axes), FIRST_ARRAY + len(axes[0].steps), len(calls)]
        table += axes[row_axis].size, axes[-1].size, rows, columns
        for counter in reversed(outer + inner):
            table += counter
        for loop, arguments, _ in calls:
            flat = flattens and tiling.has_whole_rows and all(x.is_flat(columns) for x in arguments)
            mode = WHOLE_TILE if flat else ALL_ROWS if loop.takes_rows else EACH_ROW
            table += *loop[:3], mode, len(arguments)
            padded = [(FIRST_ARRAY + x.array, *x[1:]) for x in arguments]
            for field in zip(*padded, *[(0, 0, 0, 0)] * (MOST_ARGUMENTS - len(padded)), strict=True):
                table += field
        self.table = np.array(table, np.int64)
        self.launch = interpret.launcher(self.table, self.table, 0, count=items, cost=cost)

    def run(self, *arrays: Array) -> int:
        """Return the floating-point errors that were met, and `FAILED`."""
        status = np.zeros(1, np.int64)
        self.launch(status, self.table, id(arrays))
        return status.item()
