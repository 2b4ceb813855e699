"""ReLU and its gradient, which share one kernel."""

from __future__ import annotations

from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.pointwise.elementwise import Elementwise
from minigrad._kernels.cpu.runtime.simd import Vector, where


@Elementwise
def relu_backward(g: Vector, x: Vector) -> Vector:
    return where(x <= 0.0, 0.0, g)


def relu(x: Array) -> Array:
    return relu_backward(x, x)
