"""Pooling to a given output size, whatever the input's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from minigrad._base.arguments import as_count
from minigrad._base.dtypes import Shape
from minigrad._core.operands import as_tensor
from minigrad._core.plans import per_signature
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import as_batch, as_float
from minigrad.nn._module.module import Module
from minigrad.nn._pooling.ops import _avg_pool
from minigrad.nn._pooling.pooling import maxima

# None keeps an axis at the input's size.
OutputSize: TypeAlias = int | Sequence[int | None] | None


def _window(caller: str, size: Shape, output_size: OutputSize) -> dict[str, Shape]:
    rank = len(size)
    wanted = output_size if isinstance(output_size, Sequence) else (output_size,) * rank
    if len(wanted) != rank:
        raise RuntimeError(
            f"{caller}: output_size must be one integer or {rank} of them, got {output_size!r}"
        )
    if 0 in size:
        raise RuntimeError(f"{caller}: expected spatial sizes of at least 1, got {size}")
    pairs = zip(size, wanted, strict=True)
    out_size = tuple(n if count is None else as_count(caller, "output_size", count) for n, count in pairs)
    # Windows that divide an axis are ordinary ones. `_windows` explains the stride of 0 for the others.
    stride = tuple(
        n // count if count and n % count == 0 else 0 for n, count in zip(size, out_size, strict=True)
    )
    kernel = tuple(step or n for step, n in zip(stride, size, strict=True))
    return {"kernel": kernel, "stride": stride, "padding": (0,) * rank, "out_size": out_size}


@per_signature
def _pool_maxima(rank: int, input: ArrayLike, output_size: OutputSize, return_indices: bool) -> Any:
    caller = f"adaptive_max_pool{rank}d"
    x = as_tensor(input, caller)
    window = _window(caller, as_batch(caller, x, rank).shape[2:], output_size)
    return maxima(caller, x, window, (1,) * rank, return_indices)


@per_signature
def _pool_averages(rank: int, input: ArrayLike, output_size: OutputSize) -> Tensor:
    caller = f"adaptive_avg_pool{rank}d"
    x = as_float(caller, input)
    batch = as_batch(caller, x, rank)
    window = _window(caller, batch.shape[2:], output_size)
    y = _avg_pool.apply(batch, count_include_pad=False, divisor=None, **window)
    return y if batch is x else y[0]


def adaptive_max_pool1d(input: ArrayLike, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest value in each of `output_size` windows that cover ([N,] C, L)."""
    return _pool_maxima(1, input, output_size, return_indices)


def adaptive_max_pool2d(input: ArrayLike, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest value in each of `output_size` windows that cover ([N,] C, H, W)."""
    return _pool_maxima(2, input, output_size, return_indices)


def adaptive_max_pool3d(input: ArrayLike, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest value in each of `output_size` windows that cover ([N,] C, D, H, W)."""
    return _pool_maxima(3, input, output_size, return_indices)


def adaptive_avg_pool1d(input: ArrayLike, output_size: OutputSize) -> Tensor:
    """The average of each of `output_size` windows that cover ([N,] C, L)."""
    return _pool_averages(1, input, output_size)


def adaptive_avg_pool2d(input: ArrayLike, output_size: OutputSize) -> Tensor:
    """The average of each of `output_size` windows that cover ([N,] C, H, W)."""
    return _pool_averages(2, input, output_size)


def adaptive_avg_pool3d(input: ArrayLike, output_size: OutputSize) -> Tensor:
    """The average of each of `output_size` windows that cover ([N,] C, D, H, W)."""
    return _pool_averages(3, input, output_size)


class _AdaptiveMaxPool(Module):
    _rank: int
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: ArrayLike) -> Any:
        return _pool_maxima(self._rank, input, self.output_size, self.return_indices)


class _AdaptiveAvgPool(Module):
    _rank: int
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize) -> None:
        self.output_size = output_size

    def forward(self, input: ArrayLike) -> Tensor:
        return _pool_averages(self._rank, input, self.output_size)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`adaptive_max_pool1d` as a layer."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """`adaptive_max_pool2d` as a layer."""

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`adaptive_max_pool3d` as a layer."""

    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`adaptive_avg_pool1d` as a layer."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """`adaptive_avg_pool2d` as a layer."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`adaptive_avg_pool3d` as a layer."""

    _rank = 3
