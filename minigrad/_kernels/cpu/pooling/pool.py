"""Max and average pooling over any number of spatial axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dispatch import prepares
from minigrad._base.dtypes import FLOAT64, Array, Shape
from minigrad._kernels.cpu.pooling import links
from minigrad._kernels.cpu.pooling.gathers import Kernels, chunk_of, kernels
from minigrad._kernels.cpu.pooling.links import Axis
from minigrad._kernels.cpu.pooling.means import means, spread
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import ceil_div
from minigrad._kernels.cpu.runtime.layout import channels_first, channels_last, dense

FEW_CHANNELS = 2  # these would waste most of a vector, so the batch joins them
ITEM_READS = 1024  # chunks
# Past these sizes float32 would miscount the taps of a window, or drift in a running sum.
MOST_TAPS, LONGEST_SUM = 2**24, 512
# Scaling by a power of two is exact, and by this one keeps any window's sum in range.
SHRINK = 2.0**-64


def _as_rows(x: Array) -> Array:
    """(N, C, ..., W) as a dense (N, rows, W, C), or if the channels are few, (1, rows, W, N * C)."""
    if x.shape[1] <= FEW_CHANNELS:
        x = (x if x.strides[0] == x.shape[1] * x.strides[1] else dense(x)).reshape(1, -1, *x.shape[2:])
    return channels_last(x).reshape(len(x), -1, x.shape[-1], x.shape[1])


def _from_rows(x: Array, shape: Shape) -> Array:
    """The view that undoes `_as_rows`."""
    if len(shape) == 4 and shape[1] > FEW_CHANNELS:
        return x.transpose(0, 3, 1, 2)
    return channels_first(x.reshape(len(x), *shape[2:], -1)).reshape(shape)


def _result(rows: Array, like: Array, size: Shape) -> Array:
    """Other kernels expect one of the two usual layouts."""
    x = _from_rows(rows, like.shape[:2] + size)
    return cast(x if len(x) == len(rows) else dense(x), like.dtype)


def _prepare(x: Array, size: Shape, in_float64: bool) -> tuple[Array, Array]:
    """`x` as the kernels read it, and an array of the given spatial size for them to fill."""
    x = _as_rows(cast(x, FLOAT64) if in_float64 else widen(x))
    return x, memory.empty((len(x), math.prod(size[:-1]), size[-1], x.shape[3]), x.dtype)


@functools.lru_cache(maxsize=256)
def _tables(back: bool, *windows: Shape) -> tuple[Array, ...]:
    axes = tuple(map(Axis, *windows))
    return *links.rows(axes, back), links.columns(axes[-1], back)


@functools.lru_cache(maxsize=256)
def _longest(*windows: Shape) -> Shape:
    return tuple([axis.longest() for axis in map(Axis, *windows)])


def _work(out: Array, pooled: Array, windows: tuple[Shape, ...]) -> tuple[Kernels, int, dict[str, int]]:
    """The kernels that fill `out`, the units in an item, and the items' number and cost."""
    (images, rows, width, channels), chunk = out.shape, chunk_of(out)
    reads = pooled.size * math.prod(_longest(*windows))
    units = ceil_div(ITEM_READS * out.size, reads + out.size)
    count = images * rows * ceil_div(width * ceil_div(channels, chunk), units)
    return kernels(chunk, channels < chunk), units, {"count": count, "cost": out.size + reads // 2}


def _is_global(size: Shape, out_size: Shape, kernel: Shape, padding: Shape) -> bool:
    return kernel == size and not any(padding) and math.prod(out_size) == 1


def _spreads(g: Array, size: Shape, kernel: Shape, padding: Shape) -> bool:
    fits = g.shape[1] > FEW_CHANNELS and math.prod(size) <= MOST_TAPS
    return fits and _is_global(size, g.shape[2:], kernel, padding)


def max_pool(
    x: Array, *, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, out_size: Shape
) -> tuple[Array, Array]:
    windows = x.shape[2:], out_size, kernel, stride, padding, dilation
    source, y = _prepare(x, out_size, math.prod(kernel) > MOST_TAPS)
    winners = memory.empty(y.shape, np.dtype(np.uint8 if math.prod(kernel) <= 256 else np.int32))
    chosen, units, work = _work(y, y, windows)
    chosen.find_maxima.run(y, winners, source, *_tables(False, *windows), units, **work)
    return _result(y, x, out_size), _from_rows(winners, x.shape[:2] + out_size)


@prepares(max_pool)
def _(x: Array, *, out_size: Shape, kernel: Shape, **steps: Shape) -> Callable[[Array], Any] | None:
    """For channels-last images, which the kernel reads as they are."""
    if x.ndim != 4 or x.shape[1] <= FEW_CHANNELS or x.itemsize < 4 or math.prod(kernel) > 256:
        return None
    if not (source := x.transpose(0, 2, 3, 1)).flags.c_contiguous:
        return None
    windows = x.shape[2:], out_size, kernel, steps["stride"], steps["padding"], steps["dilation"]
    shape = len(x), *out_size, x.shape[1]
    new_maxima, new_winners = memory.allocator(shape, x.dtype), memory.allocator(shape, np.dtype(np.uint8))
    chosen, units, work = _work(y := new_maxima(), y, windows)
    rest = *_tables(False, *windows), units
    launch = chosen.find_maxima.launcher(y, new_winners(), source, *rest, **work)

    def run(x: Array) -> tuple[Array, Array]:
        launch(y := new_maxima(), winners := new_winners(), x.transpose(0, 2, 3, 1), *rest)
        return y.transpose(0, 3, 1, 2), winners.transpose(0, 3, 1, 2)

    return run


def max_pool_backward(
    g: Array,
    winners: Array,
    *,
    input_size: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
) -> Array:
    if _spreads(g, input_size, kernel, padding) and max(dilation) == 1:
        return cast(spread(widen(g), winners, input_size), g.dtype)
    windows = input_size, g.shape[2:], kernel, stride, padding, dilation
    source, dx = _prepare(g, input_size, math.prod(kernel) > MOST_TAPS)
    chosen, units, work = _work(dx, g, windows)
    chosen.sum_wins.run(dx, source, _as_rows(winners), *_tables(True, *windows), units, **work)
    return _result(dx, g, input_size)


def _average(
    x: Array, windows: tuple[Shape, ...], with_padding: bool, divisor: int | None, *, back: bool
) -> tuple[Array, bool]:
    """The result as rows, and whether it is finite."""
    size, (*others, last) = windows[not back], _longest(*windows)
    source, out = _prepare(x, size, not back and max(math.prod(others), last) > LONGEST_SUM)
    chosen, units, work = _work(out, x if back else out, windows)
    flaws, factors = (
        np.empty(work["count"], out.dtype),
        links.factors(windows, with_padding, divisor, back, out.dtype),
    )
    chosen.sum_links.run(out, flaws, source, *_tables(back, *windows), factors, back, units, **work)
    return out, not flaws.any()


def avg_pool(
    x: Array,
    *,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    out_size: Shape,
    count_include_pad: bool,
    divisor: int | None,
) -> Array:
    if _is_global(x.shape[2:], out_size, kernel, padding):
        y = means(widen(x), divisor or math.prod(kernel)).reshape(x.shape[:2] + out_size)
        if np.isfinite(y).all():
            return cast(y, x.dtype)
    windows = x.shape[2:], out_size, kernel, stride, padding
    y, finite = _average(x, windows, count_include_pad, divisor, back=False)
    if not finite:  # a sum can overflow where the average does not
        with np.errstate(over="ignore", under="ignore"):
            shrunk, _ = _average(widen(x) * SHRINK, windows, count_include_pad, divisor, back=False)
            np.divide(shrunk, SHRINK, out=y, where=~np.isfinite(y))
    return _result(y, x, out_size)


def avg_pool_backward(
    g: Array,
    *,
    input_size: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    count_include_pad: bool,
    divisor: int | None,
) -> Array:
    if _spreads(g, input_size, kernel, padding):
        return cast(spread(widen(g) / (divisor or math.prod(kernel)), None, input_size), g.dtype)
    windows = input_size, g.shape[2:], kernel, stride, padding
    return _result(_average(g, windows, count_include_pad, divisor, back=True)[0], g, input_size)
