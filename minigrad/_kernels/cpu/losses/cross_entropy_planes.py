"""Cross entropy of labels, for images that hold a plane for each class. Each lane of a vector is a pixel."""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.exp import exp, log
from minigrad._kernels.cpu.runtime.jit import ceil_div, kernel
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import address, full, lanes, load, store, where

TILE = 1024  # pixels whose running maximum and sum stay in the cache while the classes go by
MOST_CLASSES = 1024  # that can be added up one by one in their own dtype
FEWEST_PIXELS = 16


def suits(logits: Array, smoothing: float) -> bool:
    """`logits` is (images, pixels, classes)."""
    if logits.ndim != 3 or smoothing or not logits.swapaxes(1, 2).flags.c_contiguous:
        return False
    return bool(logits.shape[1] >= FEWEST_PIXELS and logits.shape[2] <= MOST_CLASSES)


@kernel(outputs=3)
def _forward(
    start: int, stop: int, losses: Array, norms: Array, counts: Array,
    x: Array, labels: Array, weight: Array, ignore_index: int,
) -> None:  # fmt: skip
    _, classes, pixels = x.shape
    zero, lowest = full(x, 0), full(x, -np.inf)
    for item in range(start, stop):
        image, tile = divmod(item, ceil_div(pixels, TILE))
        first, end, offset = tile * TILE, min((tile + 1) * TILE, pixels), image * pixels
        for c in range(classes):
            for i in range(first, end, lanes(x)):
                at, value = address(norms, (0, offset + i)), load(address(x, (image, c, i)), end - i, zero)
                peak = load(at, end - i, zero) if c else lowest
                store(at, end - i, where(peak == peak, where(value <= peak, peak, value), peak))  # NaN stays
        for c in range(classes):
            for i in range(first, end, lanes(x)):
                at, peak = (
                    address(norms, (1, offset + i)),
                    load(address(norms, (0, offset + i)), end - i, zero),
                )
                total = exp(load(address(x, (image, c, i)), end - i, zero) - peak)
                total = total + load(at, end - i, zero) if c else total
                store(at, end - i, log(total) if c == classes - 1 else total)
        for row in range(offset + first, offset + end):
            label = labels[row]
            counts[row] = losses[row] = 0 if label == ignore_index else weight[label]
            if counts[row] != 0:
                losses[row] *= (norms[0, row] - x[image, label, row - offset]) + norms[1, row]


@kernel(outputs=2)
def _backward(
    start: int, stop: int, dx: Array, scales: Array, g: Array, norms: Array,
    x: Array, labels: Array, weight: Array, ignore_index: int,
) -> None:  # fmt: skip
    _, classes, pixels = x.shape
    zero = full(x, 0)
    for item in range(start, stop):
        image, tile = divmod(item, ceil_div(pixels, TILE))
        first, end, offset = tile * TILE, min((tile + 1) * TILE, pixels), image * pixels
        for row in range(offset + first, offset + end):
            scales[row] = 0 if labels[row] == ignore_index else weight[labels[row]] * g[row]
        for c in range(classes):
            for i in range(first, end, lanes(x)):
                z = load(address(x, (image, c, i)), end - i, zero)
                z = z - load(address(norms, (0, offset + i)), end - i, zero)
                p = exp(z - load(address(norms, (1, offset + i)), end - i, zero))
                store(
                    address(dx, (image, c, i)),
                    end - i,
                    p * load(address(scales, (offset + i,)), end - i, zero),
                )
        for row in range(offset + first, offset + end):
            if labels[row] != ignore_index:
                dx[image, labels[row], row - offset] -= scales[row]
            elif not math.isfinite(norms[0, row] + norms[1, row]):  # zero times its softmax was NaN
                for c in range(classes):
                    dx[image, c, row - offset] = 0


def _operands(logits: Array, labels: Array, weight: Array | None) -> tuple[Array, Array, Array]:
    x = dense(widen(logits.swapaxes(1, 2)))
    return x, dense(labels), np.ones(x.shape[1], x.dtype) if weight is None else dense(weight)


def _tiles(x: Array) -> int:
    return len(x) * ceil_div(x.shape[2], TILE)


def forward(
    logits: Array, labels: Array, weight: Array | None, ignore_index: int
) -> tuple[Array, Array, Array]:
    x, *rest = _operands(logits, labels, weight)
    losses, norms, counts = (memory.empty((*lead, len(labels)), x.dtype) for lead in ((), (2,), ()))
    _forward.run(losses, norms, counts, x, *rest, ignore_index, count=_tiles(x), cost=2 * x.size)
    return losses, norms.T, counts


def backward(
    g: Array, logits: Array, labels: Array, weight: Array | None, norms: Array, ignore_index: int
) -> Array:
    x, *rest = _operands(logits, labels, weight)
    dx, scales = memory.empty(x.shape, x.dtype), memory.empty(g.shape, x.dtype)
    _backward.run(dx, scales, g, dense(norms.T), x, *rest, ignore_index, count=_tiles(x), cost=2 * x.size)
    return cast(dx, logits.dtype).swapaxes(1, 2)
