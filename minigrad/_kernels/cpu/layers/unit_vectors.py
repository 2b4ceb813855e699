"""Scaling vectors to unit length. Lengths that need care go to the references."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.losses.distances import BLOCK, LONGEST
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import (
    VECTOR_BYTES,
    Pointer,
    Vector,
    address,
    advance,
    fma,
    full,
    lanes,
    load,
    store,
    sum_lanes,
)
from minigrad._kernels.strides import memory_order


@inline
def _totals(x: Pointer, g: Pointer, along: bool, step: int, end: int, count: int) -> tuple[Vector, Vector]:
    """`x @ x` and `x @ g`: for each of `count` lanes, or in every lane for one vector that lies `along`."""
    zero = squares = dots = full(x, 0)
    for first in range(0, end, BLOCK // 4 * step):
        xx = xg = zero
        for i in range(first, min(first + BLOCK // 4 * step, end), step):
            used = end - i if along else count
            values = load(advance(x, i), used, zero)
            xx, xg = fma(values, values, xx), fma(values, load(advance(g, i), used, zero), xg)
        squares, dots = squares + xx, dots + xg
    return (full(x, sum_lanes(squares)), full(x, sum_lanes(dots))) if along else (squares, dots)


@kernel(outputs=2)
def _sums(start: int, stop: int, squares: Array, dots: Array, x: Array, g: Array) -> None:
    """Over the middle axis of dense (outer, length, inner) arrays. An item is a vector of the inner axis."""
    (_, length, inner), width = x.shape, lanes(x)
    for item in range(start, stop):
        n, vector = divmod(item, ceil_div(inner, width))
        at, count, step = (n, 0, vector * width), inner - vector * width, width if inner == 1 else inner
        xx, xg = _totals(address(x, at), address(g, at), inner == 1, step, length * inner, count)
        store(address(squares, at), count, xx)
        store(address(dots, at), count, xg)


@kernel(outputs=1)
def _combine(start: int, stop: int, out: Array, g: Array, x: Array, along: Array, factor: Array) -> None:
    """`(g - x * along) * factor`. An item is a row, with dense factors or one repeated."""
    (_, rows, length), zero = out.shape, full(out, 0)
    for item in range(start, stop):
        at = item // rows, item % rows
        a, f = full(out, address(along, at)[0]), full(out, address(factor, at)[0])
        for i in range(0, length, lanes(out)):
            here, count = (at[0], at[1], i), length - i
            if factor.strides[2]:
                a, f = load(address(along, here), count, zero), load(address(factor, here), count, zero)
            rest = load(address(g, here), count, zero) - load(address(x, here), count, zero) * a
            store(address(out, here), count, rest * f)


def _scaled(g: Array | None, x: Array, axes: Shape, floor: float, smooth: bool) -> Array | None:
    """The result, or given `g` the gradient. None if a length is out of the ordinary."""
    order = memory_order(x)
    places = sorted(map(order.index, axes))
    if not places or places[-1] - places[0] >= len(places):  # other axes lie between them
        order = [*(axis for axis in order if axis not in axes), *axes]
        places = [x.ndim - len(axes)]
    moved, length = x.transpose(order), math.prod(x.shape[axis] for axis in axes)
    values = dense(moved).reshape(math.prod(moved.shape[: places[0]]), length, -1)
    source = values if g is None else dense(g.transpose(order)).reshape(values.shape)
    outer, _, inner = values.shape
    squares, dots = np.empty((2, outer, 1, inner), x.dtype)
    count = outer * ceil_div(inner * x.itemsize, VECTOR_BYTES)
    _sums.run(squares, dots, values, source, count=count, cost=x.size // 2)
    with np.errstate(all="ignore"):
        lengths = np.sqrt(squares + floor * floor if smooth else squares)
        if not (
            np.maximum(lengths.min(), floor) > 1 / LONGEST and np.maximum(lengths.max(), floor) < LONGEST
        ):
            return None
        fixed = lengths < (0 if smooth else floor)
        factor = 1 / np.where(fixed, floor, lengths)
        along = np.zeros_like(dots) if g is None else np.where(fixed, 0, dots * factor * factor)
    if not np.isfinite(along).all():
        return None
    out = memory.empty(values.shape, x.dtype)
    arrays = [out, source, values, *(np.broadcast_to(each, out.shape) for each in (along, factor))]
    arrays = [each.swapaxes(1, 2) for each in arrays] if inner == 1 else arrays
    _combine.run(*arrays, count=math.prod(arrays[0].shape[:2]), cost=x.size)
    return out.reshape(moved.shape).transpose(np.argsort(order))


def unit_vectors(x: Array, **options: Any) -> Array:
    y = _scaled(None, x, **options)
    return dispatch.references["unit_vectors"](x, **options) if y is None else y


def unit_vectors_backward(g: Array, x: Array, **options: Any) -> Array:
    dx = _scaled(g, x, **options)
    return dispatch.references["unit_vectors_backward"](g, x, **options) if dx is None else dx
