"""The gated linear unit, which reads and writes the two halves of an axis where they lie."""

from __future__ import annotations

import math

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.pointwise.elementwise import Elementwise
from minigrad._kernels.cpu.runtime import memory
from minigrad._kernels.cpu.runtime.layout import dense
from minigrad._kernels.cpu.runtime.simd import Vector
from minigrad._kernels.cpu.runtime.special import logistic, logistic_slope


@Elementwise
def _gate(values: Vector, x: Vector) -> Vector:
    return values * logistic(x)


@Elementwise
def _gate_backward(g: Vector, values: Vector, x: Vector) -> Vector:
    return g * values * logistic_slope(x)


def _halves(x: Array, axis: int) -> tuple[Array, Array]:
    pairs = x.reshape(math.prod(x.shape[:axis]), 2, -1)
    return pairs[:, 0], pairs[:, 1]


def glu(x: Array, *, axis: int) -> Array:
    values, gates = _halves(dense(x), axis)
    y = memory.empty(values.shape, x.dtype)
    _gate.fill(y, values, gates)
    return y.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])


def glu_backward(g: Array, x: Array, *, axis: int) -> Array:
    dx = memory.empty(x.shape, x.dtype)
    (values, gates), (dvalues, dgates) = _halves(dense(x), axis), _halves(dx, axis)
    g = dense(g).reshape(values.shape)
    _gate.fill(dvalues, g, gates)
    _gate_backward.fill(dgates, g, values, gates)
    return dx
