"""Arrays as cuDNN takes them: dense, aligned, with their channels either second or last in memory."""

from __future__ import annotations

import math

from minigrad._base.devices import namespace
from minigrad._base.dtypes import Array, Shape

# Tensor cores load 16 bytes at a time, and cuDNN assumes that it may.
_ALIGNMENT = 16


def in_memory_order(x: Array, channels_last: bool) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1) if channels_last else x


def in_logical_order(x: Array, channels_last: bool) -> Array:
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1)) if channels_last else x


def is_channels_last(x: Array) -> bool:
    """False where both layouts are the same, as with one channel."""
    return x.ndim > 2 and not x.flags.c_contiguous and in_memory_order(x, True).flags.c_contiguous


def arranged(x: Array, channels_last: bool = False) -> Array:
    """`x`, with its shape unchanged, copied only if its memory does not suit."""
    memory = in_memory_order(x, True) if channels_last else x
    if memory.flags.c_contiguous and x.data.ptr % _ALIGNMENT == 0:
        return x
    return in_logical_order(memory.copy("C"), channels_last)


def empty(like: Array, shape: Shape, channels_last: bool) -> Array:
    memory = (shape[0], *shape[2:], shape[1]) if channels_last else shape
    return in_logical_order(namespace(like).empty(memory, like.dtype), channels_last)


def strides(shape: Shape, channels_last: bool) -> Shape:
    """In elements. An array's own will not do, because those of its axes of size 1 can be anything."""
    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return (dense[0], 1, *(step * shape[1] for step in dense[2:])) if channels_last else tuple(dense)
