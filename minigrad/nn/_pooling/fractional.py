"""Max pooling over windows whose spacing is drawn at random, to any smaller size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from minigrad import _ops, random
from minigrad._base.arguments import Size, per_axis
from minigrad._base.dtypes import Shape, accumulator
from minigrad._core.operands import as_tensors
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import as_batch, as_float
from minigrad.nn._module.module import Module
from minigrad.random._streams import in_replica

Ratio: TypeAlias = float | Sequence[float]


def _output_size(caller: str, size: Shape, output_size: Size | None, ratio: Ratio | None) -> Shape:
    if output_size is not None and ratio is None:
        return per_axis(caller, "output_size", output_size, len(size))
    if output_size is not None or ratio is None:
        raise ValueError(f"{caller}: give either output_size or output_ratio, got {output_size} and {ratio}")
    ratios = ratio if isinstance(ratio, Sequence) else (ratio,) * len(size)
    if len(ratios) != len(size) or not all(0 < r < 1 for r in ratios):
        raise ValueError(
            f"{caller}: output_ratio must be 1 or {len(size)} numbers between 0 and 1, got {ratio}"
        )
    return tuple(int(n * r) for n, r in zip(size, ratios, strict=True))


def _starts(sample: Tensor, last: int, count: int) -> Tensor:
    """Where `count` windows start, from 0 to `last`, for each `sample` between 0 and 1."""
    spacing, windows = last / max(count - 1, 1), _ops.arange(count, device=sample.device)
    starts = _ops.floor((windows.astype(sample.dtype) + sample) * spacing) - _ops.floor(sample * spacing)
    return _ops.asarray(_ops.where(windows == count - 1, last, _ops.clip(starts.astype(np.int64), 0, last)))


def _pool(
    rank: int,
    input: ArrayLike,
    kernel_size: Size,
    output_size: Size | None,
    output_ratio: Ratio | None,
    return_indices: bool,
    samples: ArrayLike,
) -> Any:
    caller = f"fractional_max_pool{rank}d"
    x = as_float(caller, input)
    batch = as_batch(caller, x, rank)
    lead, size = batch.shape[:2], batch.shape[2:]
    kernel, counts = (
        per_axis(caller, "kernel_size", kernel_size, rank),
        _output_size(caller, size, output_size, output_ratio),
    )
    if not all(0 < count <= n - k + 1 for count, n, k in zip(counts, size, kernel, strict=True)):
        raise RuntimeError(f"{caller}: {counts} different windows of size {kernel} do not fit in {size}")
    if samples is None:
        with in_replica():
            samples = random.random((*lead, rank), dtype=accumulator(x.dtype), device=x.device)
    drawn = as_tensors(caller, samples, x)[0].detach().astype(accumulator(x.dtype), copy=False)
    if drawn.shape != (*lead, rank):
        raise RuntimeError(f"{caller}: expected _random_samples of shape {(*lead, rank)}, got {drawn.shape}")
    drawn = drawn[..., ::-1] if rank == 2 else drawn  # PyTorch's order

    # Positions in the flattened spatial axes: of each window's first cell, and of the cells from there.
    corners, cells = (
        _ops.zeros((*lead, 1), np.int64, device=x.device),
        _ops.zeros(1, np.int64, device=x.device),
    )
    for axis, (n, k, count) in enumerate(zip(size, kernel, counts, strict=True)):
        starts = _starts(drawn[..., axis, None], n - k, count)
        corners = (corners[..., None] * n + starts[..., None, :]).reshape(*lead, corners.shape[-1] * count)
        cells = (cells[:, None] * n + _ops.arange(k, device=x.device)).reshape(-1)
    flat, places = batch.reshape(*lead, math.prod(size)), corners[..., None] + cells
    indices = corners + cells[_ops.take_along_axis(flat.detach()[..., None, :], places, -1).argmax(-1)]
    shape = (*x.shape[:-rank], *counts)
    y = _ops.take_along_axis(flat, indices, -1).reshape(shape)
    return (y, indices.reshape(shape)) if return_indices else y


def fractional_max_pool2d(
    input: ArrayLike,
    kernel_size: Size,
    output_size: Size | None = None,
    output_ratio: Ratio | None = None,
    return_indices: bool = False,
    _random_samples: ArrayLike = None,
) -> Any:
    """The largest value in each of some randomly spaced windows of ([N,] C, H, W)."""
    return _pool(2, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


def fractional_max_pool3d(
    input: ArrayLike,
    kernel_size: Size,
    output_size: Size | None = None,
    output_ratio: Ratio | None = None,
    return_indices: bool = False,
    _random_samples: ArrayLike = None,
) -> Any:
    """The largest value in each of some randomly spaced windows of ([N,] C, D, H, W)."""
    return _pool(3, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


class _FractionalMaxPool(Module):
    _rank: int
    _random_samples: Tensor | None
    _shown = ("kernel_size", "output_size", "output_ratio")

    def __init__(
        self,
        kernel_size: Size,
        output_size: Size | None = None,
        output_ratio: Ratio | None = None,
        return_indices: bool = False,
        _random_samples: ArrayLike = None,
    ) -> None:
        _output_size(type(self).__name__, (1,) * self._rank, output_size, output_ratio)
        self.kernel_size, self.return_indices = kernel_size, return_indices
        self.output_size, self.output_ratio = output_size, output_ratio
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: ArrayLike) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return _pool(self._rank, input, *sizes, self.return_indices, self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPool):
    """`fractional_max_pool2d` as a layer."""

    _rank = 2


class FractionalMaxPool3d(_FractionalMaxPool):
    """`fractional_max_pool3d` as a layer."""

    _rank = 3
