"""Questions about memory layout, which need no compiler."""

from __future__ import annotations

import numpy as np

from minigrad._base.dtypes import Array


def memory_order(x: Array) -> list[int]:
    """The axes of `x` from outermost to innermost in memory. Broadcast axes count as outermost."""
    keys = [(stride != 0, -abs(stride)) for stride in x.strides]
    return sorted(range(x.ndim), key=keys.__getitem__)


def broadcast_like(x: Array, like: Array) -> Array:
    """`np.broadcast_to` takes several microseconds even when it has nothing to do."""
    return x if x.shape == like.shape else np.broadcast_to(x, like.shape)


def as_transposed_matrices(x: Array) -> Array | None:
    """`x` viewed as (count, rows, columns) with dense columns, if merging neighbouring axes gives that."""
    if not x.flags.aligned or x.size == 0:
        return None
    shape: list[int] = []
    strides: list[int] = []
    for size, stride in zip(x.shape, x.strides, strict=True):
        if strides and strides[-1] == size * stride:
            shape[-1], strides[-1] = shape[-1] * size, stride
        elif size > 1:
            shape.append(size)
            strides.append(stride)
    if len(shape) not in (2, 3) or strides[-2] != x.itemsize or strides[-1] % x.itemsize:
        return None
    return x.reshape(-1, *shape[-2:])
