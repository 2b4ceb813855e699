"""Batch, layer, RMS, group and instance norm. The kernels are in norm_rows.cu and norm_columns.cu."""

from __future__ import annotations

import functools
from typing import NamedTuple

from minigrad._base.casting import cast
from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array, DType, Shape, accumulator
from minigrad._kernels import groups
from minigrad._kernels.cuda.launch import Grid, Kernel, contiguous, per_item, per_row
from minigrad._kernels.cuda.packs import widest_pack
from minigrad._kernels.cuda.sums import sum_axes
from minigrad._kernels.groups import Groups

_rows = Kernel("norm_rows.cu", "standardize_rows")
_rows_backward = Kernel("norm_rows.cu", "standardize_rows_backward")
_sum_bands = Kernel("norm_columns.cu", "sum_bands")
_combine_bands = Kernel("norm_columns.cu", "combine_bands")
_columns = Kernel("norm_columns.cu", "standardize_columns")
_by = Kernel("norm_columns.cu", "standardize_by")
_sum_bands_backward = Kernel("norm_columns.cu", "sum_bands_backward")
_columns_backward = Kernel("norm_columns.cu", "standardize_columns_backward")
_blend = Kernel("norm_columns.cu", "blend_statistics")

# Rows in a band. Fewer would mean more sums to store, and more would mean fewer threads and less accuracy.
BAND = 32


class _Columns(NamedTuple):
    batch: int
    rows: int
    columns: int
    band: int
    bands: int
    span: int
    repeat: int

    def grid(self, width: int) -> Grid:
        return per_item(self.batch * self.bands * self.columns // width)


@functools.lru_cache(1024)
def _as_columns(layout: Groups) -> _Columns:
    samples, channels, length = layout.samples, layout.channels, layout.length
    if layout.channels_last:
        batch = 1 if layout.pooled else samples
        rows, columns, span, repeat = samples // batch * length, channels, layout.span, 1
    else:  # a sample is a row
        batch, rows, columns, span = 1, samples, channels * length, length
        repeat = 1 if layout.by_position else length
    return _Columns(batch, rows, columns, BAND, -(-rows // BAND), span, repeat)


def _as_rows(layout: Groups, width: int) -> tuple[Grid, Shape]:
    shape = layout.number, layout.span, layout.length, layout.channels, layout.by_position
    return per_row(layout.number, layout.length // width), shape


def _arranged(x: Array, layout: Groups) -> Array:
    return contiguous(x.transpose(layout.order))


def _small(dtype: DType, *arrays: Array | None) -> list[Array]:
    """Parameters or statistics, as the kernels for inputs of `dtype` take them."""
    return [None if x is None else contiguous(cast(x, accumulator(dtype))) for x in arrays]


def standardize(
    x: Array, weight: Array | None, bias: Array | None, *, axes: Shape, eps: float, center: bool
) -> tuple[Array, Array]:
    layout = groups.of(x, axes, groups.affine_shape(weight, bias))
    data, affine = _arranged(x, layout), _small(x.dtype, weight, bias)
    y = cupy().empty(data.shape, x.dtype)
    moments = cupy().empty(groups.moments_shape(x.shape, axes), accumulator(x.dtype))
    if layout.channels_last or layout.pooled:
        shape = _as_columns(layout)
        width = widest_pack(shape.columns, data)
        sums = cupy().empty((3, shape.batch, shape.columns, shape.bands), moments.dtype)
        _sum_bands(shape.grid(width), data, sums, shape, width)
        _combine_bands(
            per_row(layout.number, shape.span * shape.bands), data, sums, moments, shape, eps, center
        )
        _columns(shape.grid(width), data, *affine, moments, y, shape, eps, width)
    else:
        width = widest_pack(layout.length, data, *affine)
        grid, rows = _as_rows(layout, width)
        _rows(grid, data, *affine, y, moments, rows, eps, center, width)
    return layout.restore(y, x.shape), moments


def _total(x: Array, axis: int) -> Array:
    return (x if x.shape[axis] == 1 else sum_axes(x, axes=(axis,), dtype=x.dtype)).squeeze(axis)


def _parts(g: Array, x: Array, moments: Array, layout: Groups, eps: float) -> Array:
    """The sums of `g * score` and of `g` that go with each weight: (2, batch, weights)."""
    shape = _as_columns(layout)
    width = widest_pack(shape.columns, g, x)
    sums = cupy().empty((2, shape.batch, layout.weights, shape.repeat * shape.bands), moments.dtype)
    _sum_bands_backward(shape.grid(width), g, x, moments, sums, shape, layout.by_position, eps, width)
    return _total(sums, 3)


def standardize_backward(
    g: Array, x: Array, weight: Array | None, moments: Array,
    *, affine: Shape, axes: Shape, eps: float, center: bool,
) -> tuple[Array, ...]:  # fmt: skip
    layout = groups.of(x, axes, affine)
    g, data = _arranged(cast(g, x.dtype), layout), _arranged(x, layout)
    gains, moments = _small(x.dtype, weight, moments)
    dx = cupy().empty(data.shape, x.dtype)
    if layout.channels_last or layout.pooled:
        shape, parts = _as_columns(layout), _parts(g, data, moments, layout, eps)
        pulls, weighted = parts, layout.span > 1
        if weighted:
            pulls = _total((parts if gains is None else parts * gains.ravel()).reshape(2, -1, layout.span), 2)
        width = widest_pack(shape.columns, g, data)
        arrays = g, data, gains, moments, pulls, dx
        _columns_backward(shape.grid(width), *arrays, shape, eps, center, weighted, width)
    else:
        width = widest_pack(layout.length, g, data, gains)
        grid, rows = _as_rows(layout, width)
        parts = cupy().empty((2, layout.samples, layout.channels), moments.dtype)
        _rows_backward(grid, g, data, gains, moments, dx, parts, rows, eps, center, width)
        if layout.by_position:
            parts = _parts(g, data, moments, layout, eps)
    if not affine:
        return (layout.restore(dx, x.shape),)
    totals = _total(parts, 1)
    return layout.restore(dx, x.shape), totals[0].reshape(affine), totals[1].reshape(affine)


def standardize_by(
    x: Array, mean: Array, var: Array, weight: Array | None, bias: Array | None, *, eps: float
) -> Array:
    layout = groups.of_channels(x)
    data, shape = _arranged(x, layout), _as_columns(layout)
    y, width = cupy().empty(data.shape, x.dtype), widest_pack(shape.columns, data)
    _by(shape.grid(width), data, *_small(x.dtype, mean, var, weight, bias), y, shape, eps, width)
    return layout.restore(y, x.shape)


def blend_statistics(
    means: list[Array], variances: list[Array], moments: Array, share: Array, *, momentum: float, count: int
) -> None:
    (mean,), (var,) = means, variances
    arrays = mean, var, *_small(mean.dtype, moments, share)
    _blend(per_item(mean.size), *arrays, moments.shape[1], mean.size, momentum, count / (count - 1))
