"""Rows for resizing and sampling images. The references cover the linear modes, as sums over every pixel."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row


def _read(x: Array, point: Any) -> Array:
    """The trailing axes of `x` at a fractional position, with zeros all round."""
    for at in reversed(point):
        x = x @ np.maximum(1 - abs(np.arange(x.shape[-1]) - at), 0)
    return x


def _interpolate_by_loops(x: Array, size: Shape, mode: str) -> Array:
    y, old = np.zeros(x.shape[:2] + size, x.dtype), np.array(x.shape[2:])
    for at in np.ndindex(size):
        y[:, :, *at] = _read(x, np.clip(np.add(at, 0.5) * old / size - 0.5, 0, old - 1))
    return y


def _affine_by_loops(theta: Array, size: Shape, align_corners: bool) -> Array:
    grid, n = np.zeros((size[0], *size[2:], len(size) - 2), theta.dtype), np.array(size[2:])
    for at in np.ndindex(size[2:]):
        point = (2 * np.array(at) + 1 - n) / np.maximum(n - align_corners, 1)
        grid[:, *at] = theta @ [*point[::-1], 1]
    return grid


def _sample_by_loops(x: Array, grid: Array, align_corners: bool) -> Array:
    y, size = np.zeros(x.shape[:2] + grid.shape[1:-1], np.result_type(x, grid)), np.array(x.shape[2:])
    for n, *at in np.ndindex(grid.shape[:-1]):
        y[n, :, *at] = _read(x[n], (grid[n, *at][::-1] * (size - align_corners) + size - 1) / 2)
    return y


def _transformer_by_loops(x: Array, loc: Array, size: Shape) -> Array:
    return _sample_by_loops(x, _affine_by_loops(loc.reshape(-1, 2, 3), (len(x), 1, *size), True), True)


_IMAGE, _GRID = np.ones((1, 2, 4, 4)), np.zeros((1, 3, 3, 2))


ROWS = [
    Row(
        "nn.functional.interpolate",
        reference=_interpolate_by_loops,
        bad=[
            Bad(Call(_IMAGE), ValueError, "either size or scale_factor"),
            Bad(Call(_IMAGE, 2, 2.0), ValueError, "either size or scale_factor"),
            Bad(Call(_IMAGE, (2,)), ValueError, "one size or 2"),
            Bad(Call(_IMAGE, 2.5), TypeError, "size must be an integer"),
            Bad(Call(_IMAGE, scale_factor=0.1), RuntimeError, "at least 1 of 4"),
            Bad(Call(_IMAGE, 2, mode="cubic"), ValueError, "mode must be"),
            Bad(Call(_IMAGE, 2, mode="linear"), NotImplementedError, r"\(N, C, W\), got \(1, 2, 4, 4\)"),
            Bad(Call(_IMAGE, 2, mode="lanczos"), ValueError, "needs antialias=True"),
            Bad(Call(_IMAGE, 2, align_corners=True), ValueError, "takes no align_corners"),
            Bad(Call(_IMAGE, 2, antialias=True), ValueError, "antialias needs"),
            Bad(Call(_IMAGE, 2, recompute_scale_factor=True), ValueError, "needs a scale_factor"),
        ],
    ),
    Row(
        "nn.functional.affine_grid",
        reference=_affine_by_loops,
        bad=[
            Bad(Call(np.ones((2, 2, 3)), (1, 1, 4, 4)), ValueError, r"\(1, 2, 3\), got \(2, 2, 3\)"),
            Bad(Call(np.ones((1, 2, 3)), (4, 4)), NotImplementedError, r"\(N, C, H, W\)"),
        ],
    ),
    Row(
        "nn.functional.grid_sample",
        reference=_sample_by_loops,
        bad=[
            Bad(Call(_IMAGE, _IMAGE), RuntimeError, r"grid of shape \(1, H, W, 2\), got \(1, 2, 4, 4\)"),
            Bad(Call(_IMAGE[0], _GRID), RuntimeError, r"\(N, C, H, W\).*got \(2, 4, 4\)"),
            Bad(Call(_IMAGE, _GRID, padding_mode="wrap"), ValueError, "padding_mode"),
        ],
    ),
    Row(
        "nn.functional.spatial_transformer",
        reference=_transformer_by_loops,
        bad=[
            Bad(Call(_IMAGE, np.ones((1, 4)), 2), RuntimeError, r"loc \(N, 6\).*\(1, 4\)"),
            Bad(Call(_IMAGE, np.ones((1, 6)), 2, "warp"), ValueError, "transform_type must be 'affine', got"),
        ],
    ),
]
