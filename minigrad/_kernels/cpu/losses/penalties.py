"""The elementwise losses and their slopes. `nn/_loss/elementwise_ops.py` explains the formulas."""

from __future__ import annotations

import math

import numpy as np

from minigrad._base import dispatch
from minigrad._base.casting import cast
from minigrad._base.dtypes import Array, Shape
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.exp import exp, log, log1p
from minigrad._kernels.cpu.runtime.jit import ceil_div, inline, kernel
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import (
    VECTOR_BYTES,
    Vector,
    address,
    full,
    itemsize,
    lanes,
    load,
    store,
    where,
)
from minigrad._kernels.strides import memory_order

KINDS = ("squared", "smooth_l1", "huber", "hinge", "binary", "logits", "divergence", "log_divergence")
SQUARED, SMOOTH_L1, HUBER, HINGE, BINARY, LOGITS, DIVERGENCE, LOG_DIVERGENCE = range(len(KINDS))
BLOCK = 2048  # elements in an item
LOG_FLOOR = -100.0


@inline
def _weigh(mass: Vector, cost: Vector) -> Vector:
    return where(mass == 0, mass, mass * cost)


@inline
def _piecewise(x: Vector, t: Vector, kind: int, k: float, slope: bool) -> Vector:
    error = x - t
    if kind == SQUARED:
        return 2 * k * error if slope else k * error * error
    if kind == HINGE:
        excess = k - t * x
        return where(full(x, 0) > excess, 0.0, 0 - t if slope else excess)
    sign = where(error > 0, 1.0, where(full(x, 0) > error, -1.0, error))
    size, gain = sign * error, k if kind == HUBER else 1.0
    if slope:
        return gain * where(k > size, error / k, sign)
    return gain * where(k > size, error * (error / (2 * k)), size - k / 2)


@inline
def _logarithmic(x: Vector, t: Vector, kind: int, slope: bool) -> Vector:
    if kind == BINARY:
        impossible = (2.0**-126 if itemsize(x) == 4 else math.exp(LOG_FLOOR)) > x
        if slope:
            return where(x == 1, 0.0, (1 - t) / (1 - x)) - where(impossible, 0.0, t / x)
        return (t - 1) * where(x == 1, LOG_FLOOR, log1p(0 - x)) - t * where(impossible, LOG_FLOOR, log(x))
    if kind == DIVERGENCE:
        return 0 - t if slope else _weigh(t, log(t) - x)
    power = x if kind == LOGITS else t
    small = exp(where(power > 0, 0 - power, power))
    if kind == LOG_DIVERGENCE:
        mass = where(t > 0, 1 / small, small)
        return 0 - mass if slope else _weigh(mass, t - x)
    if slope:
        return ((1 - t) * where(x > 0, 1.0, small) - t * where(x > 0, small, 1.0)) / (1 + small)
    rest = log1p(small)
    return _weigh(t, where(x > 0, rest, rest - x)) + _weigh(1 - t, where(x > 0, rest + x, rest))


@kernel(outputs=1)
def _penalize(
    start: int, stop: int, out: Array, x: Array, t: Array, g: Array, kind: int, k: float, add: bool
) -> None:
    """The losses, or `g` times their slopes if there is a `g`. A `t` or `g` of one element serves for all.

    With `add`, each item adds its losses to a vector of its own in `out`.
    """
    half, end, slope = full(out, 0.5), min(stop * BLOCK, x.size), g.size > 0
    target, factor = full(out, t[0]), full(out, g[0] if slope else 1)
    for i in range(start * BLOCK, end, lanes(out)):
        value = load(address(x, (i,)), end - i, half)
        if t.size > 1:
            target = load(address(t, (i,)), end - i, half)
        if g.size > 1:
            factor = load(address(g, (i,)), end - i, half)
        if kind < BINARY:
            result = _piecewise(value, target, kind, k, slope)
        else:
            result = _logarithmic(value, target, kind, slope)
        place = address(out, (i // BLOCK * lanes(out) if add else i,))
        store(place, end - i, load(place, end - i, half) + result if add else factor * result)


def _flat(array: Array, shape: Shape, order: list[int]) -> Array:
    if not any(array.strides):
        return array.flat[:1]
    return dense((array if array.shape == shape else np.broadcast_to(array, shape)).transpose(order)).ravel()


def _run(out: Array, g: Array | None, x: Array, t: Array, kind: str, k: float, add: bool = False) -> None:
    order, code = memory_order(x), KINDS.index(kind)
    factors = np.empty(0, x.dtype) if g is None else _flat(cast(g, x.dtype), x.shape, order)
    arrays = out.ravel(), dense(x.transpose(order)).ravel(), _flat(t, x.shape, order), factors
    cost = x.size // 2 if code < BINARY else 2 * x.size
    _penalize.run(*arrays, code, float(k), add, count=ceil_div(x.size, BLOCK), cost=cost)


def penalty_backward(g: Array | None, x: Array, t: Array, *, kind: str, k: float) -> Array:
    order = memory_order(x)
    out = memory.empty(tuple([x.shape[axis] for axis in order]), x.dtype)
    _run(out, g, x, t, kind, k)
    return out.transpose([order.index(axis) for axis in range(x.ndim)])


def penalty(x: Array, t: Array, *, kind: str, k: float) -> Array:
    return penalty_backward(None, x, t, kind=kind, k=k)


def total_penalty(x: Array, t: Array, *, kind: str, k: float, count: float) -> Array:
    sums = np.zeros(ceil_div(x.size, BLOCK) * VECTOR_BYTES // x.itemsize, x.dtype)
    _run(sums, None, x, t, kind, k, add=True)
    with np.errstate(over="ignore", invalid="ignore"):
        total = sums.sum(dtype=np.float64)
    if not math.isfinite(total):  # perhaps only the sum overflowed
        return dispatch.references["total_penalty"](x, t, kind=kind, k=k, count=count)
    return x.dtype.type(total / count)
