"""Joining the gradients of slices that cover a tensor, as those of `split` do, on a GPU.

Adding each into zeros, and marking what it selects, would pass over the memory several times.
"""

from __future__ import annotations

import math
from typing import Any

from minigrad._base.channels_last import assign_all, empty_images, is_channels_last
from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array, DType, Shape
from minigrad._core.tensor import Step, replay

_ALL = slice(None)


def _interval(items: tuple[Any, ...], shape: Shape) -> tuple[Any, int, int] | None:
    """The one axis that a basic index cuts, if any, and from where to where. `shape` is the result's."""
    cuts = [i for i, item in enumerate(items) if item is not Ellipsis and item != _ALL]
    if len(cuts) != 1:
        return None
    item, axis = items[cuts[0]], cuts[0] - len(items) if Ellipsis in items[: cuts[0]] else cuts[0]
    if type(item) is int:
        return (axis, item, item + 1) if item >= 0 else None
    if type(item) is not slice or item.step not in (None, 1) or (start := item.start or 0) < 0:
        return None
    return axis, start, start + shape[axis]


class Slices:
    """Gradients of slices that do not overlap, along one axis of one view."""

    def __init__(self) -> None:
        self.pieces: list[Any] = []  # each is `Scattered`
        self.view: Step | None = None
        self.axis, self.start, self.stop, self.size = None, 0, 0, 0

    def take(self, piece: Any, view: Step | None) -> bool:
        """Keep `piece`, if it lies wholly before or after the others."""
        values, key = piece
        if not key.is_basic or (found := _interval(key.items, values.shape)) is None:
            return False
        axis, start, stop = found
        if not self.pieces:
            self.view, self.axis, self.start, self.stop = view, axis, start, stop
        elif view is not self.view or axis != self.axis or (start < self.stop and stop > self.start):
            return False
        self.pieces.append(piece)
        self.start, self.stop, self.size = (
            min(start, self.start),
            max(stop, self.stop),
            self.size + values.size,
        )
        return True

    def joined(self, shape: Shape) -> Array:
        """The gradient of a tensor of `shape`, or None if the slices do not cover it."""
        first = self.pieces[0].values
        dtypes: set[DType] = {values.dtype for values, _ in self.pieces}
        if self.size != math.prod(shape) or len(dtypes) > 1:
            return None
        last = self.view is None and first.ndim == len(shape) and is_channels_last(first)
        total = empty_images(cupy(), shape, first.dtype, last)
        seen = replay(self.view, total)
        for values, key in self.pieces:
            items = key.items if Ellipsis in key.items else (*key.items, ...)
            assign_all(seen[items], values)
        return total
