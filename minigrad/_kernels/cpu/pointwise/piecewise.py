"""Activations with corners. Each takes the side of a corner, and of NaN, that its reference does."""

from __future__ import annotations

from minigrad._kernels.cpu.pointwise.elementwise import Elementwise
from minigrad._kernels.cpu.runtime.jit import inline
from minigrad._kernels.cpu.runtime.simd import Vector, where
from minigrad._kernels.cpu.runtime.special import at_least, at_most, magnitude


@inline
def _ramp(x: Vector) -> Vector:
    return at_most(at_least(x + 3.0, 0.0), 6.0) * (1 / 6)


@Elementwise
def leaky_relu(x: Vector, slope: float) -> Vector:
    return where(x <= 0.0, x * slope, x) if slope else at_least(x, 0.0)


@Elementwise
def leaky_relu_backward(g: Vector, x: Vector, slope: float) -> Vector:
    return where(x > 0.0, g, g * slope) if slope else where(x > 0.0, g, 0.0)


@Elementwise
def prelu(x: Vector, slope: Vector) -> Vector:
    return at_least(x, 0.0) + where(slope == 0.0, 0.0, at_most(x, 0.0)) * slope


@Elementwise
def prelu_backward(g: Vector, x: Vector, slope: Vector) -> Vector:
    return where(x > 0.0, g, g * slope)


@Elementwise
def prelu_slope_terms(g: Vector, x: Vector) -> Vector:
    return g * at_most(x, 0.0)


@Elementwise
def hardtanh(x: Vector, low: float, high: float) -> Vector:
    return at_most(at_least(x, low), high)


@Elementwise
def hardtanh_backward(g: Vector, x: Vector, low: float, high: float) -> Vector:
    return where(x <= low, 0.0, where(high <= x, 0.0, g))


@Elementwise
def hardsigmoid(x: Vector) -> Vector:
    return _ramp(x)


@Elementwise
def hardsigmoid_backward(g: Vector, x: Vector) -> Vector:
    return where(magnitude(x) >= 3.0, 0.0, g * (1 / 6))


@Elementwise
def hardswish(x: Vector) -> Vector:
    return at_least(x, -3.0) * _ramp(x)


@Elementwise
def hardswish_backward(g: Vector, x: Vector) -> Vector:
    return where(x <= -3.0, 0.0, where(x >= 3.0, g, g * ((x + 1.5) * (1 / 3))))


@Elementwise
def hardshrink(x: Vector, lambd: float) -> Vector:
    return where(magnitude(x) <= lambd, 0.0, x)


@Elementwise
def softshrink(x: Vector, lambd: float) -> Vector:
    return x - at_most(at_least(x, -lambd), lambd)


@Elementwise
def shrink_backward(g: Vector, x: Vector, lambd: float) -> Vector:
    return where(magnitude(x) <= lambd, 0.0, g)


@Elementwise
def threshold(x: Vector, threshold: float, value: float) -> Vector:
    return where(x <= threshold, value, x)


@Elementwise
def threshold_backward(g: Vector, x: Vector, threshold: float) -> Vector:
    return where(x <= threshold, 0.0, g)
