"""Reading images and volumes at given points, and making those points from affine maps."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import Size, as_count, check_choice, per_axis
from minigrad._base.casting import widen
from minigrad._base.dtypes import Shape
from minigrad._core.autocast import amp_class
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import as_float, widened
from minigrad.nn._module.module import Module
from minigrad.nn._resampling.bilinear import bilinear
from minigrad.nn._resampling.filters import cubic_far, cubic_near

# Further than this from the edge, in pixels, no filter reaches the image.
_MARGIN = 3


def _affine_grid(theta: Tensor, spatial: Shape, align_corners: bool) -> Tensor:
    """Sums and not a matrix product, which mixed precision would round to 16 bits."""
    rank = len(spatial)
    # The coordinates' short axis is outermost in memory, where it does not slow NumPy's loops.
    columns = theta.reshape(len(theta), rank, *(1,) * rank, rank + 1)
    grid = columns[..., rank]
    for k, n in enumerate(reversed(spatial)):
        doubled = _ops.arange(1 - n, n, 2, dtype=theta.dtype, device=theta.device)
        centres = doubled / (max(n - 1, 1) if align_corners else n)
        grid = grid + columns[..., k] * centres.reshape(n, *(1,) * k)
    return _ops.moveaxis(grid, 1, -1)


@amp_class("full")
def affine_grid(theta: ArrayLike, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that maps an output of `size` through `theta`, (N, 2, 3) or (N, 3, 4)."""
    matrices = as_float("affine_grid", theta)
    if len(size) not in (4, 5):
        raise NotImplementedError(f"affine_grid: size must be (N, C, H, W) or (N, C, D, H, W), got {size}")
    batch = as_count("affine_grid", "size", size[0])
    spatial = tuple(as_count("affine_grid", "size", n, 1) for n in size[2:])
    if matrices.shape != (expected := (batch, len(spatial), len(spatial) + 1)):
        raise ValueError(f"affine_grid: size {size} needs theta of shape {expected}, got {matrices.shape}")
    return _affine_grid(widen(matrices), spatial, bool(align_corners)).astype(matrices.dtype, copy=False)


def _clamp(x: Tensor, low: float, high: float) -> Tensor:
    """`clip` with no gradient on the bounds, as in PyTorch's sampler."""
    return _ops.asarray(_ops.where(x <= low, low, _ops.where(x >= high, high, x)))


def _pad(pixels: Tensor, n: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Where the padding sends positions on an axis of `n` pixels."""
    if padding_mode == "reflection" and n > 1:
        edge, span = (0, n - 1) if align_corners else (-0.5, n)
        phase = _ops.fmod(abs(pixels - edge), 2 * span)
        pixels = _ops.where(phase < span, phase, 2 * span - phase) + edge
    return pixels if padding_mode == "zeros" else _clamp(pixels, 0, n - 1)


def _pixels(points: Tensor, n: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Positions from -1 to 1 as positions on an axis of `n` pixels."""
    with np.errstate(over="ignore", invalid="ignore"):
        if padding_mode == "reflection":
            points = _ops.fmod(points, 4)  # its period
        return (points + 1) * ((n - 1) / 2) if align_corners else (points + 1) * (n / 2) - 0.5


def _taps(points: Tensor, n: int, mode: str, padding_mode: str, align_corners: bool) -> tuple[Tensor, Tensor]:
    """The pixels that each point reads along one axis, and their weights, stacked on a new first axis."""
    pixels = _pixels(points, n, padding_mode, align_corners)
    if padding_mode != "reflection":
        pixels = _clamp(pixels, -_MARGIN, n - 1 + _MARGIN)
    if mode != "bicubic":
        pixels = _pad(pixels, n, padding_mode, align_corners)
    # A NaN reads pixel 0, and reaches the result through its weight.
    known = _ops.where(_ops.isnan(pixels), 0, pixels.detach())
    if mode == "nearest":
        return _ops.rint(known)[None], (pixels * 0 + 1)[None]
    left = _ops.floor(known)
    past = pixels - left
    if mode == "bilinear":
        return _ops.stack([left, left + 1]), _ops.stack([1 - past, past])
    weights = [cubic_far(1 + past), cubic_near(past), cubic_near(1 - past), cubic_far(2 - past)]
    sources = _ops.stack([left + step for step in (-1, 0, 1, 2)])
    return _pad(sources, n, padding_mode, align_corners), _ops.stack(weights)


def _sample(x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    batch, channels, *spatial = x.shape
    points = grid.reshape(batch, math.prod(grid.shape[1:-1]), len(spatial))
    if mode == "bilinear" and len(spatial) == 2:
        coordinates = _ops.moveaxis(points, -1, 0)
        at = [
            _pad(
                _pixels(coordinates[1 - axis], n, padding_mode, align_corners), n, padding_mode, align_corners
            )
            for axis, n in enumerate(spatial)
        ]
        return _ops.moveaxis(bilinear.apply(x, *at).reshape(*grid.shape[:-1], channels), -1, 1)
    # Every axis adds a leading axis of taps, so that these end as (..., taps, taps, N, points).
    index = _ops.arange(batch, device=x.device)[:, None]
    inside: ArrayLike = True
    weights: ArrayLike = 1
    for axis, n in enumerate(spatial):
        sources, shares = _taps(points[..., -1 - axis], n, mode, padding_mode, align_corners)
        apart = (slice(None), *(None,) * axis)
        sources = sources.astype(np.int64)[apart]
        index, weights = index * n + sources, weights * shares[apart]
        inside = inside & (sources >= 0) & (sources < n)
    # A row of channels for each pixel, and a last row of zeros for every tap outside the image.
    rows = _ops.moveaxis(x, 1, -1).reshape(batch * math.prod(spatial), channels)
    rows = _ops.concatenate([rows, _ops.zeros((1, channels), x.dtype, device=x.device)])
    values = (rows[_ops.where(inside, index, -1)] * weights[..., None]).sum(tuple(range(len(spatial))))
    return _ops.moveaxis(values.reshape(*grid.shape[:-1], channels), -1, 1)


def _check_modes(caller: str, mode: str, padding_mode: str) -> None:
    check_choice(caller, "mode", mode, ("bilinear", "nearest", "bicubic"))
    check_choice(caller, "padding_mode", padding_mode, ("zeros", "border", "reflection"))


@amp_class("full")
def grid_sample(
    input: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Read (N, C, H, W) at the (x, y) points of `grid`, (N, H', W', 2), or a volume at (x, y, z) points.

    The image spans -1 to 1: from edge to edge, or between its corner pixels' centres with `align_corners`.
    `mode` is "bilinear", "nearest" or "bicubic", and `padding_mode` is "zeros", "border" or "reflection".
    A NaN point reads NaN.
    """
    _check_modes("grid_sample", mode, padding_mode)
    (x, points), dtype = widened("grid_sample", input, grid)
    if x.ndim not in (4, 5) or 0 in x.shape[2:]:
        raise RuntimeError(
            f"grid_sample: expected input of shape (N, C, H, W) or (N, C, D, H, W) with pixels, got {x.shape}"
        )
    if points.ndim != x.ndim or (len(points), points.shape[-1]) != (len(x), x.ndim - 2):
        expected = f"({len(x)}, {', '.join('DHW'[2 - x.ndim :])}, {x.ndim - 2})"
        raise RuntimeError(
            f"grid_sample: input {x.shape} needs a grid of shape {expected}, got {points.shape}"
        )
    return _sample(x, points, mode, padding_mode, bool(align_corners)).astype(dtype, copy=False)


def _target_shape(caller: str, target_shape: Size, transform_type: str, sampler_type: str) -> Shape:
    check_choice(caller, "transform_type", transform_type, ("affine",))
    check_choice(caller, "sampler_type", sampler_type, ("bilinear",))
    return per_axis(caller, "target_shape", target_shape, 2)


@amp_class("full")
def spatial_transformer(
    data: ArrayLike,
    loc: ArrayLike,
    target_shape: Size,
    transform_type: str = "affine",
    sampler_type: str = "bilinear",
) -> Tensor:
    """MXNet's SpatialTransformer: `affine_grid` of `loc`, (N, 6), then `grid_sample`, corners aligned."""
    caller = "spatial_transformer"
    spatial = _target_shape(caller, target_shape, transform_type, sampler_type)
    (x, theta), dtype = widened(caller, data, loc)
    if x.ndim != 4 or 0 in x.shape[2:] or theta.shape != (len(x), 6):
        raise RuntimeError(
            f"{caller}: expected data of shape (N, C, H, W) and loc (N, 6), got {x.shape} and {theta.shape}"
        )
    grid = _affine_grid(theta.reshape(len(x), 2, 3), spatial, align_corners=True)
    return _sample(x, grid, "bilinear", "zeros", align_corners=True).astype(dtype, copy=False)


class AffineGrid(Module):
    """`affine_grid` as a layer."""

    _shown = ("align_corners",)

    def __init__(self, align_corners: bool | None = None) -> None:
        self.align_corners = align_corners

    def forward(self, theta: ArrayLike, size: Sequence[int]) -> Tensor:
        return affine_grid(theta, size, self.align_corners)


class GridSample(Module):
    """`grid_sample` as a layer."""

    _shown = ("mode", "padding_mode", "align_corners")

    def __init__(
        self, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
    ) -> None:
        _check_modes(type(self).__name__, mode, padding_mode)
        self.mode, self.padding_mode, self.align_corners = mode, padding_mode, align_corners

    def forward(self, input: ArrayLike, grid: ArrayLike) -> Tensor:
        return grid_sample(input, grid, self.mode, self.padding_mode, self.align_corners)


class SpatialTransformer(Module):
    """`spatial_transformer` as a layer."""

    _shown = ("target_shape",)

    def __init__(
        self, target_shape: Size, transform_type: str = "affine", sampler_type: str = "bilinear"
    ) -> None:
        self.target_shape = _target_shape(type(self).__name__, target_shape, transform_type, sampler_type)
        self.transform_type, self.sampler_type = transform_type, sampler_type

    def forward(self, data: ArrayLike, loc: ArrayLike) -> Tensor:
        return spatial_transformer(data, loc, self.target_shape, self.transform_type, self.sampler_type)
