"""Softmax and cross entropy fused, a row at a time, so that a row comes from memory only once.

In a row's loss, class c counts for `q[c] = weight[c] * ((1 - smoothing) * target[c] + smoothing / classes)`.
A label's part of that is one scalar. Only soft targets and smoothing give a part that is spread over the row.
"""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.losses import cross_entropy_planes as planes
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.exp import exp
from minigrad._kernels.cpu.runtime.jit import inline, kernel
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import (
    Vector,
    address,
    full,
    lanes,
    load,
    max_lanes,
    store,
    sum_lanes,
    where,
)

BLOCK = 1024  # classes summed in their own dtype before the total moves to float64


@inline
def _norms(x: Array, row: int) -> tuple[float, float]:
    """The row's maximum, and the log of the sum of `exp(x - maximum)`."""
    classes, lowest = x.shape[1], full(x, -np.inf)
    peaks = lowest
    for c in range(0, classes, lanes(x)):
        value = load(address(x, (row, c)), classes - c, lowest)
        peaks = where(value > peaks, value, peaks)
    peak, total = max_lanes(peaks), 0.0
    for block in range(0, classes, BLOCK):
        sums = full(x, 0)
        for c in range(block, min(block + BLOCK, classes), lanes(x)):
            sums += exp(load(address(x, (row, c)), classes - c, lowest) - peak)
        total += sum_lanes(sums)
    if math.isnan(total):  # looking for NaN only now keeps the first loop short
        for c in range(classes):
            if math.isnan(x[row, c]):
                peak = x[row, c]
    return peak, math.log(total)


@inline
def _spread(soft: Array, weight: Array, smoothing: float, row: int, c: int) -> Vector:
    """The part of `q` that no label contributes, for a vector of classes. It is 0 beyond the last class."""
    classes, zero = weight.size, full(weight, 0)
    target = load(address(soft, (row, c)), classes - c, zero) if soft.size else zero
    return load(address(weight, (c,)), classes - c, zero) * (target * (1 - smoothing) + smoothing / classes)


@kernel(outputs=3)
def _forward(
    start: int,
    stop: int,
    losses: Array,
    norms: Array,
    counts: Array,
    x: Array,
    labels: Array,
    soft: Array,
    weight: Array,
    ignore_index: int,
    smoothing: float,
) -> None:
    classes, zero = x.shape[1], full(x, 0)
    for row in range(start, stop):
        peak, logsum = _norms(x, row)
        norms[row, 0], norms[row, 1] = peak, logsum
        loss, count = 0.0, 1.0
        if labels.size:
            label = labels[row]
            if label == ignore_index:
                losses[row] = counts[row] = 0
                continue
            count = weight[label]
            share = count * (1 - smoothing)
            if share != 0:
                loss = share * ((peak - x[row, label]) + logsum)
        if soft.size or smoothing != 0:
            for block in range(0, classes, BLOCK):
                sums = zero
                for c in range(block, min(block + BLOCK, classes), lanes(x)):
                    q = _spread(soft, weight, smoothing, row, c)
                    surprise = (peak - load(address(x, (row, c)), classes - c, zero)) + logsum
                    sums += where(q == zero, zero, q * surprise)
                loss += sum_lanes(sums)
        losses[row], counts[row] = loss, count


@kernel(outputs=1)
def _backward(
    start: int,
    stop: int,
    dx: Array,
    g: Array,
    norms: Array,
    x: Array,
    labels: Array,
    soft: Array,
    weight: Array,
    ignore_index: int,
    smoothing: float,
) -> None:
    classes, zero, lowest = x.shape[1], full(x, 0), full(x, -np.inf)
    is_spread = soft.size > 0 or smoothing != 0
    for row in range(start, stop):
        if labels.size and labels[row] == ignore_index:
            for c in range(0, classes, lanes(x)):
                store(address(dx, (row, c)), classes - c, zero)
            continue
        share = weight[labels[row]] * (1 - smoothing) if labels.size else 0.0
        mass, peak, logsum, scale = share, norms[row, 0], norms[row, 1], g[row]
        if is_spread:
            for block in range(0, classes, BLOCK):
                sums = zero
                for c in range(block, min(block + BLOCK, classes), lanes(x)):
                    sums += _spread(soft, weight, smoothing, row, c)
                mass += sum_lanes(sums)
        for c in range(0, classes, lanes(x)):
            slope = exp((load(address(x, (row, c)), classes - c, lowest) - peak) - logsum) * mass
            if is_spread:
                slope = slope - _spread(soft, weight, smoothing, row, c)
            store(address(dx, (row, c)), classes - c, slope * scale)
        if labels.size:
            label = labels[row]
            q = share + weight[label] * smoothing / classes
            dx[row, label] = (math.exp((x[row, label] - peak) - logsum) * mass - q) * scale


def _operands(logits: Array, target: Array, weight: Array | None) -> tuple[Array, Array, Array, Array]:
    """Logits, labels, soft targets and weights. The kind of target that is absent is empty."""
    x = dense(widen(logits)).reshape(-1, logits.shape[-1])
    weight = np.ones(x.shape[1], x.dtype) if weight is None else dense(weight)
    if target.ndim == 1:
        return x, dense(target), x[:0], weight
    return x, np.empty(0, np.int64), dense(widen(target)), weight


def softmax_cross_entropy(
    logits: Array, target: Array, weight: Array | None, *, ignore_index: int, smoothing: float
) -> tuple[Array, Array, Array]:
    if planes.suits(logits, smoothing):
        return planes.forward(logits, target, weight, ignore_index)
    x, *rest = _operands(logits, target, weight)
    rows = len(x)
    results = memory.empty((rows,), x.dtype), memory.empty((rows, 2), x.dtype), memory.empty((rows,), x.dtype)
    _forward.run(*results, x, *rest, ignore_index, float(smoothing), count=rows, cost=2 * x.size + 100 * rows)
    return results


def softmax_cross_entropy_backward(
    g: Array,
    logits: Array,
    target: Array,
    weight: Array | None,
    norms: Array,
    *,
    ignore_index: int,
    smoothing: float,
) -> Array:
    if planes.suits(logits, smoothing):
        return planes.backward(g, logits, target, weight, norms, ignore_index)
    x, *rest = _operands(logits, target, weight)
    dx, rows = memory.empty(x.shape, x.dtype), len(x)
    arguments = (dense(g), dense(norms), x, *rest, ignore_index, float(smoothing))
    _backward.run(dx, *arguments, count=rows, cost=2 * x.size + 100 * rows)
    return cast(dx, logits.dtype).reshape(logits.shape)
