"""FlowNet's cost volume: how well each patch of one image matches the patches near it in another."""

from __future__ import annotations

import itertools

from minigrad import _ops
from minigrad._base.arguments import as_count
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._arguments import widened
from minigrad.nn._module.module import Module
from minigrad.nn._pooling.pooling import avg_pool2d


def _gap(a: Tensor, b: Tensor) -> Tensor:
    """`abs(a - b)`, whose gradient counts a tie as `a > b`, like MXNet's."""
    difference = a - b
    return _ops.asarray(_ops.where(difference < 0, -difference, difference))


def correlation(
    data1: ArrayLike,
    data2: ArrayLike,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Tensor:
    """The mean product, or absolute difference, of patches `stride1` apart in two (N, C, H, W) batches.

    There is an output channel for each shift of `data2`, row by row, in steps of `stride2` up to
    `max_displacement` each way.
    """
    caller = "correlation"
    kernel = as_count(caller, "kernel_size", kernel_size, 1)
    reach, pad = (
        as_count(caller, "max_displacement", max_displacement),
        as_count(caller, "pad_size", pad_size),
    )
    stride, step = as_count(caller, "stride1", stride1, 1), as_count(caller, "stride2", stride2, 1)
    if kernel % 2 == 0:
        raise ValueError(f"{caller}: kernel_size must be odd, got {kernel}")
    (a, b), dtype = widened(caller, data1, data2)
    if a.ndim != 4 or a.shape != b.shape or a.shape[1] == 0:
        raise RuntimeError(
            f"{caller}: expected two inputs of one shape (N, C, H, W), C > 0, got {a.shape} and {b.shape}"
        )
    height, width = (n + 2 * (pad - reach) for n in a.shape[2:])
    if min(height, width) < kernel:
        raise RuntimeError(
            f"{caller}: kernel_size={kernel} with max_displacement={reach} does not fit images of size "
            f"{a.shape[2:]} with pad_size={pad}"
        )
    a, b = (_ops.pad(x, ((0, 0), (0, 0), (pad, pad), (pad, pad))) for x in (a, b))

    def window(x: Tensor, top: int, left: int) -> Tensor:
        return x[:, :, top : top + height, left : left + width]

    compare, centre = _ops.multiply if is_multiply else _gap, window(a, reach, reach)
    corners = itertools.product(range(reach % step, 2 * reach + 1, step), repeat=2)
    costs = _ops.stack([compare(centre, window(b, *corner)).mean(1) for corner in corners], axis=1)
    return avg_pool2d(costs, kernel, stride).astype(dtype, copy=False)


class Correlation(Module):
    """`correlation` as a layer."""

    _shown = ("kernel_size", "max_displacement", "stride1", "stride2", "pad_size", "is_multiply")

    def __init__(
        self,
        kernel_size: int = 1,
        max_displacement: int = 1,
        stride1: int = 1,
        stride2: int = 1,
        pad_size: int = 0,
        is_multiply: bool = True,
    ) -> None:
        self.kernel_size, self.max_displacement = kernel_size, max_displacement
        self.stride1, self.stride2, self.pad_size, self.is_multiply = stride1, stride2, pad_size, is_multiply

    def forward(self, data1: ArrayLike, data2: ArrayLike) -> Tensor:
        return correlation(data1, data2, **{name: getattr(self, name) for name in self._shown})
