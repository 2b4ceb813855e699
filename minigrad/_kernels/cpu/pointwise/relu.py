"""ReLU and its gradient, which share one kernel."""

from __future__ import annotations

from collections.abc import Callable

from minigrad._base.dispatch import prepares
from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.pointwise.elementwise import Elementwise
from minigrad._kernels.cpu.runtime.simd import Vector, where


@Elementwise
def relu_backward(g: Vector, x: Vector) -> Vector:
    return where(x <= 0.0, 0.0, g)


def relu(x: Array) -> Array:
    return relu_backward(x, x)


@prepares(relu)
def _(x: Array) -> Callable[[Array], Array] | None:
    run = relu_backward.prepare(x, x)
    return run and (lambda x: run(x, x))
