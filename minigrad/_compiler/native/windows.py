"""Views as index arithmetic."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from minigrad._base.dtypes import Shape


class Window(NamedTuple):
    """For each index into `shape`, a position in a flat array: `offset + strides · index`."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Window:
        """In normal form, so that equal windows compare equal."""
        return cls(tuple(shape), tuple([s * (n > 1) for n, s in zip(shape, strides, strict=True)]), offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def repeats(self) -> bool:
        return any(n > 1 and not stride for n, stride in zip(self.shape, self.strides, strict=True))

    def transposed(self, axes: Sequence[int]) -> Window:
        shape, strides = (tuple([each[i] for i in axes]) for each in (self.shape, self.strides))
        return Window(shape, strides, self.offset)

    def covers(self, size: int) -> bool:
        """Whether it is all of a flat array of `size` elements, in order."""
        return self == whole(self.shape) and self.size == size


@functools.lru_cache(4096)
def whole(shape: Shape) -> Window:
    return Window.of(shape, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def inverse(order: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def memory_order(shape: Shape, operands: Sequence[Window]) -> Sequence[int]:
    """How to lay out a result of this shape, outermost axis first: as an operand is, if one has it all."""
    axes = [axis for axis, n in enumerate(shape) if n > 1]
    if len(axes) < 2 or math.prod(shape) <= 64:
        return range(len(shape))
    if like := next((x for x in operands if all(x.strides[axis] for axis in axes)), None):
        order = sorted(axes, key=lambda axis: -abs(like.strides[axis]))
    else:  # a short axis, such as that of coordinates, would leave vectors half empty
        order = sorted(axes, key=lambda axis: shape[axis] >= 8)
    moved = dict(zip(axes, order, strict=True))
    return [moved.get(axis, axis) for axis in range(len(shape))]


def merged(shape: Shape, strides: Sequence[Shape]) -> list[tuple[int, int]]:
    """The longest runs of axes that all the `strides` step through evenly: their sizes and last axes."""
    runs: list[tuple[int, int]] = []
    for axis, n in enumerate(shape):
        if n > 1 and runs and all(each[runs[-1][1]] == each[axis] * n for each in strides):
            runs[-1] = runs[-1][0] * n, axis
        elif n > 1:
            runs.append((n, axis))
    return runs


@functools.lru_cache(16384)
def compose(outer: Window, inner: Window) -> Window | None:
    """The positions that `outer` picks from the flattened `inner`, or None if they have no strides."""
    runs = merged(inner.shape, [inner.strides])
    strides, offset, below = [0] * len(outer.shape), inner.offset, 1
    for n, axis in reversed(runs):
        # The index along this run has to move evenly along each outer axis, and never wrap around.
        first = outer.offset // below % n
        moves = [(outer.offset + stride) // below % n - first for stride in outer.strides]
        reaches = [move * (length - 1) for move, length in zip(moves, outer.shape, strict=True)]
        if first + sum(r for r in reaches if r < 0) < 0 or first + sum(r for r in reaches if r > 0) >= n:
            return None
        strides = [total + move * inner.strides[axis] for total, move in zip(strides, moves, strict=True)]
        offset, below = offset + first * inner.strides[axis], below * n
    return Window(outer.shape, tuple(strides), offset)
