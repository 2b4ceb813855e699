"""Arrays as cuDNN takes them: dense, aligned, with their channels either second or last in memory."""

from __future__ import annotations

import math

from minigrad._base.channels_last import channels_to_last, channels_to_second, empty_images
from minigrad._base.devices import namespace
from minigrad._base.dtypes import Array, Shape

# Tensor cores load 16 bytes at a time, and cuDNN assumes that it may.
_ALIGNMENT = 16


def in_memory_order(x: Array, channels_last: bool) -> Array:
    return channels_to_last(x) if channels_last else x


def in_logical_order(x: Array, channels_last: bool) -> Array:
    return channels_to_second(x) if channels_last else x


def arranged(x: Array, channels_last: bool = False) -> Array:
    """`x`, with its shape unchanged, copied only if its memory does not suit."""
    memory = in_memory_order(x, True) if channels_last else x
    if memory.flags.c_contiguous and x.data.ptr % _ALIGNMENT == 0:
        return x
    return in_logical_order(memory.copy("C"), channels_last)


def empty(like: Array, shape: Shape, channels_last: bool) -> Array:
    return empty_images(namespace(like), shape, like.dtype, channels_last)


def strides(shape: Shape, channels_last: bool) -> Shape:
    """In elements. An array's own will not do, because those of its axes of size 1 can be anything."""
    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return (dense[0], 1, *(step * shape[1] for step in dense[2:])) if channels_last else tuple(dense)
