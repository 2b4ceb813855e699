"""Reading images between their pixels, as one op."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from minigrad._base.devices import namespace
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array, Shape
from minigrad._core.accumulate import Key, scatter_add
from minigrad._core.op import op
from minigrad._core.rules import constant
from minigrad._core.tensor import metadata


def _neighbours(at: Array, n: int) -> list[tuple[Array, Array, int]]:
    """The pixel on each side of a position, its weight, and that weight's slope."""
    at = np.where(at < -2, -2, np.where(at > n, n, at))
    # A NaN reads pixel 0, and reaches the result through its weight.
    left = np.floor(np.where(np.isnan(at), 0, constant(at)))
    pixel, past = left.astype(np.int64), at - left
    return [(pixel, 1 - past, -1), (pixel + 1, past, 1)]


def _corners(shape: Shape, rows: Array, columns: Array) -> Iterator[tuple[Array, ...]]:
    """For each corner: its pixel, whether that is in the image, its weight, and the weight's two slopes."""
    batch, _, height, width = shape
    image = namespace(metadata(rows)).arange(batch)[:, None]
    sides = _neighbours(columns, width)
    for i, down, down_slope in _neighbours(rows, height):
        for j, across, across_slope in sides:
            inside = (i >= 0) & (i < height) & (j >= 0) & (j < width)
            pixel = np.where(inside, (image * height + i) * width + j, 0)
            yield (
                pixel,
                inside[..., None],
                (down * across)[..., None],
                down_slope * across,
                across_slope * down,
            )


def _as_pixels(x: Array) -> Array:
    return x.transpose(0, 2, 3, 1).reshape(len(x) * x.shape[2] * x.shape[3], x.shape[1])


@op(amp="full", name="grid_sample")
@overridable
def bilinear(x: Array, rows: Array, columns: Array) -> Array:
    """(N, C, H, W), with zeros all round, at (N, points) positions in pixels. Gives (N, points, C)."""
    pixels = _as_pixels(x)
    return sum(
        np.where(inside, pixels[pixel], 0) * weight
        for pixel, inside, weight, _, _ in _corners(x.shape, rows, columns)
    )


@overridable
def _bilinear_backward(g: Array, x: Array, rows: Array, columns: Array) -> tuple[Array, Array, Array]:
    pixels, pieces, keys = _as_pixels(x), [], []
    by_row = by_column = 0
    for pixel, inside, weight, row_slope, column_slope in _corners(x.shape, rows, columns):
        pieces.append(np.where(inside, g * weight, 0))
        keys.append(Key((pixel,), repeats=True))
        pull = (np.where(inside, pixels[pixel], 0) * g).sum(-1)
        by_row, by_column = by_row + pull * row_slope, by_column + pull * column_slope
    total = scatter_add(*pieces, keys=tuple(keys), shape=pixels.shape)
    return total.reshape(len(x), *x.shape[2:], x.shape[1]).transpose(0, 3, 1, 2), by_row, by_column


bilinear.joint_gradient("x", "rows", "columns")(_bilinear_backward)
