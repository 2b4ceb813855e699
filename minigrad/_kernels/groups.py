"""How the groups that a norm measures lie in memory. The kernels of both devices work from this."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from minigrad._base.dtypes import Array, Shape


class Groups(NamedTuple):
    """An array as (samples, channels, length), or with `channels_last` as (samples, length, channels)."""

    order: Shape  # the array's axes, from outermost to innermost in memory
    samples: int
    channels: int
    length: int
    channels_last: bool = False
    span: int = 1  # channels in a group
    pooled: bool = False  # a group takes in every sample, as in batch norm
    by_position: bool = False  # weights run along the length, as in layer norm, and not along the channels

    @property
    def number(self) -> int:
        return (1 if self.pooled else self.samples) * self.channels // self.span

    @property
    def weights(self) -> int:
        return self.length if self.by_position else self.channels

    def restore(self, dense: Array, shape: Shape) -> Array:
        """The view of `shape` of a result that is laid out in this order."""
        if not self.channels_last:
            return dense.reshape(shape)
        inverse = [self.order.index(axis) for axis in range(len(shape))]
        return dense.reshape([shape[axis] for axis in self.order]).transpose(inverse)


def affine_shape(weight: Array | None, bias: Array | None) -> Shape:
    return weight.shape if weight is not None else () if bias is None else bias.shape


@functools.lru_cache(maxsize=1024)
def moments_shape(shape: Shape, axes: Shape) -> Shape:
    return (3, *[1 if axis in axes else size for axis, size in enumerate(shape)])


@functools.lru_cache(maxsize=1024)
def find(shape: Shape, strides: Shape, axes: Shape, affine: Shape) -> Groups | None:
    """The layout nearest to these strides, or None if `axes` and `affine` are not those of a known norm."""
    ndim = len(shape)
    plain, spatial = tuple(range(ndim)), tuple(range(2, ndim))
    innermost = min((axis for axis in plain if shape[axis] > 1), key=lambda a: abs(strides[a]), default=0)

    def channels_end_at(end: int, pooled: bool = False) -> Groups:
        channels, length = math.prod(shape[1:end]), math.prod(shape[end:])
        last = pooled if length == 1 else 1 <= innermost < end
        order = (0, *plain[end:], *plain[1:end]) if last else plain
        return Groups(order, shape[0], channels, length, last, math.prod(shape[2:end]), pooled)

    if ndim > 1 and affine in ((), (shape[1], *(1,) * (ndim - 2))):
        if axes == (0, *spatial):
            return channels_end_at(2, pooled=True)
        if axes == spatial and (affine or innermost == 1):
            return channels_end_at(2)
    if ndim == 4 and axes == (2, 3) and (affine == (*shape[1:3], 1) or (not affine and innermost == 2)):
        return channels_end_at(3)
    first = ndim - len(axes)
    if axes == plain[first:] and affine in ((), shape[first:]):
        return Groups(plain, math.prod(shape[:first]), 1, math.prod(shape[first:]), by_position=bool(affine))
    return None


def of(x: Array, axes: Shape, affine: Shape) -> Groups:
    """`find`, for a call that a kernel has accepted."""
    groups = find(x.shape, x.strides, axes, affine)
    assert groups is not None
    return groups


def of_channels(x: Array) -> Groups:
    """Batch norm's groups."""
    return of(x, (0, *range(2, x.ndim)), ())
