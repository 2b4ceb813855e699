"""Softmax and its logarithm along any axis, in whatever order the data lies in memory.

`x` is (outer, length, inner). If `inner` is 1, an item is a row, and its vectors are folded at the end.
Otherwise it is a vector of neighbouring columns, and each lane is a softmax of its own.
"""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import HALVES, Array
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.exp import exp, log
from minigrad._kernels.cpu.runtime.jit import Kernel, ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import (
    VECTOR_BYTES,
    address,
    full,
    lanes,
    load,
    max_lanes,
    store,
    sum_lanes,
    where,
)
from minigrad._kernels.strides import memory_order

BLOCK = 64  # vectors summed before they join the total, which keeps long sums accurate


@inline
def _walk(x: Array, item: int, length: int, inner: int) -> tuple[int, int, int, int, int]:
    """An item's vectors: where they start, their distance, their number, and the lanes left and used up."""
    if inner == 1:
        return item * length, lanes(x), ceil_div(length, lanes(x)), length, lanes(x)
    outer, index = divmod(item, ceil_div(inner, lanes(x)))
    return outer * length * inner + index * lanes(x), inner, length, inner - index * lanes(x), 0


@kernel(outputs=1)
def _forward(start: int, stop: int, out: Array, x: Array, length: int, inner: int, logarithm: bool) -> None:
    zero, lowest = full(x, 0), full(x, -np.inf)
    for item in range(start, stop):
        first, step, count, left, used = _walk(x, item, length, inner)
        peak, total = lowest, zero
        for i in range(count):
            value = load(address(x, (first + i * step,)), left - i * used, lowest)
            peak = where(value > peak, value, peak)
        if inner == 1:
            peak = full(x, max_lanes(peak))
        for block in range(0, count, BLOCK):
            sums = zero
            for i in range(block, min(block + BLOCK, count)):
                weight = exp(load(address(x, (first + i * step,)), left - i * used, lowest) - peak)
                sums += weight
                if not logarithm:
                    store(address(out, (first + i * step,)), left - i * used, weight)
            total += sums
        if inner == 1:
            total = full(x, sum_lanes(total))
        norm = log(total) if logarithm else 1 / total
        for i in range(count):
            at, wanted = (first + i * step,), left - i * used
            if logarithm:
                store(address(out, at), wanted, (load(address(x, at), wanted, zero) - peak) - norm)
            else:
                store(address(out, at), wanted, load(address(out, at), wanted, zero) * norm)


@kernel(outputs=1)
def _backward(
    start: int, stop: int, dx: Array, out: Array, g: Array, length: int, inner: int, logarithm: bool
) -> None:
    zero = full(out, 0)
    for item in range(start, stop):
        first, step, count, left, used = _walk(out, item, length, inner)
        total = zero
        for block in range(0, count, BLOCK):
            sums = zero
            for i in range(block, min(block + BLOCK, count)):
                at, wanted = (first + i * step,), left - i * used
                slope = load(address(g, at), wanted, zero)
                if not logarithm:
                    p = load(address(out, at), wanted, zero)
                    slope = where(p == zero, zero, p * slope)  # even if the slope is infinite
                sums += slope
            total += sums
        if inner == 1:
            total = full(out, sum_lanes(total))
        for i in range(count):
            at, wanted = (first + i * step,), left - i * used
            p, slope = load(address(out, at), wanted, zero), load(address(g, at), wanted, zero)
            if logarithm:
                p = exp(p)
            else:
                slope = where(p == zero, zero, p * slope)
            store(address(dx, at), wanted, slope - p * total)


def _run(rows: Kernel, arrays: tuple[Array, ...], axis: int, logarithm: bool) -> Array:
    """The result is laid out like the first of `arrays`."""
    order = memory_order(arrays[0])
    x, *others = (dense(array.transpose(order)) for array in arrays)
    axis = order.index(axis % x.ndim)
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    out, count = memory.empty(x.shape, x.dtype), outer * ceil_div(inner, VECTOR_BYTES // x.itemsize)
    flat = [array.ravel() for array in (out, x, *others)]
    rows.run(*flat, length, inner, logarithm, count=count, cost=x.size + 60 * count)
    return out.transpose([order.index(axis) for axis in range(x.ndim)])


def softmax(x: Array, *, axis: int) -> Array:
    return _run(_forward, (x,), axis, False)


def log_softmax(x: Array, *, axis: int) -> Array:
    return _run(_forward, (x,), axis, True)


def softmax_backward(g: Array, out: Array, *, axis: int) -> Array:
    return _run(_backward, (out, cast(g, out.dtype)), axis, False)


def log_softmax_backward(g: Array, out: Array, *, axis: int) -> Array:
    # Logarithms rounded to 16 bits give probabilities whose sum is visibly not 1.
    logs = log_softmax(widen(out), axis=axis) if out.dtype in HALVES else out
    return cast(_run(_backward, (logs, cast(g, logs.dtype)), axis, True), out.dtype)
