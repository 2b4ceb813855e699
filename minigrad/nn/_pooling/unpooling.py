"""Putting the results of max pooling back where they came from."""

from __future__ import annotations

import math
from collections.abc import Sequence

from minigrad import _ops
from minigrad._base.arguments import Size, per_axis
from minigrad._core.operands import as_tensors
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import as_batch
from minigrad.nn._linear.embedding import _checked_ids
from minigrad.nn._module.module import Module


def _unpool(
    rank: int,
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Size,
    stride: Size | None,
    padding: Size,
    output_size: Sequence[int] | None,
) -> Tensor:
    caller = f"max_unpool{rank}d"
    x, places = as_tensors(caller, input, indices)
    pooled = as_batch(caller, x, rank).shape[2:]
    if places.shape != x.shape:
        raise RuntimeError(f"{caller}: expected indices of the input's shape {x.shape}, got {places.shape}")
    kernel = per_axis(caller, "kernel_size", kernel_size, rank)
    steps = kernel if stride is None else per_axis(caller, "stride", stride, rank)
    widths = per_axis(caller, "padding", padding, rank, least=0)
    size = tuple((n - 1) * s + k - 2 * p for n, s, k, p in zip(pooled, steps, kernel, widths, strict=True))
    if output_size is not None:
        if len(output_size) not in (rank, rank + 2, x.ndim):
            raise ValueError(f"{caller}: output_size must list {rank} or {x.ndim} sizes, got {output_size}")
        wanted = per_axis(caller, "output_size", output_size[-rank:], rank)
        if any(abs(n - usual) >= s for n, usual, s in zip(wanted, size, steps, strict=True)):
            raise ValueError(
                f"{caller}: output_size must be less than a stride {steps} from {size}, got {wanted}"
            )
        size = wanted
    if min(size) < 1:
        raise ValueError(f"{caller}: padding {widths} leaves an output of size {size}; use less")
    lead, count = x.shape[:-rank], math.prod(pooled)
    places = _checked_ids(caller, places, math.prod(size), IndexError).reshape(*lead, count)
    y = _ops.zeros_like(x, shape=(*lead, math.prod(size)))
    _ops.put_along_axis(y, places, x.reshape(*lead, count), -1)
    return y.reshape(*lead, *size)


def max_unpool1d(
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with the values of ([N,] C, L) at the `indices` that `max_pool1d` gave."""
    return _unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with the values of ([N,] C, H, W) at the `indices` that `max_pool2d` gave."""
    return _unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with the values of ([N,] C, D, H, W) at the `indices` that `max_pool3d` gave."""
    return _unpool(3, input, indices, kernel_size, stride, padding, output_size)


class _MaxUnpool(Module):
    _rank: int
    _shown = ("kernel_size", "stride", "padding")

    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        name, rank = type(self).__name__, self._rank
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, rank)
        self.stride = self.kernel_size if stride is None else per_axis(name, "stride", stride, rank)
        self.padding = per_axis(name, "padding", padding, rank, least=0)

    def forward(
        self, input: ArrayLike, indices: ArrayLike, output_size: Sequence[int] | None = None
    ) -> Tensor:
        return _unpool(self._rank, input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpool):
    """`max_unpool1d` as a layer."""

    _rank = 1


class MaxUnpool2d(_MaxUnpool):
    """`max_unpool2d` as a layer."""

    _rank = 2


class MaxUnpool3d(_MaxUnpool):
    """`max_unpool3d` as a layer."""

    _rank = 3
