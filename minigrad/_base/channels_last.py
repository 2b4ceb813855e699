"""Keeping images channels-last on a GPU.

NumPy follows its operands' layout. CuPy walks arrays in row-major order and gives row-major results, so on
channels-last memory it both reads slowly and loses the layout. Here it is given the axes in memory's order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minigrad._base.dtypes import Array, DTypeLike, Shape


def is_channels_last(x: Array) -> bool:
    """Slices count too. False where both layouts are the same, as with one channel."""
    return x.ndim > 2 and x.strides[1] == x.itemsize and x.shape[1] > 1 and not x.flags.c_contiguous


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
    images = [x for x in operands if getattr(x, "ndim", 0) > 2]
    for x in images:
        last = hasattr(x, "flags") and is_channels_last(x)
        if last and all(other.size <= x.size and other.ndim <= x.ndim for other in images):
            return int(x.ndim)
    return 0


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
