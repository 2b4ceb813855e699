"""Keeping images channels-last on a GPU.

NumPy follows its operands' layout. CuPy walks arrays in row-major order and gives row-major results, so on
channels-last memory it both reads slowly and loses the layout. Here it is given the axes in memory's order.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from minigrad._base.dtypes import Array, DTypeLike, Shape


def has_channels_innermost(x: Array) -> bool:
    """Whether a kernel may have chosen this layout over row-major. Group norm's channels are two axes."""
    if x.ndim < 3 or x.flags.c_contiguous:
        return False
    grouped = x.ndim == 4 and x.strides[1:3] == (x.shape[2] * x.itemsize, x.itemsize)
    return bool(grouped or x.strides[1] == x.itemsize)


def is_channels_last(x: Array) -> bool:
    """Slices count too. False for a broadcast, and where both layouts are the same, as with one channel."""
    if x.ndim < 3 or (strides := x.strides)[1] != x.itemsize or x.shape[1] < 2 or x.flags.c_contiguous:
        return False
    return 0 not in strides or all(stride or n == 1 for stride, n in zip(strides, x.shape, strict=True))


def channels_to_last(x: Array) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1)


def channels_to_second(x: Array) -> Array:
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


def empty_images(xp: Any, shape: Shape, dtype: DTypeLike, channels_last: bool) -> Array:
    if not channels_last:
        return xp.empty(shape, dtype)
    return channels_to_second(xp.empty((shape[0], *shape[2:], shape[1]), dtype))


def channels_last_rank(operands: Sequence[Any]) -> int:
    """The rank of an elementwise result, if one of its largest operands is channels-last, and otherwise 0."""
    for x in operands:
        if getattr(x, "ndim", 0) > 2 and not getattr(x, "_c_contiguous", False):
            break
    else:
        return 0
    images = [x for x in operands if getattr(x, "ndim", 0) > 2 and hasattr(x, "flags")]
    for x in images:
        if is_channels_last(x) and all(other.size <= x.size and other.ndim <= x.ndim for other in images):
            # With three axes it may be a transposed sequence, which is better off as its neighbour is.
            disputed = x.ndim == 3 and any(y.size == x.size and y.flags.c_contiguous for y in images)
            return 0 if disputed else int(x.ndim)
    return 0


def assign_all(target: Array, values: Array) -> None:
    """`target[...] = values`."""
    elementwise(lambda to, source: operator.setitem(to, ..., source), target, values)


def operand_to_last(x: Any, rank: int) -> Any:
    """`channels_to_last` for anything that broadcasts against arrays of `rank`."""
    if not (ndim := getattr(x, "ndim", 0)):
        return x
    return channels_to_last(x if ndim == rank else x[(None,) * (rank - ndim)])


def result_to_second(result: Any) -> Any:
    if isinstance(result, tuple):
        parts = map(result_to_second, result)
        return result._make(parts) if hasattr(result, "_make") else tuple(parts)
    return channels_to_second(result) if getattr(result, "ndim", 0) else result


def elementwise(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """`function(*operands, **options)`, with results that are channels-last if its operands are."""
    if not (rank := channels_last_rank(operands)):
        return function(*operands, **options)
    try:
        return result_to_second(function(*[operand_to_last(x, rank) for x in operands], **options))
    except ValueError:  # so that the message has the shapes that the caller knows
        return function(*operands, **options)
