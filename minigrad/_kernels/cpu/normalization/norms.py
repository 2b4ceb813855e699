"""Batch, layer, RMS, group and instance norm. A result has its input's layout."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.casting import cast
from minigrad._base.dtypes import FLOAT64, Array, DType, Shape
from minigrad._kernels import groups
from minigrad._kernels.cpu.normalization import norm_columns, norm_planes
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import ceil_div
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.groups import Groups

# The kernels square spreads and their inverses. Beyond this, or its inverse, the reference takes over.
WIDEST_SPREAD = 2.0**40


def _in_range(moments: Array, eps: float) -> bool:
    std = moments[2]  # `argmax` also finds a NaN, and starts much sooner than `max`
    return bool(
        std.flat[std.argmax()] < WIDEST_SPREAD and (eps > WIDEST_SPREAD**-2 or std.min() > 1 / WIDEST_SPREAD)
    )


def _arranged(x: Array, layout: Groups) -> Array:
    """`x` as the kernels for its layout take it."""
    return dense(x.transpose(layout.order) if layout.channels_last else x).reshape(_arranged_shape(x, layout))


def _arranged_shape(x: Array, layout: Groups) -> Shape:
    if not layout.channels_last:
        return x.size // layout.length, layout.length
    samples = 1 if layout.pooled else len(x)
    return samples, x.size // samples // layout.channels, layout.channels


def _flat(parameter: Array | None, default: int, size: int, dtype: DType) -> Array:
    return np.full(size, default, dtype) if parameter is None else dense(cast(parameter, dtype)).ravel()


def _pieces(layout: Groups) -> tuple[int, int, bool]:
    pieces, gap = (layout.samples, layout.channels) if layout.pooled else (layout.span, 1)
    return pieces, gap, layout.by_position


def _bands(shape: Shape) -> tuple[int, int]:
    """The rows in a band, few enough to stay in the cache and to sum in float32; and the number of bands."""
    band = min(max(16384 // shape[2], 64), 256)
    return band, ceil_div(shape[1], band)


def _sum_bands(x: Array, g: Array, means: Array) -> Array:
    band, bands = _bands(x.shape)
    sums = np.empty((len(x), bands, 3, x.shape[2]), x.dtype)
    norm_columns.sum_bands.run(sums, x, g, means, band, count=len(x) * bands, cost=x.size // 2)
    return sums


def _evaluate(x: Array, g: Array, terms: Array) -> Array:
    out, band = memory.empty(x.shape, x.dtype), ceil_div(4096, x.shape[2])
    count = len(x) * ceil_div(x.shape[1], band)
    norm_columns.evaluate.run(out, x, g, terms, band, count=count, cost=x.size // 2)
    return out


def standardize(
    x: Array, weight: Array | None, bias: Array | None, *, axes: Shape, eps: float, center: bool
) -> tuple[Array, Array]:
    return _prepare(x, weight, bias, axes=axes, eps=eps, center=center)(x, weight, bias)


@dispatch.prepares(standardize)
def _prepare(
    x: Array, weight: Array | None, bias: Array | None, *, axes: Shape, eps: float, center: bool
) -> Callable[..., tuple[Array, Array]]:
    layout, dtype = groups.of(x, axes, groups.affine_shape(weight, bias)), x.dtype
    rows, stacked = _arranged_shape(x, layout), groups.moments_shape(x.shape, axes)
    normalize = (_by_columns if layout.channels_last else _by_planes)(rows, dtype, layout, float(eps), center)
    order = layout.order if layout.channels_last else tuple(range(x.ndim))
    moved, inverse = tuple([x.shape[i] for i in order]), tuple(map(order.index, range(x.ndim)))
    allocate = memory.allocator(rows, dtype)

    def run(x: Array, weight: Array | None, bias: Array | None) -> tuple[Array, Array]:
        y, moments = allocate(), np.empty((3, layout.number), dtype)
        affine = _flat(weight, 1, layout.weights, dtype), _flat(bias, 0, layout.weights, dtype)
        normalize(y, moments, dense(x.transpose(order)).reshape(rows), *affine)
        if not _in_range(moments, eps):
            reference = dispatch.references["standardize"]
            return reference(x, weight, bias, axes=axes, eps=eps, center=center)  # type: ignore[no-any-return]
        return y.reshape(moved).transpose(inverse), moments.reshape(stacked)

    return run


def _like(dtype: DType, *ranks: int) -> list[Array]:
    return [np.empty((0,) * rank, dtype) for rank in ranks]


def _by_planes(shape: Shape, dtype: DType, layout: Groups, *options: Any) -> Callable[..., None]:
    rest, cost = (*_pieces(layout), *options), math.prod(shape) + 40 * shape[0]
    launch = norm_planes.forward.launcher(*_like(dtype, 2, 2, 2, 1, 1), *rest, count=layout.number, cost=cost)
    return lambda *arrays: launch(*arrays, *rest)


def _by_columns(shape: Shape, dtype: DType, layout: Groups, *options: Any) -> Callable[..., None]:
    (samples, length, channels), cost = shape, math.prod(shape) // 2
    (band, bands), rows = _bands(shape), ceil_div(4096, channels)
    rest, (nothing,) = (length, band, layout.span, *options), _like(dtype, 3)
    add_up = norm_columns.sum_bands.launcher(
        *_like(dtype, 4, 3, 3, 2), band, count=samples * bands, cost=cost
    )
    combine = norm_columns.combine.launcher(
        *_like(dtype, 3, 2, 4, 1, 1), *rest, count=layout.number, cost=6 * samples * bands * channels
    )
    evaluate = norm_columns.evaluate.launcher(
        *_like(dtype, 3, 3, 3, 3), rows, count=samples * ceil_div(length, rows), cost=cost
    )

    def run(y: Array, moments: Array, x: Array, *affine: Array) -> None:
        sums, terms = np.empty((samples, bands, 3, channels), dtype), np.empty((5, samples, channels), dtype)
        add_up(sums, x, nothing, moments, band)
        combine(terms, moments, sums, *affine, *rest)
        evaluate(y, x, nothing, terms, rows)

    return run


def _columns_backward(
    g: Array, x: Array, weight: Array, moments: Array, layout: Groups, *options: Any
) -> tuple[Array, Array]:
    sums = _sum_bands(x, g, moments[0].repeat(layout.span).reshape(len(x), -1))
    terms, parts = (np.empty((count, len(x), layout.channels), x.dtype) for count in (5, 2))
    arguments = terms, parts, sums, weight, moments, x.shape[1], layout.span, *options
    norm_columns.combine_backward.run(*arguments, count=layout.number, cost=sums.size)
    return _evaluate(x, g, terms), parts


def _planes_backward(
    g: Array, x: Array, weight: Array, moments: Array, layout: Groups, *options: Any
) -> tuple[Array, Array]:
    run = min(ceil_div(layout.number, 8), 64) if layout.by_position else 1
    items = ceil_div(layout.number, run)
    parts = np.zeros((2, items if layout.by_position else layout.samples, layout.weights), x.dtype)
    dx = memory.empty(x.shape, x.dtype)
    arguments = dx, parts, g, x, weight, moments, *_pieces(layout), *options, run
    norm_planes.backward.run(*arguments, count=items, cost=x.size + 40 * len(x))
    return dx, parts


def standardize_backward(
    g: Array, x: Array, weight: Array | None, moments: Array, *, affine: Shape, **options: Any
) -> tuple[Array, ...]:
    if not _in_range(moments, options["eps"]):
        reference = dispatch.references["standardize_backward"]
        return tuple(reference(g, x, weight, moments, affine=affine, **options))
    layout = groups.of(x, options["axes"], affine)
    dx, parts = (_columns_backward if layout.channels_last else _planes_backward)(
        _arranged(cast(g, x.dtype), layout),
        _arranged(x, layout),
        _flat(weight, 1, layout.weights, x.dtype),
        dense(moments).reshape(3, -1),
        layout,
        float(options["eps"]),
        options["center"],
    )
    if not affine:
        return (layout.restore(dx, x.shape),)
    totals = parts if parts.shape[1] == 1 else cast(parts.sum(axis=1, dtype=FLOAT64), x.dtype)
    return layout.restore(dx, x.shape), totals[0].reshape(affine), totals[1].reshape(affine)
