"""Dropout: drawing the mask, and applying it to values or to their gradients."""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.pointwise.elementwise import Elementwise
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.jit import kernel
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import Vector, address, advance, full, lanes, load, store, where


@kernel(outputs=1)
def _draw(start: int, stop: int, out: Array, seed: np.uint64, limit: np.uint64) -> None:
    """An item is one output of SplitMix64, which decides two flags. LLVM vectorises this as it stands."""
    flags, u = address(out, (0,)), np.uint64
    for pair in range(start, stop):
        z = seed + u(pair + 1) * u(0x9E3779B97F4A7C15)
        z = (z ^ z >> u(30)) * u(0xBF58476D1CE4E5B9)
        z = (z ^ z >> u(27)) * u(0x94D049BB133111EB)
        z ^= z >> u(31)
        flags[2 * pair], flags[2 * pair + 1] = z & u(0xFFFFFFFF) > limit, z >> u(32) > limit


def draw_kept(like: Array, *, shape: Shape, seed: Array, limit: int) -> Array:
    size = math.prod(shape)
    flags = memory.empty((size + size % 2,), np.dtype(np.uint8))
    _draw.run(flags, np.uint64(seed), np.uint64(limit), count=len(flags) // 2, cost=size)
    return flags[:size].view(bool).reshape(shape)


@Elementwise
def _masked_scale(x: Vector, kept: Vector, scale: float) -> Vector:
    return where(kept == 0.0, 0.0, x * scale)


@Elementwise
def _masked_affine(x: Vector, kept: Vector, scale: float, centre: float, floor: float) -> Vector:
    return (where(kept == 0.0, floor, x) - centre) * scale


@kernel(outputs=1)
def _scale_channels(start: int, stop: int, out: Array, x: Array, kept: Array, scale: float) -> None:
    """An item is a row of a sample. Its flags are dense, or one repeated."""
    (_, rows, length), zero = out.shape, full(out, 0)
    n, row = divmod(start, rows)
    for _ in range(start, stop):
        at = n, row
        n, row = (n, row + 1) if row + 1 < rows else (n + 1, 0)  # a short row would notice a division
        to, values, flags = address(out, at), address(x, at), address(kept, at)
        first = full(out, flags[0])
        for i in range(0, length, lanes(out)):
            flag = load(advance(flags, i), length - i, zero) if kept.strides[2] else first
            scaled = load(advance(values, i), length - i, zero) * scale
            store(advance(to, i), length - i, where(flag == 0.0, 0.0, scaled))


def _drop_channels(x: Array, kept: Array, scale: float) -> Array:
    """`kept` has a flag for each sample and channel, which is never spread to the size of `x`."""
    order = [0, *range(2, x.ndim), 1] if x.strides[1] == x.itemsize else list(range(x.ndim))
    moved, flags = dense(x.transpose(order)), dense(kept).reshape(*x.shape[:2], 1)
    if order[-1] == 1:
        values, flags = moved.reshape(len(x), -1, x.shape[1]), flags.swapaxes(1, 2)
    else:
        values = moved.reshape(*x.shape[:2], -1)
    out, flags = memory.empty(values.shape, x.dtype), np.broadcast_to(flags, values.shape)
    _scale_channels.run(out, values, flags, float(scale), count=math.prod(out.shape[:2]), cost=out.size)
    return out.reshape(moved.shape).transpose(np.argsort(order))


def masked_scale(x: Array, kept: Array, *, scale: float) -> Array:
    kept = kept.view(np.uint8)
    if kept.size < x.size and kept.shape == x.shape[:2] + (1,) * (x.ndim - 2):
        return _drop_channels(x, kept, scale)
    return _masked_scale(x, kept, scale=scale)


def masked_affine(x: Array, kept: Array, **options: float) -> Array:
    return _masked_affine(x, kept.view(np.uint8), **options)
