"""Batch norm by given statistics, and perhaps an activation, in one pass that keeps the layout."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from minigrad._base.dispatch import prepares
from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.pointwise.piecewise import hardswish, hardtanh
from minigrad._kernels.cpu.pointwise.relu import relu_backward
from minigrad._kernels.cpu.pointwise.smooth import silu
from minigrad._kernels.cpu.runtime import memory, threads
from minigrad._kernels.cpu.runtime.jit import Kernel, ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.layout import channels_first, channels_last, channels_last_allocator, dense
from minigrad._kernels.cpu.runtime.simd import (
    Pointer,
    Vector,
    address,
    carve,
    fma,
    full,
    lanes,
    load,
    sqrt,
    store,
)

MOST_CHANNELS = threads.WORKSPACE_BYTES // 32  # whose terms fit in the workspace


@inline
def _terms(c: int, mean: Array, var: Array, weight: Array, bias: Array, eps: float) -> tuple[float, ...]:
    """A channel's mean, gain and shift. A missing weight or bias is empty."""
    variance = address(var, (c,))[0]
    root = sqrt(variance + eps.astype(variance.dtype))  # type: ignore[attr-defined]
    gain = address(weight, (c,))[0] / root if len(weight) else 1 / root
    return address(mean, (c,))[0], gain, address(bias, (c,))[0] if len(bias) else -0.0


@inline
def _activate(name: str | None, x: Vector) -> Vector:
    if name == "relu":
        return relu_backward.formula(x, x)
    if name == "relu6":
        return hardtanh.formula(x, 0.0, 6.0)
    if name is None:
        return x
    return (hardswish if name == "hardswish" else silu).formula(x)


@functools.cache
def _kernels(activation: str | None) -> tuple[Kernel, Kernel]:
    @kernel(outputs=1, workspace=True)
    def by_pixel(
        start: int, stop: int, out: Array, x: Array, mean: Array, var: Array, weight: Array, bias: Array,
        eps: float, workspace: Pointer,
    ) -> None:  # fmt: skip
        """For dense channels-last memory."""
        channels, vectors, zero = len(mean), ceil_div(len(mean), lanes(out)), full(out, 0)
        means, gains, shifts = tuple(carve(workspace, out, i * vectors) for i in range(3))
        for c in range(vectors * lanes(out)):
            means[c], gains[c], shifts[c] = _terms(min(c, channels - 1), mean, var, weight, bias, eps)
        for pixel in range(start, stop):
            source, target = address(x, ()) + pixel * channels, address(out, ()) + pixel * channels
            for c in range(0, channels, lanes(out)):
                # Whole vectors run on into pixels that this piece writes later.
                count = (stop - pixel) * channels - c
                center, gain, shift = tuple(load(at + c, lanes(out), zero) for at in (means, gains, shifts))
                values = fma(load(source + c, count, zero) - center, gain, shift)
                store(target + c, count, _activate(activation, values))

    @kernel(outputs=1)
    def by_plane(
        start: int, stop: int, out: Array, x: Array, mean: Array, var: Array, weight: Array, bias: Array,
        eps: float, size: int,
    ) -> None:  # fmt: skip
        """For dense channels-first memory."""
        for plane in range(start, stop):
            center, gain, shift = _terms(plane % len(mean), mean, var, weight, bias, eps)
            source, target = address(x, ()) + plane * size, address(out, ()) + plane * size
            for i in range(0, size, lanes(out)):
                values = fma(load(source + i, size - i, full(out, 0)) - center, gain, shift)
                store(target + i, size - i, _activate(activation, values))

    return by_pixel, by_plane


def activated_norm(
    x: Array, mean: Array, var: Array, weight: Array | None, bias: Array | None, *, eps: float,
    activation: str | None,
) -> Array:  # fmt: skip
    terms = mean, var, mean[:0] if weight is None else weight, mean[:0] if bias is None else bias, float(eps)
    (by_pixel, by_plane), channels, size = _kernels(activation), x.shape[1], math.prod(x.shape[2:])
    cost = _cost(x, activation)
    if (x.strides[1] == x.itemsize or size == 1) and 1 < channels <= MOST_CHANNELS:
        x = channels_last(x)
        out = memory.empty(x.shape, x.dtype)
        # Each piece works out the terms, so small ones do not pay.
        by_pixel.run(out, x, *terms, count=len(x) * size, cost=cost - 32 * channels)
        return channels_first(out)
    out = memory.empty(x.shape, x.dtype)
    by_plane.run(out, dense(x), *terms, size, count=len(x) * channels, cost=cost)
    return out


@prepares(activated_norm)
def _prepare(x: Array, *terms: Array, eps: float, activation: str | None) -> Callable[..., Array] | None:
    pixels, channels, eps = x.transpose(0, *range(2, x.ndim), 1), x.shape[1], float(eps)
    if not pixels.flags.c_contiguous or not 1 < channels <= MOST_CHANNELS or any(t is None for t in terms):
        return None
    allocate, cost = channels_last_allocator(pixels.shape, x.dtype), _cost(x, activation) - 32 * channels
    launch = _kernels(activation)[0].launcher(x, x, *terms, eps, count=x.size // channels, cost=cost)

    def run(*arrays: Array) -> Array:
        launch(out := allocate(), *arrays, eps)
        return out

    return run


def _cost(x: Array, activation: str | None) -> int:
    return int(x.size // (1 if activation == "silu" else 4))


standardize_by = functools.partial(activated_norm, activation=None)
prepares(standardize_by)(functools.partial(_prepare, activation=None))
