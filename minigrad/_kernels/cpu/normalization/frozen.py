"""Batch norm by given statistics, in one launch. The result has the input's layout."""

from __future__ import annotations

import math

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.runtime import memory, threads
from minigrad._kernels.cpu.runtime.jit import ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.layout import channels_first, channels_last, dense
from minigrad._kernels.cpu.runtime.simd import Pointer, address, carve, fma, full, lanes, load, sqrt, store

MOST_CHANNELS = threads.WORKSPACE_BYTES // 32  # whose terms fit in the workspace


@inline
def _terms(c: int, mean: Array, var: Array, weight: Array, bias: Array, eps: float) -> tuple[float, ...]:
    """A channel's mean, gain and shift. A missing weight or bias is empty."""
    variance = address(var, (c,))[0]
    root = sqrt(variance + eps.astype(variance.dtype))  # type: ignore[attr-defined]
    gain = address(weight, (c,))[0] / root if len(weight) else 1 / root
    return address(mean, (c,))[0], gain, address(bias, (c,))[0] if len(bias) else -0.0


@kernel(outputs=1, workspace=True)
def _by_column(
    start: int, stop: int, out: Array, x: Array, mean: Array, var: Array, weight: Array, bias: Array,
    eps: float, workspace: Pointer,
) -> None:  # fmt: skip
    """For dense channels-last memory. An item is a pixel."""
    channels, zero = len(mean), full(out, 0)
    means, gains, shifts = tuple(carve(workspace, out, i * ceil_div(channels, lanes(out))) for i in range(3))
    for c in range(ceil_div(channels, lanes(out)) * lanes(out)):
        means[c], gains[c], shifts[c] = _terms(min(c, channels - 1), mean, var, weight, bias, eps)
    for pixel in range(start, stop):
        source, target = address(x, ()) + pixel * channels, address(out, ()) + pixel * channels
        for c in range(0, channels, lanes(out)):
            # Whole vectors run on into the next pixel, which is written later, if by this piece.
            count = (stop - pixel) * channels - c
            center, gain, shift = tuple(load(each + c, lanes(out), zero) for each in (means, gains, shifts))
            store(target + c, count, fma(load(source + c, count, zero) - center, gain, shift))


@kernel(outputs=1)
def _by_plane(
    start: int, stop: int, out: Array, x: Array, mean: Array, var: Array, weight: Array, bias: Array,
    eps: float, size: int,
) -> None:  # fmt: skip
    """For dense channels-first memory. An item is a plane."""
    zero = full(out, 0)
    for plane in range(start, stop):
        center, gain, shift = _terms(plane % len(mean), mean, var, weight, bias, eps)
        source, target = address(x, ()) + plane * size, address(out, ()) + plane * size
        for i in range(0, size, lanes(out)):
            store(target + i, size - i, fma(load(source + i, size - i, zero) - center, gain, shift))


def standardize_by(
    x: Array, mean: Array, var: Array, weight: Array | None, bias: Array | None, *, eps: float
) -> Array:
    terms = mean, var, mean[:0] if weight is None else weight, mean[:0] if bias is None else bias, float(eps)
    channels, size = x.shape[1], math.prod(x.shape[2:])
    if (x.strides[1] == x.itemsize or size == 1) and 1 < channels <= MOST_CHANNELS:
        x = channels_last(x)
        out = memory.empty(x.shape, x.dtype)
        # Each piece works out the terms, so small ones do not pay.
        _by_column.run(out, x, *terms, count=len(x) * size, cost=x.size // 4 - 32 * channels)
        return channels_first(out)
    out = memory.empty(x.shape, x.dtype)
    _by_plane.run(out, dense(x), *terms, size, count=len(x) * channels, cost=x.size // 4)
    return out
